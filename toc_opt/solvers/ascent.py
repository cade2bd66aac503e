"""One local ascent in policy space, by sequential linear programming.

Value and constraints are smooth in the policy, and two linear solves give each exact gradient.
Each step solves the linearised problem within a box around the policy. The box shrinks along
directions that oscillate, which lets the ascent settle on randomised optima too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, ratio
from toc_opt.models.product_forms import choice_columns, choice_rows
from toc_opt.models.program import Program, selectors
from toc_opt.policies.constraints import Constraint
from toc_opt.policies.evaluation import Evaluation, NeverEndsError, Process, acting_of, policy_of
from toc_opt.policies.gains import by_choice
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem, derived
from toc_opt.problems.structure import typical_belief
from toc_opt.solvers.adapters import highs
from toc_opt.watch import Watch

_MOST_STEPS = 150
_ELASTIC = 1e4
_MARGIN = 1e-11


@derived
def _polytope(problem: Problem) -> tuple[Program, FloatArray]:
    """Return the set of policies as a program, and a belief for states that go unvisited."""
    cells = np.flatnonzero(problem.heard)
    columns = choice_columns(problem, cells)
    rows = choice_rows(problem, cells, selectors(columns))
    return Program(np.zeros(sum(map(len, columns))), columns, rows), typical_belief(problem)


@dataclass(frozen=True, eq=False)
class _Point:
    choices: FloatArray
    found: Evaluation
    over: FloatArray


class Ascent:
    """Climbs from any policy to a local optimum within the constraints."""

    def __init__(self, problem: Problem, constraints: list[Constraint], watch: Watch) -> None:
        self.problem, self.constraints, self.watch = problem, constraints, watch
        self.polytope, self.belief = _polytope(problem)
        self.prices = np.zeros(len(constraints))
        self._highs: Any = None

    def climb(self, start: Policy, radius: float = 1.0, tolerance: float = 1e-9) -> Policy | None:
        """Return the policy reached, or None if the start never ends its episodes."""
        advised = (start.ask[:, None, None] * start.advised)[self.problem.heard]
        alone = (1 - start.ask)[:, None] * start.alone
        here = self._visit(np.concatenate([alone.ravel(), start.ask, advised.ravel()]), None)
        if here is None:
            return None
        box, last = np.full(len(here.choices), radius), np.zeros(len(here.choices))
        slopes, penalty = self._slopes(here), np.zeros(len(self.constraints))
        for _ in range(_MOST_STEPS):
            if self.watch.over or (step := self._step(here, slopes, box)) is None:
                break
            penalty = np.maximum(1.5 * self.prices, (penalty + 1.5 * self.prices) / 2)
            change = slopes @ step
            debt = np.maximum(here.over, 0)
            hoped = change[0] + penalty @ (debt - np.maximum(here.over + change[1:], 0))
            settled = hoped <= tolerance * max(abs(here.found.reward), 1e3 * here.found.resolution)
            if settled and not debt.any():
                break
            there = self._visit(here.choices + step, here)
            if there is not None:
                relief = debt - np.maximum(there.over, 0)
                gained = there.found.reward - here.found.reward + penalty @ relief
                if gained > 0.05 * hoped > 0 or (settled and relief.sum() > 0):
                    box = np.where(step * last < 0, box / 2, np.minimum(box * 1.5, 1.0))
                    here, last, slopes = there, step, self._slopes(there)
                    continue
            box = np.minimum(box, np.abs(step).max()) / 3
            if box.max() < 1e-13:
                break
        return policy_of(self.problem, *self._weights(here.choices))

    def _weights(self, choices: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        problem = self.problem
        alone, ask, heard = np.split(
            choices, np.cumsum([problem.allowed.size, len(problem.states)])
        )
        advised = np.zeros(problem.shape)
        advised[problem.heard] = heard.reshape(-1, len(problem.actions))
        return ask, alone.reshape(problem.allowed.shape), advised

    def _visit(self, choices: FloatArray, near: _Point | None) -> _Point | None:
        choices = np.clip(choices, 0, self.polytope.upper)
        ask, alone, advised = self._weights(choices)
        acting = acting_of(
            self.problem, ask, ratio(alone, 1 - ask[:, None]), ratio(advised, ask[:, None, None])
        )
        acting /= acting.sum(axis=1, keepdims=True)
        process = Process(self.problem, acting, near.found.process if near else None)
        try:
            found = Evaluation(process, process.visits(), ask)
        except (NeverEndsError, np.linalg.LinAlgError):
            return None
        over = [found.total(c.per_step, c.per_ask) - c.limit for c in self.constraints]
        return _Point(choices, found, np.array(over))

    def _slopes(self, here: _Point) -> FloatArray:
        """Return the gradients of the reward and of each constraint, one to a row."""
        problem, found = self.problem, here.found
        # A trace of weight on unvisited states lets them prepare for being visited.
        unvisited = (found.state_visits == 0)[problem.pair_state]
        visits = found.visits + unvisited * self.belief * (1e-7 * found.steps / len(problem.states))
        amounts = [(problem.reward, -problem.ask_cost)]
        amounts += [
            (
                np.zeros((1, 1)) if c.per_step is None else c.per_step,
                np.zeros(len(found.ask)) if c.per_ask is None else c.per_ask,
            )
            for c in self.constraints
        ]
        slopes = []
        for per_step, per_ask in amounts:
            values = found.process.action_values(
                per_step, (per_ask * found.ask)[problem.pair_state]
            )
            values -= (values * found.process.acting).sum(axis=1, keepdims=True)
            alone, advised = by_choice(problem, visits[:, None] * values)
            asks = (problem.by_state @ visits) * per_ask
            slopes.append(np.concatenate([alone.ravel(), asks, advised[problem.heard].ravel()]))
        return np.array(slopes)

    def _step(self, here: _Point, slopes: FloatArray, box: FloatArray) -> FloatArray | None:
        """Return the best step in the box; where none is feasible, the one that comes nearest."""
        count, rules = len(self.constraints), self.polytope.matrix
        units = np.abs(slopes * (self.polytope.upper > 0)).max(axis=1)
        units[units == 0] = 1
        scaled = slopes / units[:, None]
        # Steps are measured in units of the box, so that solver tolerances shrink with it.
        size = box.max()
        limits = sparse.csr_array(np.hstack([scaled[1:], -np.eye(count)]))
        matrix = sparse.csr_array(
            (
                np.append(rules.data, limits.data),
                np.append(rules.indices, limits.indices),
                np.append(rules.indptr, rules.nnz + limits.indptr[1:]),
            ),
            shape=(rules.shape[0] + count, limits.shape[1]),
        )
        zeros = np.zeros(rules.shape[0])
        basis = self._highs and self._highs.getBasis()
        self._highs = solver = highs.loaded(
            np.append(scaled[0], np.full(count, -_ELASTIC)),
            np.append(np.maximum(-box, -here.choices) / size, np.zeros(count)),
            np.append(
                np.minimum(box, self.polytope.upper - here.choices) / size, np.full(count, np.inf)
            ),
            matrix,
            np.append(zeros, np.full(count, -np.inf)),
            np.append(zeros, (-here.over / units[1:] - _MARGIN * (here.over != 0)) / size),
            highs=self._highs,
        )
        solver.setOptionValue("presolve", "off")
        if basis and basis.valid:
            solver.setBasis(basis)
        if highs.run(solver, self.watch.remaining) != "converged":
            return None
        solution = solver.getSolution()
        self.prices = np.maximum(solution.row_dual[len(zeros) :], 0) * units[0] / units[1:]
        return np.asarray(size * np.array(solution.col_value[: len(box)]))
