"""Turning the rows that a user added to a model into limits of its problem.

A *step* is a pair, a signal and an action. Each occupation variable is the total of some steps, so
a linear row over such variables is a limit on a cost per step. The result is an ordinary problem,
which every backend solves and to which the checker holds a policy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.models.choices import action_rows
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import spans
from toc_opt.models.views.additions import SAME_COEFFICIENT, Addition, ModelSource, unreadable
from toc_opt.problems.options import CostLimit
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, Sparse, csr, ratio, row_sums, scale_rows

_PROBABILITY_BLOCKS = ("p_alone", "p_ask", "p_advised")

_FIRST_HUMAN = NOBODY + 1
"""The query of a variable that has no label for its human, because there is only one."""


def with_additions(source: ModelSource, additions: Sequence[Addition]) -> Problem:
    """Return a model's problem with the model's budget, and a limit for each addition."""
    problem = source.problem
    reader = _AdditionReader(source.formulation)
    reduced_steps = np.prod(reader.shape, dtype=float)
    given_steps = problem.core.says.size * len(problem.actions)
    cells = len(additions) * max(reduced_steps, given_steps)
    check_size("the added constraints times pairs times choices", cells)

    limits = {limit.name: limit for limit in problem.rules.limits}
    for addition in additions:
        for limit in reader.limits(addition):
            cost = _in_given_core(addition.name, limit.costs, reader.core, problem.core)
            same_after_every_signal = (cost == cost[:, :1]).all()
            if same_after_every_signal:
                cost = cost[:, 0].copy()
            name = limit.name
            while name in limits:
                name += "'"
            limits[name] = CostLimit(name, cost, limit.high, limit.low)
    options = replace(problem.rules, budget=source.budget, limits=tuple(limits.values()))
    return replace(problem, rules=options)


@dataclass(frozen=True, eq=False)
class _LimitOnSteps:
    """``low <= total of costs <= high``, with `costs` of shape (pairs, signals, actions)."""

    name: str
    costs: FloatArray
    low: float | None
    high: float | None


class _ModelVariable(NamedTuple):
    """A variable's block, and the code of its label on each axis."""

    block: str
    codes: dict[str, int]


class _AdditionReader:
    """Turns additions to a formulation into costs on the steps of its reduced core."""

    def __init__(self, formulation: Formulation) -> None:
        self.formulation = formulation
        self.core = formulation.core
        self.shape = (self.core.pairs, *self.core.shape[1:])
        self.span_of = {block.name: span for block, span in spans(formulation.program.columns)}

    def limits(self, addition: Addition) -> list[_LimitOnSteps]:
        """Return the limits that an addition amounts to."""
        counted = self._steps_counted[addition.columns]
        counts_no_steps = np.diff(counted.indptr) == 0
        other_blocks = [
            self._variable(column).block for column in addition.columns[counts_no_steps].tolist()
        ]
        if any(block in _PROBABILITY_BLOCKS for block in other_blocks):
            return self._limits_on_probabilities(addition)
        for block in other_blocks:
            # In the LP, the variables for advice that has no chance are held at zero.
            always_zero = block == "advised" and self.formulation.name == "lp"
            if not always_zero:
                what = f"the constraint {addition.name!r}"
                raise unreadable(what, f"{block} there counts no steps")
        costs = (addition.coefficients @ counted).reshape(self.shape)
        return [_LimitOnSteps(addition.name, costs, addition.low, addition.high)]

    def _variable(self, column: int) -> _ModelVariable:
        for block, span in spans(self.formulation.program.columns):
            if column < span.stop:
                member = column - span.start
                codes = {axis: int(labels.codes[member]) for axis, labels in block.index.items()}
                return _ModelVariable(block.name, codes)
        raise IndexError(column)

    @cached_property
    def _steps_counted(self) -> Sparse:
        """The (variables, steps) matrix of what each step adds to each variable."""
        pairs, _, actions = self.shape
        humans = len(self.core.queries.humans)
        pair, signal, action = np.indices(self.shape).reshape(3, -1)
        query = self.core.queries.of_signal[signal]
        every_step = np.arange(len(pair))
        matrix = self._steps_of_choices()

        # Each block of sums has the steps that it counts, and the member that counts each.
        sums = {"visits": (every_step, pair), "acts": (every_step, pair * actions + action)}
        if "asks" in self.span_of:
            span = self.span_of["asks"]
            indexed_by_pair = span.stop - span.start == pairs * humans
            owner = pair if indexed_by_pair else self.core.pair_state[pair]
            asking = np.flatnonzero(query != NOBODY)
            sums["asks"] = (asking, (owner * humans + query - _FIRST_HUMAN)[asking])
        for name, (steps, members) in sums.items():
            if name in self.span_of:
                matrix += csr(1.0, self.span_of[name].start + members, steps, matrix.shape)
        return matrix

    def _steps_of_choices(self) -> Sparse:
        """Return the part of `_steps_counted` for the variables ``alone`` and ``advised``.

        Each unit of such a variable is spread over some steps, with weights that sum to w. So each
        of those steps adds 1 / w to the variable.
        """
        occupation = self.formulation.occupation
        runs = occupation.runs
        assert runs.pair is not None
        pairs, signals, actions = self.shape
        step = action_rows(self.core, runs.pair * signals + runs.signal)
        weights = sparse.csr_array(occupation.heard.T)
        counted = scale_rows((weights > 0).astype(float), ratio(1.0, row_sums(weights)))
        shape = (weights.shape[0], pairs * signals * actions)
        return sparse.csr_array((counted.data, step[counted.indices], counted.indptr), shape=shape)

    def _limits_on_probabilities(self, addition: Addition) -> list[_LimitOnSteps]:
        """Return ``row * visits - level * visits``, held to one side of zero, for each level."""
        costs, visits = self._times_visits(addition)
        two_sided = addition.low is not None and addition.high is not None
        limits = []
        if addition.low is not None:
            name = f"{addition.name}.low" if two_sided else addition.name
            limits.append(_LimitOnSteps(name, costs - addition.low * visits, low=0.0, high=None))
        if addition.high is not None:
            name = f"{addition.name}.high" if two_sided else addition.name
            limits.append(_LimitOnSteps(name, costs - addition.high * visits, low=None, high=0.0))
        return limits

    def _times_visits(self, addition: Addition) -> tuple[FloatArray, FloatArray]:
        """Return a row over one state's probabilities times its visits, and those visits, as costs.

        A probability times the visits counts steps. If the row speaks of a piece of advice, only
        the visits on which that advice would be given are counted.
        """
        core = self.core
        variables = [self._variable(column) for column in addition.columns.tolist()]
        signals = [self._signal(variable) for variable in variables]
        states = {variable.codes.get("state") for variable in variables}
        advice = set(signals) - {NOBODY}
        only_probabilities = all(variable.block in _PROBABILITY_BLOCKS for variable in variables)
        if not only_probabilities or len(states) > 1 or len(advice) > 1:
            raise unreadable(
                f"the constraint {addition.name!r}",
                "a probability can be tied only to others of the same state and advice",
            )

        in_state = (core.pair_state == states.pop()).astype(float)
        visits = in_state * core.says[:, max(signals)]
        action = np.arange(self.shape[2]) % len(core.actions)
        costs = np.zeros(self.shape)
        terms = zip(addition.coefficients, variables, signals, strict=True)
        for coefficient, (block, codes), signal in terms:
            if block == "p_ask":
                asking = core.queries.of_signal == codes.get("human", _FIRST_HUMAN)
                costs[:, asking] += coefficient * visits[:, None, None]
            elif block == "p_alone":
                costs[:, NOBODY, action == codes["action"]] += coefficient * visits[:, None]
            else:  # these steps happen only where the advice is given
                costs[:, signal, action == codes["action"]] += coefficient * in_state[:, None]
        return costs, visits[:, None, None]

    def _signal(self, variable: _ModelVariable) -> int:
        """Return the signal that a variable of ``p_advised`` follows, and silence for any other."""
        if variable.block != "p_advised":
            return NOBODY
        queries = self.core.queries
        same_human = queries.of_signal == variable.codes.get("human", _FIRST_HUMAN)
        same_advice = queries.signal_advice.codes == variable.codes["advice"]
        return int(np.argmax(same_human & same_advice))


def _in_given_core(name: str, costs: FloatArray, reduced: Core, given: Core) -> FloatArray:
    """Return costs on the steps of the reduced core as costs on those of the given one.

    Every policy has the same total under both.
    """
    table = _by_given_labels(name, costs, reduced, given)
    # A step that no policy takes gets a neighbour's cost, so that nothing seems to be hidden.
    neighbours = np.nan_to_num(np.fmax.reduce(table, axis=1, keepdims=True))
    table = np.where(np.isnan(table), neighbours, table)
    (heading,) = reduced.hidden
    if heading in given.hidden:
        return np.asarray(table[given.pair_state, given.hidden[heading].codes])

    # Hidden values were summed out, and a pair stood for the advice that would have been given.
    # So acting alone costs the mean over that advice.
    lifted = neighbours[given.pair_state, 0]
    difference = (table - neighbours)[given.pair_state, :, NOBODY]
    lifted[:, NOBODY] += np.einsum("ph,phx->px", given.says[:, NOBODY + 1 :], difference)
    return np.asarray(lifted)


def _by_given_labels(name: str, costs: FloatArray, reduced: Core, given: Core) -> FloatArray:
    """Return costs by given state, hidden value, signal and action, with NaN for steps never taken.

    A counter or a memory makes copies of each given state and action, which must all cost the same.
    """
    (hidden,) = reduced.hidden.values()
    states, signals, actions = given.shape
    shape = (states, len(hidden.names), signals, actions)
    check_size("states times hidden values times choices", np.prod(shape, dtype=float))

    can_hear = reduced.live[:, None] & (reduced.says > 0)
    pair, signal, action = np.nonzero(reduced.open_choice[reduced.pair_state] & can_hear[..., None])
    cell = (reduced.pair_state[pair] % states, hidden.codes[pair], signal, action % actions)
    step_costs = costs[pair, signal, action]
    table = np.full(shape, np.nan)
    table[cell] = step_costs
    copies_agree = np.allclose(table[cell], step_costs, rtol=SAME_COEFFICIENT, atol=0)
    if not copies_agree:
        raise unreadable(
            f"the constraint {name!r}",
            "it treats a state differently by step, by the asks so far or by memory value",
        )
    return table
