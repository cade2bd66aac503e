"""What all formulations share: occupation variables, flow, objective and constraints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, Sparse, csr, ratio
from toc_opt.models.program import Columns, Program, Rows
from toc_opt.policies.constraints import Constraint, constraints_of
from toc_opt.policies.evaluation import Evaluation, policy_of
from toc_opt.policies.full_information import step_limit
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.tables.table import Labels

Index = dict[str, Labels]


@dataclass(frozen=True, eq=False, repr=False)
class Formulation:
    """A program, with the way back from its points to policies.

    Attributes
    ----------
    role : {"exact", "relaxation", "restriction"}
        A bound on an exact program or a relaxation is a bound on the problem.
    problem : Problem
        The reduced problem that the program states.
    policy : callable
        The policy that a point stands for, or is rounded to.
    point : callable, optional
        The point of a policy, given its evaluation.
    describe : callable, optional
        Facts about a point that are worth reporting.
    """

    name: str
    role: Literal["exact", "relaxation", "restriction"]
    problem: Problem
    budget: float
    program: Program
    policy: Callable[[FloatArray], Policy]
    point: Callable[[Policy, Evaluation], FloatArray] | None = None
    describe: Callable[[FloatArray], dict[str, Any]] | None = None

    def __repr__(self) -> str:
        rows, columns = self.program.matrix.shape
        return f"<Formulation {self.name!r} ({self.role}): {columns:,} variables, {rows:,} rows>"


def state_index(problem: Problem, state: IntArray | None = None) -> Index:
    return {
        "state": Labels(np.arange(len(problem.states)) if state is None else state, problem.states)
    }


def cell_index(problem: Problem, cell: IntArray) -> Index:
    """Return the labels of (state, advice) cells, numbered in C order."""
    state, advice = np.divmod(cell, len(problem.advice))
    return state_index(problem, state) | {"advice": Labels(advice, problem.advice)}


def with_actions(problem: Problem, index: Index) -> Index:
    """Return the index with each member repeated for each action."""
    count, actions = len(next(iter(index.values()))), len(problem.actions)
    member, action = np.divmod(np.arange(count * actions, dtype=np.int32), actions)
    repeated = {name: axis[member] for name, axis in index.items()}
    return repeated | {"action": Labels(action, problem.actions)}


def per_action(problem: Problem, matrix: Sparse) -> Sparse:
    """Return the matrix applied to each action separately."""
    return sparse.csr_array(
        sparse.kron(matrix, sparse.eye_array(len(problem.actions)), format="csr")
    )


def over_actions(problem: Problem, rows: Sparse) -> Sparse:
    """Return the sums of each run of rows that differ only in action."""
    count, actions = rows.shape[0], len(problem.actions)
    return csr(1.0, np.arange(count) // actions, np.arange(count), (count // actions, count)) @ rows


def occupation_columns(
    problem: Problem, name: str, index: Index, allowed: np.ndarray | bool = True, overlap: int = 1
) -> Columns:
    """Return variables that count discounted steps; each step counts in at most `overlap`."""
    steps = step_limit(problem)[0]
    upper = np.where(np.ravel(allowed), np.inf, 0.0)
    return Columns(name, index, upper, steps, steps * overlap)


def open_alone(problem: Problem) -> np.ndarray:
    """Return the (states, actions) choices that may be made without an ask."""
    return problem.allowed & ~problem.must_ask[:, None]


def open_advised(problem: Problem) -> np.ndarray:
    """Return the (states * advice, actions) choices that may be made after an ask."""
    allowed = problem.allowed_advised & problem.may_ask[:, None, None]
    return np.asarray(allowed.reshape(-1, len(problem.actions)))


@dataclass(frozen=True, eq=False)
class Occupation:
    """Occupation (phi) as linear expressions in a program's variables.

    Attributes
    ----------
    acts : sparse array of shape (pairs * actions, variables)
    asks : sparse array of shape (states, variables)
    alone : sparse array of shape (states * actions, variables)
    advised : sparse array of shape (states * advice * actions, variables)
    """

    problem: Problem
    acts: Sparse
    asks: Sparse
    alone: Sparse
    advised: Sparse

    @cached_property
    def visits(self) -> Sparse:
        return over_actions(self.problem, self.acts)

    def total(self, per_step: FloatArray | None, per_ask: FloatArray | None) -> FloatArray:
        """Return the coefficients of a total, as in `Evaluation.total`."""
        total = np.zeros(self.acts.shape[1])
        if per_step is not None:
            total += np.broadcast_to(per_step, self.problem.reward.shape).ravel() @ self.acts
        return total if per_ask is None else total + per_ask @ self.asks

    def state_flow(self) -> Rows:
        """Eq. 6 summed over each state's hidden values, for fresh problems."""
        problem = self.problem
        matrix = (
            problem.by_state @ self.visits - problem.discount * (self.acts.T @ problem.transition).T
        )
        return Rows(
            "flow",
            state_index(problem),
            sparse.csr_array(matrix),
            problem.by_state @ problem.initial,
        )

    def pair_flow(self) -> Rows:
        """Eq. 6: visits to a pair are the starts there plus the discounted arrivals."""
        problem = self.problem
        arrivals = (self.acts.T @ problem.transition @ problem.arrival).T
        matrix = sparse.csr_array(self.visits - problem.discount * arrivals)
        return Rows("flow", problem.pair_labels(), matrix, problem.initial)

    def constraint_rows(self, constraints: Sequence[Constraint]) -> list[Rows]:
        """Eq. 9 and the user's other limits, a block for each kind."""
        blocks = []
        for kind, members in groupby(sorted(constraints, key=lambda c: c.kind), lambda c: c.kind):
            same = list(members)
            named = kind not in ("budget", "max_asks")
            index = {"name": Labels.of(c.label for c in same)} if named else {}
            rows = [sparse.csr_array(self.total(c.per_step, c.per_ask)[None, :]) for c in same]
            limits = np.array([c.limit for c in same])
            blocks.append(Rows(kind, index, sparse.vstack(rows, format="csr"), limits, False))
        return blocks

    def program(self, budget: float, columns: Sequence[Columns], rows: Sequence[Rows]) -> Program:
        """Return the program with these rows, the problem's constraints and its objective."""
        problem = self.problem
        limits = self.constraint_rows(constraints_of(problem, budget))
        return Program(self.total(problem.reward, -problem.ask_cost), columns, [*rows, *limits])

    def policy(self, point: FloatArray) -> Policy:
        """Return the policy that divides each state's occupation as the point does."""
        problem, point = self.problem, np.maximum(point, 0)
        alone, asks = (self.alone @ point).reshape(problem.allowed.shape), self.asks @ point
        ask = ratio(asks, asks + alone.sum(axis=1))
        return policy_of(problem, ask, alone, (self.advised @ point).reshape(problem.shape))


def pair_cells(problem: Problem) -> Sparse:
    """Return the (states * advice, pairs) matrix that places pairs which the advice reveals."""
    return sparse.csr_array(problem.hearing.T)
