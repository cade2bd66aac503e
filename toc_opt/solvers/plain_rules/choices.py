"""What the rules of a list may choose, and the exact value of their choices.

The *choices* of a rule or a state are one row: the probability of each query, and then of each
(signal, action) jointly with its query. A policy's moves and amounts are linear in these rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import slopes
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.core.streams import Stream
from toc_opt.core.tolerances import REPAIR_TOLERANCE
from toc_opt.errors import NoValueError
from toc_opt.solvers.local.sequential_lp import UNVISITED_WEIGHT, Linearisation, gradient_weights
from toc_opt.solvers.plain_rules.conditions import Condition, first_met
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, csr, normalised, ratio

WORTH_A_RULE = DEFAULT_GAP  # a rule or a random choice must gain this share of the value
_NOISE = 1e-13  # a probability this small is what rounding leaves of a step to zero


def as_rows(by_query: FloatArray, by_cell: FloatArray) -> FloatArray:
    """Return amounts by query and by (signal, action) in the layout of choices."""
    return np.hstack([by_query, by_cell.reshape(len(by_cell), -1)])


def live_states(core: Core) -> BoolArray:
    """Return the states that some policy reaches."""
    return np.asarray(core.by_state @ core.live > 0)


def closed_choices(core: Core) -> BoolArray:
    """Return the choices that each live state rules out, in the layout of choices."""
    barred = ~core.open_action & core.possible[:, :, None]
    closed = np.hstack([~core.open_query, barred.reshape(len(barred), -1)])
    return np.asarray(closed & live_states(core)[:, None])


class Partition:
    """The states as some conditions divide them, and the choices that are open to each rule.

    Conditions that apply to no live state are left out.

    Attributes
    ----------
    rule : ndarray of shape (states,)
    members : sparse array of shape (rules, states)
        Sums over each rule's live states.
    """

    def __init__(self, core: Core, conditions: Sequence[Condition]) -> None:
        states = len(core.states)
        live = live_states(core)
        used = np.flatnonzero(np.bincount(first_met(conditions, states)[live]))
        self.core = core
        self.conditions: list[Condition] = [*(conditions[at] for at in used[:-1]), {}]
        self.rule = first_met(self.conditions, states)
        self.members = csr(live, self.rule, np.arange(states), (len(self), states))

    def __len__(self) -> int:
        return len(self.conditions)

    def split(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return rows in the layout of choices by query, and by (signal, action)."""
        queries = len(self.core.queries)
        return rows[:, :queries], rows[:, queries:].reshape(len(rows), *self.core.shape[1:])

    @cached_property
    def possible(self) -> BoolArray:
        """Which signals can be heard under each rule."""
        return np.asarray(self.members @ self.core.possible > 0)

    @cached_property
    def open(self) -> PolicyTable:
        """One for each query and action that is open in all of a rule's states, and else zero."""
        core = self.core
        closed_query, closed_action = self.split(self.members @ closed_choices(core))
        offered = self.members @ core.open_action.reshape(len(self.rule), -1)
        anywhere = offered.reshape(closed_action.shape) > 0
        everywhere = anywhere & (closed_action == 0)
        stuck = ~everywhere.any(axis=2)
        open_query = (closed_query == 0) & (stuck @ core.queries.membership == 0)
        open_action = np.where(stuck[:, :, None], anywhere, everywhere)
        return PolicyTable(open_query.astype(float), open_action.astype(float))

    @property
    def workable(self) -> bool:
        """Whether every rule has some choice left."""
        return bool(self.open.ask.any(axis=1).all())

    @cached_property
    def balance(self) -> Sparse:
        """The rows that a change of choices must leave at zero.

        For each rule, its queries sum to one, and each signal's actions sum to its query.
        """
        queries = self.core.queries
        _, signals, actions = self.core.shape
        asks = np.append(np.ones(len(queries)), np.zeros(signals * actions))
        acts = np.hstack([-queries.membership, np.repeat(np.eye(signals), actions, axis=1)])
        block = np.vstack([asks, acts])
        rule, row, column = np.nonzero(np.broadcast_to(block, (len(self), *block.shape)))
        height, width = block.shape
        shape = (len(self) * height, len(self) * width)
        return csr(block[row, column], rule * height + row, rule * width + column, shape)

    def table(self, ask: FloatArray, act: FloatArray) -> PolicyTable:
        """Return the table by rule with these weights on its open choices, or else even ones."""

        def within(weights: FloatArray, allowed: FloatArray) -> FloatArray:
            kept = np.where(weights > _NOISE, weights, 0.0) * allowed
            return normalised(kept, normalised(allowed))

        return PolicyTable(within(ask, self.open.ask), within(act, self.open.act))

    def average(self, guide: Evaluation) -> PolicyTable:
        """Return the table by rule that does what a policy by state does there on average."""
        weights = guide.state_visits + UNVISITED_WEIGHT * guide.steps / len(self.rule)
        rows = as_rows(guide.table.ask, guide.table.act)
        totals = self.members @ (weights[:, None] * rows)
        means = ratio(totals, (self.members @ weights)[:, None])
        return self.table(*self.split(means))

    def by_state(self, table: PolicyTable) -> PolicyTable:
        """Return a table by rule as one by state."""
        ask = table.ask.take(self.rule, axis=0)
        act = table.act.take(self.rule, axis=0)
        return PolicyTable.of(self.core, ask, act)

    def evaluated(self, table: PolicyTable, like: Evaluation) -> "PlainRules | None":
        """Return the rules with these choices, or None if they have no value."""
        try:
            evaluation = Evaluation(self.core, self.by_state(table), like.visits, like=like)
            totals = np.array([evaluation.total(row.stream) for row in self.core.rows])
            excess = totals - [row.limit for row in self.core.rows]
            return PlainRules(self, table, evaluation, evaluation.reward, excess)
        except NoValueError:
            return None


@dataclass(frozen=True, eq=False)
class PlainRules:
    """A list of rules with their choices, evaluated exactly.

    Attributes
    ----------
    table : PolicyTable
        By rule. That of `evaluation` is by state.
    excess : ndarray of shape (rows,)
        Each row's total less its limit.
    """

    partition: Partition
    table: PolicyTable
    evaluation: Evaluation
    reward: float
    excess: FloatArray

    def choices_of(self, table: PolicyTable) -> FloatArray:
        """Return a table by rule as one vector of choices."""
        return as_rows(table.ask, table.joint(self.partition.core)).ravel()

    @cached_property
    def choices(self) -> FloatArray:
        return self.choices_of(self.table)

    def same_choices(self, table: PolicyTable) -> bool:
        return np.array_equal(self.choices_of(table), self.choices)

    @cached_property
    def feasible(self) -> bool:
        """Whether every constraint holds."""
        pairs = zip(self.partition.core.constraints, self.excess, strict=True)
        over = (constraint for constraint, excess in pairs if excess > 0)
        return all(self.evaluation.excess(constraint) <= REPAIR_TOLERANCE for constraint in over)

    @property
    def scale(self) -> float:
        """The size of the value, against which a gain is measured."""
        gap_scale = self.evaluation.gap_scale
        return max(gap_scale.scale, gap_scale.resolution)

    @cached_property
    def gradients(self) -> FloatArray:
        """The gradients in the choices of the reward, and then of each row's total."""
        evaluation = self.evaluation
        core = evaluation.core
        weights = gradient_weights(evaluation)

        def gradient(stream: Stream) -> FloatArray:
            by_state = as_rows(*slopes(evaluation, stream, weights))
            return np.asarray(self.partition.members @ by_state).ravel()

        return np.array([gradient(core.reward), *(gradient(row.stream) for row in core.rows)])

    @property
    def linearisation(self) -> Linearisation:
        partition = self.partition
        ceiling = as_rows(partition.open.ask, partition.open.act).ravel()
        return Linearisation(self.choices, ceiling, partition.balance, self.gradients)

    def predicted(self, table: PolicyTable) -> tuple[float, FloatArray]:
        """Return the reward and the excesses of other choices, to first order."""
        change = self.gradients @ (self.choices_of(table) - self.choices)
        return self.reward + float(change[0]), self.excess + change[1:]

    def with_table(self, table: PolicyTable) -> "PlainRules | None":
        """Return the same rules with other choices, or None if those have no value."""
        return self.partition.evaluated(table, like=self.evaluation)

    def moved(self, step: FloatArray) -> "PlainRules | None":
        """Return the rules after a change of their choices, or None if they then have no value."""
        partition = self.partition
        ask, joint = partition.split((self.choices + step).reshape(len(partition), -1))
        return self.with_table(partition.table(ask, joint))
