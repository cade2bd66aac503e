"""What all formulations share: occupation variables, flow, objective and constraints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import components
from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.streams import Stream
from toc_opt.models.choices import Index, MakeColumns, Runs, over_actions, per_action, summing
from toc_opt.models.program import Columns, Program, Rows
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
        What `toc_opt.formulate` was given.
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

    def __repr__(self) -> str:
        rows, columns = self.program.matrix.shape
        return f"<Formulation {self.name!r} ({self.role}): {columns:,} variables, {rows:,} rows>"

    def prices(self, multipliers: FloatArray) -> FloatArray:
        """Return the multiplier of each of the core's constraints, given those of all rows."""
        prices, seen = [], {constraint.kind: 0 for constraint in self.core.constraints}
        for constraint in self.core.constraints:
            span = self.program.row_span(constraint.kind)
            prices.append(0.0 if span is None else multipliers[span][seen[constraint.kind]])
            seen[constraint.kind] += 1
        return np.maximum(prices, 0.0)


def counting_steps(core: Core, overlap: int = 1) -> MakeColumns:
    """Return the maker of variables that count steps; each step counts in at most `overlap`."""
    steps = core.step_limit.steps

    def make(name: str, index: Index, allowed: Any) -> Columns:
        return Columns(
            name, index, np.where(np.ravel(allowed), np.inf, 0.0), steps, steps * overlap
        )

    return make


def exact_unless_average(core: Core) -> Role:
    """Under the average, a policy's flow can also lie in states that its start never reaches."""
    return "relaxation" if core.criterion.average else "exact"


@dataclass(frozen=True, eq=False)
class Flow:
    """Eq. 6 as ``on_visits @ visits - on_acts @ acts == inflow``, under a name and labels."""

    name: str
    index: Index
    on_visits: Sparse
    on_acts: Sparse
    inflow: FloatArray


def flows(core: Core, by_landing: bool = False) -> list[Flow]:
    """Return the flow equations for each pair or each landing, under the core's criterion.

    Under the average they lose the start, and each part of the process that is cut off from the
    rest keeps the share that starts in it.
    """
    leaving = summing(core.landing, len(core.start))
    arriving = core.criterion.discount * sparse.csr_array(core.transition.T)
    if by_landing:
        flow = Flow(
            "flow",
            {"state": core.states} if core.fresh else core.pair_labels(),
            leaving,
            arriving,
            core.start,
        )
    else:
        identity = sparse.eye_array(core.pairs, format="csr")
        flow = Flow("flow", core.pair_labels(), identity, core.arrival.T @ arriving, core.initial)
    if not core.criterion.average:
        return [flow]
    part = components(core.chain(core.open_move.astype(float)), "weak")
    within = summing(part, part.max() + 1)
    parts = {"part": Labels.of(range(within.shape[0]))} if part.any() else {}
    nothing = sparse.csr_array((within.shape[0], arriving.shape[1]))
    return [
        Flow("flow", flow.index, flow.on_visits, flow.on_acts, 0 * flow.inflow),
        Flow("total", parts, within @ leaving, nothing, within @ core.start),
    ]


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
        return cls(runs, heard, per_action(runs.core, summing(runs.pair, runs.core.pairs)) @ heard)

    @property
    def core(self) -> Core:
        return self.runs.core

    @cached_property
    def visits(self) -> Sparse:
        return over_actions(self.core, self.acts)

    def total(self, stream: Stream) -> FloatArray:
        """Return the coefficients of a stream's total."""
        runs, actions = self.runs, np.arange(self.core.shape[2])
        assert runs.pair is not None
        places = (x[:, None] for x in (runs.pair, runs.state, runs.query, runs.signal))
        pair, state, query, signal = places
        rest = Stream(None, stream.by_query, stream.by_signal).at(
            pair, state, query, signal, actions
        )
        by_action = 0.0 if stream.by_action is None else stream.by_action
        moves = np.broadcast_to(by_action, (self.core.pairs, len(actions)))
        return np.asarray(moves.ravel() @ self.acts + rest.ravel() @ self.heard)

    def flow_rows(self, by_landing: bool = False) -> list[Rows]:
        """Eq. 6: visits are the starts plus the discounted arrivals."""
        return [
            Rows(
                f.name,
                f.index,
                sparse.csr_array(f.on_visits @ self.visits - f.on_acts @ self.acts),
                f.inflow,
            )
            for f in flows(self.core, by_landing)
        ]

    def constraint_rows(self) -> list[Rows]:
        """Eq. 9 and the user's other limits, a block for each kind."""
        core, blocks = self.core, []
        for kind in sorted({constraint.kind for constraint in core.constraints}):
            same = [at for at, constraint in enumerate(core.constraints) if constraint.kind == kind]
            names = Labels.of(core.constraints[at].label for at in same)
            matrix = sparse.vstack(
                [sparse.csr_array(self.total(core.rows[at].stream)[None, :]) for at in same],
                format="csr",
            )
            limits = np.array([core.rows[at].limit for at in same])
            blocks.append(
                Rows(kind, {"name": names} if any(names.names) else {}, matrix, limits, False)
            )
        return blocks

    def program(self, columns: Sequence[Columns], rows: Sequence[Rows]) -> Program:
        """Return the program with these rows, the core's constraints and its objective."""
        return Program(self.total(self.core.reward), columns, [*rows, *self.constraint_rows()])

    def formulation(
        self, name: str, role: Role, columns: Sequence[Columns], rows: Sequence[Rows], **rest: Any
    ) -> Formulation:
        """Return the formulation of `program`, whose policy by default follows the occupation."""
        parts: dict[str, Any] = {"program": self.program(columns, rows), "table": self.table} | rest
        return Formulation(name=name, role=role, core=self.core, occupation=self, **parts)

    def by_cell(self, point: FloatArray) -> FloatArray:
        """Return a point's occupation by state, signal and action."""
        core = self.core
        heard = (self.heard @ np.maximum(point, 0)).reshape(len(self.runs), -1)
        return np.asarray(summing(self.runs.cell, core.possible.size) @ heard).reshape(core.shape)

    def table(self, point: FloatArray) -> PolicyTable:
        """Return the policy that divides each state's occupation as the point does."""
        return PolicyTable.following(self.core, self.by_cell(point))
