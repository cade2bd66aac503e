"""The RLT bound by decomposition, for persistent advice.

Multiplying the flow equations by the probability of one choice in one state gives a copy of the
whole flow. A belief that favours that choice must then be reached in the copy by steering other
states, and steering loses reward. The LP over all copies is far too large to solve, but its dual
splits. Take any potential V, prices, and ``multiplier[s] >= 0`` on every choice everywhere. Then

    reward <= initial @ V + constant + sum over states s of max over choices g of z[s, g],

where z[s, g] is the optimum of an ordinary MDP that earns, at the pairs of s, the advantage of g
plus all the multipliers on it, and pays ``multiplier[s]`` wherever it goes. All these MDPs have the
same transitions, so one sparse product sweeps them together (`rlt_copies`). A gradient method tunes
V, prices and multipliers in single precision; the bound is then certified in double precision from
Bellman residuals.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.models.beliefs import belief_corners
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.bounds.rlt_copies import ROUNDING, Adam, Copies, CornerMdp, softmax
from toc_opt.support.arrays import FloatArray, Sparse, typical
from toc_opt.support.work import CALL_WORK

SOURCE = "the RLT dual, certified by Bellman residuals"

_HUMAN = NOBODY + 1

_MOST_CELLS = 60_000_000
"""With more, one sweep of all the copies takes too long for the hundreds that are needed."""

_CELLS_PER_BATCH = 250_000
_ENTRIES_PER_CELL = 10
"""So many entries of a sparse product cost about as much as a cell of an option's array."""

_WORK_PER_CELL = 3
_CALLS_PER_ITERATION = 200

_FIRST_RUN_WORK = 1e9
_SHORTEST_FIRST_RUN = 125
_LONGEST_FIRST_RUN = 500
"""The first run has the iterations of that much work, within this range. The longest takes most of
the gap that the relaxation can; a shorter one than the shortest does not beat the belief LP."""

_STALLED = 0.01
"""A run that moves the bound by less than this share of the gap has reached the RLT optimum."""

_TUNING_SHARE = 0.97
"""The rest of a time limit is kept back, to certify the multipliers in."""

# Step sizes and temperature at full heat, for rewards whose actions differ by about a half.
_MULTIPLIER_STEP = 0.2
_POTENTIAL_STEP = 0.001
_PRICE_STEP = 0.0003
_TEMPERATURE = 0.003

_OVERHEAT = 1.3
_LAST_HEAT = 0.01
"""Heat falls as a parabola from the first of these to the second, and is cut off at one."""

_RARE_VISITS = 0.1
"""A state's temperature goes by its visits, taken as at least this share of the mean."""

_WORST_RELEVANT_LOSS = 1e3
"""An action that loses more than so many typical losses is a penalty, and does not set the unit."""


def applies(core: Core) -> bool:
    """Return whether the method suits the problem, and one sweep of all copies is affordable."""
    streams = (core.reward, *(row.stream for row in core.rows))
    one_signal = core.reveals and core.signal_matrix.nnz == 2 * core.pairs
    limited_steps = not (core.criterion.open_ended or core.criterion.average)
    by_signal = any(stream.by_signal is not None for stream in streams)
    return bool(one_signal and limited_steps and not by_signal and _cells(core) <= _MOST_CELLS)


def _cells(core: Core) -> float:
    """Return the size of one sweep of all the copies."""
    actions = core.shape[2]
    copies = len(core.states) * (actions + 1)
    entries = core.transition.nnz + actions * (np.diff(core.first_pair) ** 2).sum()
    return float(copies * (core.pairs * (2 * actions + 1) + entries / _ENTRIES_PER_CELL))


def _by_step_and_ask(core: Core, stream: Stream) -> tuple[FloatArray, FloatArray]:
    """Return a stream's amounts by (pair, action), and what an ask in each state adds to them."""
    by_query = 0.0 if stream.by_query is None else stream.by_query
    by_query = np.broadcast_to(by_query, core.open_query.shape)
    by_action = 0.0 if stream.by_action is None else stream.by_action
    by_action = np.broadcast_to(by_action, core.ending_chance.shape)
    by_step = by_action + by_query[core.pair_state, NOBODY][:, None]
    return by_step, by_query[:, _HUMAN] - by_query[:, NOBODY]


def _by_option(core: Core, alone: Any, ask: Any, advised: Any) -> Any:
    """Return arrays by state, signal and action, and by state and query, as (options, pairs)."""
    state = core.pair_state
    advice = core.says[:, 1:].argmax(axis=1) + 1
    return np.vstack([alone[state, NOBODY].T, ask[state, _HUMAN], advised[state, advice].T])


def _corner_mdp(core: Core, spread: Sparse, inverse: Sparse) -> CornerMdp:
    actions_first = np.arange(core.transition.shape[0]).reshape(-1, core.shape[2]).T.ravel()
    moves = core.criterion.discount * (core.transition[actions_first] @ core.arrival @ inverse)
    moves.data[moves.data < 0] = 0  # only in moves that cannot be made
    open_options = _by_option(core, core.open_choice, core.open_query, core.open_action)
    return CornerMdp(spread, moves, core.initial @ inverse, ~open_options)


def _unit(evaluation: Evaluation, lagrangian: Stream, values: FloatArray) -> float:
    """Return twice the mean difference between the best action and the worst."""
    core = evaluation.core
    by_action = _by_step_and_ask(core, lagrangian)[0] + core.ahead(values)
    worst = values[:, None] - _WORST_RELEVANT_LOSS * typical(by_action - values[:, None])
    difference = np.ptp(np.maximum(by_action, worst), axis=1)
    return float(2 * evaluation.visits @ difference / evaluation.steps) or 1.0


@dataclass(frozen=True, eq=False)
class Certificate:
    """A bound, and for each state an inequality that every policy's occupation satisfies.

    The inequalities read ``alone[s] . y0 + advised[s] . y1 <= limit[s]``, with coefficients of
    shape (states, pairs, actions).
    """

    bound: float
    alone: FloatArray
    advised: FloatArray
    limit: FloatArray


class _Earnings(NamedTuple):
    """What each choice earns at each corner, each advised action's part in that, and the rest."""

    choices: FloatArray
    advised: FloatArray
    constant: float


class RltDual:
    """The dual of the RLT relaxation, started from a good policy and its prices.

    Attributes
    ----------
    last : Certificate, optional
        The latest that `bounds` has made.
    cut_short : bool
        Whether the clock has stopped the tuning.
    """

    def __init__(
        self, evaluation: Evaluation, prices: FloatArray, threads: Executor | None = None
    ) -> None:
        core = evaluation.core
        self.core = core
        self.last: Certificate | None = None
        self.cut_short = False
        self._good_reward = evaluation.reward
        self._map: Callable[..., Any] = threads.map if threads else map
        spread, self._inverse = belief_corners(core)
        self._exact = _corner_mdp(core, spread, self._inverse)

        lagrangian, _ = priced(core.reward, core.rows, prices)
        values = evaluation.chain.values(evaluation.earned(lagrangian))
        self._unit = _unit(evaluation, lagrangian, values)
        self._potential = spread @ values / self._unit
        self._prices = prices / self._unit

        rare = _RARE_VISITS * evaluation.steps / len(core.states)
        self._state_visits = np.maximum(evaluation.state_visits, rare)
        self._row_amounts = [_by_step_and_ask(core, row.stream) for row in core.rows]
        self._batches = self._batches_from(evaluation)

    def _batches_from(self, evaluation: Evaluation) -> list[Copies]:
        """Return the copies in an even number of batches, which two threads share equally."""
        core = self.core
        states, _, actions = core.shape
        table = evaluation.table
        taken = _by_option(core, table.joint(core), table.ask, table.act) > 0.5
        visits = evaluation.visits @ self._inverse
        rough = self._exact.in_single_precision()
        cells = states * core.pairs * (actions + 1) ** 2
        count = 2 * math.ceil(cells / _CELLS_PER_BATCH / 2)
        edges = np.unique(np.linspace(0, states, count + 1).astype(int))
        return [Copies(core, rough, range(*ends), taken, visits) for ends in pairwise(edges)]

    def bounds(self, deadline: Deadline, longest_run: int) -> Iterator[Bound]:
        """Yield the bound after each run of `improve`, which is twice as long as the one before."""
        tuning = deadline.part(_TUNING_SHARE)
        iteration_work = _WORK_PER_CELL * _cells(self.core) + _CALLS_PER_ITERATION * CALL_WORK
        iterations = _LONGEST_FIRST_RUN
        while iterations > _SHORTEST_FIRST_RUN and iterations * iteration_work > _FIRST_RUN_WORK:
            iterations //= 2
        previous = math.inf
        while iterations <= longest_run and not self.cut_short:
            self.improve(iterations, tuning)
            self.last = self.certificate(deadline)
            bound = self.last.bound
            yield Bound(bound, SOURCE, iterations * iteration_work)
            if abs(previous - bound) < _STALLED * (bound - self._good_reward):
                return
            previous = bound
            iterations *= 2

    def improve(self, iterations: int, deadline: Deadline) -> None:
        """Tune the multipliers, the potential and the prices, cooling to a stop by the end."""
        core = self.core
        exact = self._exact
        multipliers: Any = sum(batch.multipliers.sum(axis=2) for batch in self._batches)
        potential_steps = Adam(self._potential)
        price_steps = Adam(self._prices)
        row_sizes = np.array([_size(row.stream) for row in core.rows])
        for iteration in range(iterations):
            if deadline.passed:
                self.cut_short = True
                return
            heat = min(1, _OVERHEAT * (1 - iteration / iterations) ** 2 + _LAST_HEAT)
            at_corners, at_pairs, advised = self._main_flow(multipliers, _TEMPERATURE * heat)

            occupation = np.vstack([at_corners, advised]).astype(np.float32)
            rate = _MULTIPLIER_STEP * heat
            sums = self._map(Copies.reweigh, self._batches, repeat(occupation), repeat(rate))
            multipliers = sum(sums)

            acts = at_pairs[:-1] + advised
            imbalance = exact.start + exact.moves.T @ acts.ravel() - at_corners.sum(axis=0)
            self._potential -= _POTENTIAL_STEP * heat * potential_steps.step(imbalance)

            slack = self._slack(acts, asks=core.by_state @ at_pairs[-1])
            fall = _PRICE_STEP * heat / row_sizes * price_steps.step(slack)
            self._prices = np.maximum(self._prices - fall, 0)

    def _main_flow(
        self, multipliers: FloatArray, temperature: float
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Sweep the copies, and return the occupation that they give their own states.

        That is of each choice at the corners and at the pairs, and of each advised action.
        """
        earned = self._earned(multipliers)
        by_state = temperature * self._state_visits
        own = self._map(Copies.advance, self._batches, repeat(earned.choices), repeat(by_state))
        at_corners = np.concatenate(list(own)).T.astype(float)
        at_pairs = (self._exact.spread.T @ at_corners.T).T
        return at_corners, at_pairs, at_pairs[-1] * softmax(earned.advised, temperature)

    def _slack(self, acts: FloatArray, asks: FloatArray) -> FloatArray:
        limits = np.array([row.limit for row in self.core.rows])
        uses = [by_ask @ asks + (by_step * acts.T).sum() for by_step, by_ask in self._row_amounts]
        return np.asarray(limits - uses)

    def _earned(self, multipliers: FloatArray) -> _Earnings:
        """Return the advantages against the potential, plus the multipliers of all the states."""
        core = self.core
        exact = self._exact
        actions = core.shape[2]
        choices = actions + 1
        lagrangian, constant = priced(core.reward, core.rows, self._prices * self._unit)
        by_step, by_ask = _by_step_and_ask(core, lagrangian)
        alone = by_step.T / self._unit + (exact.moves @ self._potential).reshape(actions, -1)
        advised = np.where(exact.barred[choices:], -np.inf, alone + multipliers[choices:])
        ask = advised.max(axis=0) + by_ask[core.pair_state] / self._unit
        at_corners = (exact.spread @ np.vstack([alone, ask]).T).T
        return _Earnings(
            choices=at_corners + multipliers[:choices] - self._potential,
            advised=advised,
            constant=float(exact.start @ self._potential + constant / self._unit),
        )

    def certificate(self, deadline: Deadline) -> Certificate:
        """Return what the present multipliers prove."""
        core = self.core
        choices = core.shape[2] + 1
        by_batch = [batch.multipliers for batch in self._batches]
        multipliers = np.concatenate(by_batch, axis=2, dtype=float)
        earned = self._earned(multipliers.sum(axis=2))

        def proved(batch: Copies) -> FloatArray:
            return batch.proved_optima(self._exact, earned.choices, deadline)

        optima = np.concatenate(list(self._map(proved, self._batches)))
        rounding = ROUNDING * core.step_limit.steps * np.abs(self._potential).max()
        bound = self._unit * (earned.constant + optima.sum() + rounding)

        # In a state's copies, any policy's net earnings are at most their best optimum.
        net = -multipliers[:choices]
        net[:, np.arange(core.pairs), core.pair_state] += earned.choices
        on_pairs = np.stack([self._inverse @ part for part in net])
        advised = on_pairs[-1] - multipliers[choices:]
        return Certificate(float(bound), on_pairs[:-1].T, advised.T, optima)


def _size(stream: Stream) -> float:
    """Return how much of a row one step can use. An ask counts as one."""
    if stream.by_query is not None:
        return 1.0
    return stream.largest or 1.0
