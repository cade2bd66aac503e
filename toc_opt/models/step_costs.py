"""What a formulation's variables count: rows as costs per step, and the point of a policy.

A *step* is a pair, a signal and an action. Each occupation variable is the total of some steps, so
a linear row over such variables is a limit on a cost per step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint, Stream
from toc_opt.errors import UnsuitableError
from toc_opt.models.blocks import selectors, spans
from toc_opt.models.choices import Runs, action_rows
from toc_opt.models.extension import Extension, UserRows
from toc_opt.models.occupation import Formulation
from toc_opt.models.policy_space import PolicySpace
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, ratio, row_sums, scale_rows

_PROBABILITY_BLOCKS = ("p_alone", "p_ask", "p_advised")

_STEP_BLOCKS = ("alone", "advised", "asks", "visits", "acts")

_FIRST_HUMAN = NOBODY + 1
"""The query of a variable that has no label for its human, because there is only one."""


class NotOnStepsError(UnsuitableError):
    """A row is no limit on a cost per step."""

    def __init__(self, what: str, why: str) -> None:
        super().__init__(f"{what} cannot be read back: {why}")


class Row(NamedTuple):
    """``low <= coefficients @ point[columns] <= high``, where a missing side is None."""

    name: str
    columns: IntArray
    coefficients: FloatArray
    low: float | None
    high: float | None


def each_row(blocks: Sequence[UserRows]) -> Iterator[Row]:
    """Yield the members of the user's constraints one by one."""
    for block in blocks:
        matrix = block.matrix
        for at, name in enumerate(block.names):
            entries = slice(matrix.indptr[at], matrix.indptr[at + 1])
            low = float(block.low[at]) if block.low[at] > -np.inf else None
            high = float(block.high[at]) if block.high[at] < np.inf else None
            yield Row(name, matrix.indices[entries], matrix.data[entries], low, high)


def point_of(formulation: Formulation, evaluation: Evaluation) -> FloatArray:
    """Return the formulation's variables under a policy that was evaluated on its core.

    Those that are neither totals of steps nor probabilities, such as a relaxation's own, are zero.
    """
    if formulation.point is not None:
        return formulation.point(evaluation)
    core = formulation.core
    table = evaluation.table
    joint = table.joint(core)
    choices = evaluation.visits[:, None, None] * joint[core.pair_state]
    steps = choices * core.says[:, :, None]
    point = StepCosts(formulation).counted @ steps.ravel()
    if formulation.name != "mip":
        return np.asarray(point)

    x = selectors(formulation.program.columns)
    point += PolicySpace(Runs.of_cells(core, core.possible)).vector(x, table.ask, joint)
    if not core.fresh:  # a pair has variables even for advice that it never gives
        runs = formulation.occupation.runs
        never_heard = (choices - steps) * (core.says == 0)[:, :, None]
        point += never_heard[runs.pair, runs.signal].ravel() @ runs.variables("", x)
    return np.asarray(point)


def check_recomputed(formulation: Formulation, extension: Extension) -> None:
    """Refuse linear rows and objectives in variables that `point_of` cannot tell from a policy."""
    has_probabilities = formulation.name in ("product", "mip")
    known = _STEP_BLOCKS + _PROBABILITY_BLOCKS if has_probabilities else _STEP_BLOCKS
    uses = {f"the constraint {block.name!r}": block.matrix.indices for block in extension.rows}
    if objective := extension.objective:
        uses[f"the objective {objective.name!r}"] = np.flatnonzero(objective.slopes)
    for block, span in spans(formulation.program.columns):
        if block.name in known:
            continue
        for what, columns in uses.items():
            if ((span.start <= columns) & (columns < span.stop)).any():
                raise NotOnStepsError(what, f"{block.name} there counts no steps")


@dataclass(frozen=True, eq=False)
class LimitOnSteps:
    """``low <= total of costs <= high``, with `costs` of shape (pairs, signals, actions)."""

    name: str
    costs: FloatArray
    low: float | None
    high: float | None

    def constraints(self) -> list[Constraint]:
        """Return a constraint of the formulation's core for each side that there is."""
        amount = Stream(by_signal=self.costs)
        sides = (("at_most", self.high, 1.0), ("at_least", self.low, -1.0))
        return [
            Constraint(kind, self.name, amount, limit, side=side)
            for kind, limit, side in sides
            if limit is not None
        ]


class _ModelVariable(NamedTuple):
    """A variable's block, and the code of its label on each axis."""

    block: str
    codes: dict[str, int]


class StepCosts:
    """Turns rows over a formulation's variables into costs on the steps of its reduced core."""

    def __init__(self, formulation: Formulation) -> None:
        self.formulation = formulation
        self.core = formulation.core
        self.shape = (self.core.pairs, *self.core.shape[1:])
        self.span_of = {block.name: span for block, span in spans(formulation.program.columns)}

    def limits(self, row: Row) -> list[LimitOnSteps]:
        """Return the limits that a row amounts to. Raise `NotOnStepsError` if there are none."""
        other_blocks = self._blocks_without_steps(row.columns)
        if any(block in _PROBABILITY_BLOCKS for block in other_blocks):
            return self._limits_on_probabilities(row)
        for block in other_blocks:
            if not self._always_zero(block):
                what = f"the constraint {row.name!r}"
                raise NotOnStepsError(what, f"{block} there counts no steps")
        costs = (row.coefficients @ self.counted[row.columns]).reshape(self.shape)
        return [LimitOnSteps(row.name, costs, row.low, row.high)]

    def stream(self, coefficients: FloatArray) -> Stream:
        """Return the stream whose total is ``coefficients @ x``, where `count_steps` allows."""
        return Stream(by_signal=(coefficients @ self.counted).reshape(self.shape))

    def count_steps(self, columns: IntArray) -> bool:
        """Return whether each of some variables is a total of steps, or is always zero."""
        return all(map(self._always_zero, self._blocks_without_steps(columns)))

    def _blocks_without_steps(self, columns: IntArray) -> list[str]:
        counts_none = np.diff(self.counted.indptr)[columns] == 0
        return [self._variable(column).block for column in columns[counts_none].tolist()]

    def _always_zero(self, block: str) -> bool:
        """In the LP, the variables for advice that has no chance are held at zero."""
        return block == "advised" and self.formulation.name == "lp"

    def _variable(self, column: int) -> _ModelVariable:
        for block, span in spans(self.formulation.program.columns):
            if column < span.stop:
                member = column - span.start
                codes = {axis: int(labels.codes[member]) for axis, labels in block.index.items()}
                return _ModelVariable(block.name, codes)
        raise IndexError(column)

    @cached_property
    def counted(self) -> Sparse:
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
        """Return the part of `counted` for the variables ``alone`` and ``advised``.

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

    def _limits_on_probabilities(self, row: Row) -> list[LimitOnSteps]:
        """Return ``row * visits - level * visits``, held to one side of zero, for each level."""
        costs, visits = self._times_visits(row)
        two_sided = row.low is not None and row.high is not None
        limits = []
        if row.low is not None:
            name = f"{row.name}.low" if two_sided else row.name
            limits.append(LimitOnSteps(name, costs - row.low * visits, low=0.0, high=None))
        if row.high is not None:
            name = f"{row.name}.high" if two_sided else row.name
            limits.append(LimitOnSteps(name, costs - row.high * visits, low=None, high=0.0))
        return limits

    def _times_visits(self, row: Row) -> tuple[FloatArray, FloatArray]:
        """Return a row over one state's probabilities times its visits, and those visits, as costs.

        A probability times the visits counts steps. If the row speaks of a piece of advice, only
        the visits on which that advice would be given are counted.
        """
        core = self.core
        variables = [self._variable(column) for column in row.columns.tolist()]
        signals = [self._signal(variable) for variable in variables]
        states = {variable.codes.get("state") for variable in variables}
        advice = set(signals) - {NOBODY}
        only_probabilities = all(variable.block in _PROBABILITY_BLOCKS for variable in variables)
        if not only_probabilities or len(states) > 1 or len(advice) > 1:
            raise NotOnStepsError(
                f"the constraint {row.name!r}",
                "a probability can be tied only to others of the same state and advice",
            )

        in_state = (core.pair_state == states.pop()).astype(float)
        visits = in_state * core.says[:, max(signals)]
        action = np.arange(self.shape[2]) % len(core.actions)
        costs = np.zeros(self.shape)
        terms = zip(row.coefficients, variables, signals, strict=True)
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
