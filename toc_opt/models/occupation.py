"""What all formulations share: occupation variables, flow, the objective and the constraints.

Occupation (phi) is the expected discounted number of times that an action is taken at a pair.
Every formulation states these, and differs only in how it keeps choices blind to hidden values::

    maximise    sum of reward[p, a] * phi[p, a]
    flow        visits[p'] = initial[p'] + discount * sum of phi[p, a] * T(p' | p, a)     (Eq. 6)
    budget      asks - budget * steps <= 0, and likewise each other constraint            (Eq. 9)
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import components
from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.streams import Stream
from toc_opt.models.blocks import Columns, Rows
from toc_opt.models.choices import (
    Index,
    MakeColumns,
    Runs,
    over_actions,
    per_action,
    state_index,
    summing,
)
from toc_opt.models.extension import Extension
from toc_opt.models.program import Program
from toc_opt.problems.margins import Margin
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, Sparse
from toc_opt.tables.table import Labels

Role: TypeAlias = Literal["exact", "relaxation", "restriction"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Formulation:
    """A program, with the way back from its points to policies.

    Attributes
    ----------
    role : {"exact", "relaxation", "restriction"}
        A bound on an exact program or a relaxation is a bound on the problem.
    core : Core
        The reduced problem that the program states.
    table : callable
        The policy that a point stands for, or is rounded to.
    point : callable, optional
        The point of an evaluated policy.
    describe : callable, optional
        Facts about a point that are worth reporting.
    problem, budget
        What `toc_opt.formulate` was given, as stated.
    margin : Margin, optional
        For an estimated problem, how much tighter the limits of `core` and `program` are.
    extension : Extension, optional
        What a user added to the model that this was made from. It is not in `program`.
    """

    name: str
    role: Role
    core: Core
    program: Program
    occupation: "Occupation"
    table: Callable[[FloatArray], PolicyTable]
    point: Callable[[Evaluation], FloatArray] | None = None
    describe: Callable[[FloatArray], dict[str, Any]] | None = None
    problem: Problem | None = None
    budget: float = 1.0
    margin: Margin | None = None
    extension: Extension | None = None

    def __repr__(self) -> str:
        rows, columns = self.program.matrix.shape
        size = f"{columns:,} variables, {rows:,} rows"
        margin = f"; margin: {self.margin}" if self.margin else ""
        return f"<Formulation {self.name!r} ({self.role}): {size}{margin}>"

    def prices(self, multipliers: FloatArray) -> FloatArray:
        """Return the multiplier of each of the core's constraints, given those of all rows."""
        prices = np.zeros(len(self.core.constraints))
        earlier_of_kind: Counter[str] = Counter()
        for at, constraint in enumerate(self.core.constraints):
            span = self.program.row_span(constraint.kind)
            if span is not None:
                prices[at] = multipliers[span.start + earlier_of_kind[constraint.kind]]
            earlier_of_kind[constraint.kind] += 1
        return np.maximum(prices, 0.0)


def exact_unless_average(core: Core) -> Role:
    """Return the role of a program whose only flow is the occupation.

    Under the average, that flow can also lie in states that the policy's start never reaches.
    """
    return "relaxation" if core.criterion.average else "exact"


def counting_steps(core: Core, overlap: int = 1) -> MakeColumns:
    """Return the maker of variables that count steps; each step counts in at most `overlap`."""
    steps = core.step_limit.steps

    def make(name: str, index: Index, allowed: Any) -> Columns:
        upper = np.where(np.ravel(allowed), np.inf, 0.0)
        return Columns(name, index, upper=upper, each=steps, total=steps * overlap)

    return make


@dataclass(frozen=True, eq=False)
class Flow:
    """Equations ``on_visits @ visits - on_acts @ acts == inflow``, under a name and labels."""

    name: str
    index: Index
    on_visits: Sparse
    on_acts: Sparse
    inflow: FloatArray


def flows(core: Core, *, by_landing: bool = False) -> list[Flow]:
    """Return the flow equations for each pair or each landing, under the core's criterion.

    Under the average they lose the start, and the equations ``total`` take its place.
    """
    balance = _balance_by_landing(core) if by_landing else _balance_by_pair(core)
    if not core.criterion.average:
        return [balance]
    return [replace(balance, inflow=np.zeros_like(balance.inflow)), _totals(core)]


def _leaving(core: Core) -> Sparse:
    """Return the (landings, pairs) matrix that sums the visits to each landing."""
    return summing(core.landing, len(core.start))


def _arriving(core: Core) -> Sparse:
    """Return the (landings, moves) matrix of the discounted chance of each arrival."""
    return core.criterion.discount * sparse.csr_array(core.transition.T)


def _balance_by_landing(core: Core) -> Flow:
    """Eq. 6: ``visits[l] - discount * sum of T(l | p, a) * acts[p, a] = start[l]``."""
    index = state_index(core) if core.fresh else core.pair_labels()
    return Flow("flow", index, _leaving(core), _arriving(core), core.start)


def _balance_by_pair(core: Core) -> Flow:
    """Eq. 6: ``visits[p'] - discount * sum of T(p' | p, a) * acts[p, a] = initial[p']``."""
    identity = sparse.eye_array(core.pairs, format="csr")
    arriving = core.arrival.T @ _arriving(core)
    return Flow("flow", core.pair_labels(), identity, arriving, core.initial)


def _totals(core: Core) -> Flow:
    """``sum of visits = sum of start``, within each part that is cut off from the rest."""
    part = components(core.chain(core.open_move.astype(float)), "weak")
    parts = part.max() + 1
    within = summing(part, parts)
    index = {"part": Labels.of(range(parts))} if parts > 1 else {}
    no_acts = sparse.csr_array((parts, core.pairs * core.shape[2]))
    return Flow("total", index, within @ _leaving(core), no_acts, within @ core.start)


@dataclass(frozen=True, eq=False)
class Occupation:
    """Occupation (phi) as linear expressions in a program's variables.

    Attributes
    ----------
    runs : Runs
        Of pairs.
    heard : sparse array of shape (runs * actions, variables)
        The occupation of each pair, signal and action.
    acts : sparse array of shape (pairs * actions, variables)
        Its sum over signals.
    """

    runs: Runs
    heard: Sparse
    acts: Sparse

    @classmethod
    def of(cls, runs: Runs, heard: Sparse) -> "Occupation":
        assert runs.pair is not None
        over_signals = per_action(runs.core, summing(runs.pair, runs.core.pairs))
        return cls(runs, heard, over_signals @ heard)

    @property
    def core(self) -> Core:
        return self.runs.core

    @cached_property
    def visits(self) -> Sparse:
        """The occupation of each pair, of shape (pairs, variables)."""
        return over_actions(self.core, self.acts)

    def total(self, stream: Stream) -> FloatArray:
        """Return the coefficients of a stream's total: each amount times the steps that earn it."""
        runs = self.runs
        assert runs.pair is not None
        actions = self.core.shape[2]
        by_action = 0.0 if stream.by_action is None else stream.by_action
        per_move = np.broadcast_to(by_action, (self.core.pairs, actions))
        rest = Stream(by_query=stream.by_query, by_signal=stream.by_signal)
        per_choice = rest.at(
            runs.pair[:, None],
            runs.state[:, None],
            runs.query[:, None],
            runs.signal[:, None],
            np.arange(actions),
        )
        return np.asarray(per_move.ravel() @ self.acts + per_choice.ravel() @ self.heard)

    def flow_rows(self, *, by_landing: bool = False) -> list[Rows]:
        """Eq. 6: ``visits = starts + discounted arrivals``."""
        blocks = []
        for flow in flows(self.core, by_landing=by_landing):
            matrix = sparse.csr_array(flow.on_visits @ self.visits - flow.on_acts @ self.acts)
            blocks.append(Rows(flow.name, flow.index, matrix, limit=flow.inflow))
        return blocks

    def constraint_rows(self) -> list[Rows]:
        """Eq. 9 and the user's other limits, ``total of a stream <= limit``, in blocks by kind."""
        kinds = sorted({constraint.kind for constraint in self.core.constraints})
        return [self._rows_of_kind(kind) for kind in kinds]

    def _rows_of_kind(self, kind: str) -> Rows:
        labels = []
        totals = []
        limits = []
        for constraint, row in zip(self.core.constraints, self.core.rows, strict=True):
            if constraint.kind == kind:
                labels.append(constraint.label)
                totals.append(sparse.csr_array(self.total(row.stream)[None, :]))
                limits.append(row.limit)
        names = Labels.of(labels)
        index = {"name": names} if any(names.names) else {}
        matrix = sparse.vstack(totals, format="csr")
        return Rows(kind, index, matrix, limit=np.array(limits), equal=False)

    def program(self, columns: Sequence[Columns], rows: Sequence[Rows]) -> Program:
        """Return the program with these rows, the core's constraints and its objective."""
        return Program(self.total(self.core.reward), columns, [*rows, *self.constraint_rows()])

    def formulation(
        self,
        name: str,
        role: Role,
        columns: Sequence[Columns],
        rows: Sequence[Rows],
        **fields: Any,
    ) -> Formulation:
        """Return the formulation of `program`, with any further `fields` of `Formulation`.

        By default its policy follows the occupation.
        """
        defaults: dict[str, Any] = {"program": self.program(columns, rows), "table": self.table}
        fields = defaults | fields
        return Formulation(name=name, role=role, core=self.core, occupation=self, **fields)

    def by_cell(self, point: FloatArray) -> FloatArray:
        """Return a point's occupation by state, signal and action."""
        core = self.core
        by_run = (self.heard @ np.maximum(point, 0)).reshape(len(self.runs), -1)
        over_pairs = summing(self.runs.cell, core.possible.size)
        return np.asarray(over_pairs @ by_run).reshape(core.shape)

    def table(self, point: FloatArray) -> PolicyTable:
        """Return the policy that divides each state's occupation as the point does."""
        return PolicyTable.following(self.core, self.by_cell(point))
