"""One local ascent among tables, by the steps of `sequential_lp`.

Two linear solves give each exact gradient. Large problems take the cheaper steps of `improvement`
instead, unless those find nothing feasible.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import slopes
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Keep
from toc_opt.solvers.local.improvement import MOST_STEPS, Improvement
from toc_opt.solvers.local.sequential_lp import (
    ACCEPTED_SHARE,
    Linearisation,
    StepProgram,
    TrustRegion,
    gradient_weights,
)
from toc_opt.support.arrays import FloatArray, Sparse, csr

_MOST_LP_COLUMNS = 5_000
"""With more choices, an LP at every step costs far more than a damped step."""

_FINEST_DAMPED_TOLERANCE = 1e-6
"""Damped steps rest on rough solves, which cannot show a much smaller gain."""

_MARGIN = 1e-11
"""A step aims this far inside each limit, so that rounding does not leave it outside."""

_CUT = 1 / 3
"""After a step that fails, the box is this share of that step."""

_RESOLUTIONS_IN_SCALE = 1e3
"""A value near zero is measured against so many times its rounding error."""


@dataclass(frozen=True, eq=False)
class _Point:
    """Some choices, the evaluation of their table, and each row's total less its limit."""

    choices: FloatArray
    evaluation: Evaluation
    excess: FloatArray


class _TableChoices:
    """A table as one vector: each open ask, and then each open action jointly with its query.

    The chance of asking nobody has no entry, since it is the sum of the actions taken alone.
    """

    def __init__(self, core: Core) -> None:
        self.core = core
        is_human = np.arange(len(core.queries)) != NOBODY
        self._asks = np.flatnonzero(core.open_query & is_human)
        self._acts = np.flatnonzero(core.open_choice & core.possible[:, :, None])

    def __len__(self) -> int:
        return len(self._asks) + len(self._acts)

    @cached_property
    def balance(self) -> Sparse:
        """The rows that a change of choices must leave at zero, one for each (state, signal).

        On silence, the actions and all the asks sum to one. On advice, the actions sum to its ask.
        """
        core = self.core
        states, signals, actions = core.shape
        ask_state, query = np.divmod(self._asks, len(core.queries))
        can_follow = (core.queries.of_signal == query[:, None]) & core.possible[ask_state]
        advised_ask, advice = np.nonzero(can_follow)

        silence_rows = ask_state * signals + NOBODY
        advice_rows = ask_state[advised_ask] * signals + advice
        action_rows = self._acts // actions
        ask_columns, action_columns = np.split(np.arange(len(self)), [len(self._asks)])
        matrix = csr(
            np.repeat([1.0, -1.0, 1.0], [len(silence_rows), len(advice_rows), len(action_rows)]),
            np.concatenate([silence_rows, advice_rows, action_rows]),
            np.concatenate([ask_columns, advised_ask, action_columns]),
            (states * signals, len(self)),
        )
        rows_in_use = np.flatnonzero(np.diff(matrix.indptr))
        return matrix[rows_in_use]

    def vector(self, by_query: FloatArray, by_cell: FloatArray) -> FloatArray:
        """Return amounts by (state, query) and by (state, signal, action) as one vector."""
        return np.append(by_query.ravel()[self._asks], by_cell.ravel()[self._acts])

    def table(self, choices: FloatArray) -> PolicyTable:
        core = self.core
        ask = np.zeros(core.open_query.shape)
        act = np.zeros(core.shape)
        ask.ravel()[self._asks] = choices[: len(self._asks)]
        act.ravel()[self._acts] = choices[len(self._asks) :]
        ask[:, NOBODY] = act[:, NOBODY].sum(axis=1)
        return PolicyTable.of(core, ask, act)


class Ascent:
    """Climbs from any table to a local optimum within the constraints.

    Parameters
    ----------
    most_pivots : float
        The simplex iterations that all its linear programs may take together.

    Attributes
    ----------
    prices : ndarray of shape (rows,)
        The multipliers of the last step.
    """

    def __init__(
        self,
        core: Core,
        deadline: Deadline,
        keep: Keep | None = None,
        *,
        most_pivots: float = math.inf,
    ) -> None:
        self.core = core
        self.deadline = deadline
        self.keep = keep
        self.prices = np.zeros(len(core.rows))
        self._most_pivots = most_pivots
        self._choices = _TableChoices(core)
        self._program = StepProgram(deadline, warm=True, margin=_MARGIN, most_pivots=most_pivots)

    def climb(
        self,
        start: PolicyTable,
        radius: float = 1.0,
        tolerance: float = 1e-9,
        *,
        most_steps: int = MOST_STEPS,
    ) -> PolicyTable | None:
        """Return the table reached, or None if the start has no value.

        Parameters
        ----------
        radius : float
            How far a probability may move in the first step.
        tolerance : float
            Within the constraints, stop once a step promises less than this share of the value.
        """
        if len(self._choices) > _MOST_LP_COLUMNS:
            damped = Improvement(self.core, self.deadline, self.keep)
            damped_tolerance = max(tolerance, _FINEST_DAMPED_TOLERANCE)
            start = damped.climb(start, radius, damped_tolerance, most_steps=most_steps)
            self.prices = damped.prices
            # The first LP alone takes about a pivot for each state.
            if damped.feasible or self._most_pivots < len(self.core.states):
                return start
        first = self._evaluated(self._choices.vector(start.ask, start.joint(self.core)))
        if first is None:
            return None
        return self._climb_by_lps(first, radius, tolerance, most_steps).evaluation.table

    def _climb_by_lps(
        self, here: _Point, radius: float, tolerance: float, most_steps: int
    ) -> _Point:
        region = TrustRegion(len(here.choices), radius, prices=np.zeros(len(here.excess)))
        linearisation = self._linearised(here)
        for _ in range(most_steps):
            if self.deadline.passed:
                break
            step = self._program.solve(linearisation, region.box, here.excess)
            if step is None:
                break
            self.prices = step.prices
            region.reprice(step.prices)

            predicted = linearisation.gradients @ step.change
            hoped = region.gain(predicted[0], here.excess, here.excess + predicted[1:])
            settled = hoped <= tolerance * _scale(here.evaluation)
            if settled and (here.excess <= 0).all():
                break

            there = self._evaluated(here.choices + step.change, like=here.evaluation)
            if there is not None and _is_progress(region, here, there, hoped, settled=settled):
                region.accept(step.change)
                here = there
                linearisation = self._linearised(here)
            else:
                region.shrink(step.change, _CUT)
                if region.collapsed:
                    break
        return here

    def _evaluated(self, choices: FloatArray, like: Evaluation | None = None) -> _Point | None:
        """Return the point of some choices, or None if their table has no value."""
        choices = np.clip(choices, 0, 1)
        try:
            evaluation = Evaluation(self.core, self._choices.table(choices), like=like)
            excess = [evaluation.total(row.stream) - row.limit for row in self.core.rows]
        except NoValueError:
            return None
        return _Point(choices, evaluation, np.array(excess))

    def _linearised(self, here: _Point) -> Linearisation:
        weights = gradient_weights(here.evaluation)
        gradients = []
        for stream in (self.core.reward, *(row.stream for row in self.core.rows)):
            by_query, by_cell = slopes(here.evaluation, stream, weights)
            beyond_silence = by_query - by_query[:, [NOBODY]]
            gradients.append(self._choices.vector(beyond_silence, by_cell))
        return Linearisation(here.choices, 1.0, self._choices.balance, np.array(gradients))


def _scale(evaluation: Evaluation) -> float:
    """Return the size of the value, against which a gain is measured."""
    gap_scale = evaluation.gap_scale
    return max(gap_scale.scale, _RESOLUTIONS_IN_SCALE * gap_scale.resolution)


def _is_progress(
    region: TrustRegion, here: _Point, there: _Point, hoped: float, *, settled: bool
) -> bool:
    """Return whether a step gains enough merit or, with no merit left to gain, removes excess."""
    reward_gained = there.evaluation.reward - here.evaluation.reward
    gained = region.gain(reward_gained, here.excess, there.excess)
    if hoped > 0 and gained > ACCEPTED_SHARE * hoped:
        return True
    removed = np.maximum(here.excess, 0) - np.maximum(there.excess, 0)
    return settled and bool(removed.sum() > 0)
