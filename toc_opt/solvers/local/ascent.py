"""One local ascent in policy space, by sequential linear programming.

Value and constraints are smooth in the policy, and two linear solves give each exact gradient.
Each step solves the linearised problem within a box around the policy. The box shrinks along
directions that oscillate, which lets the ascent settle on randomised optima too.
Large problems take the steps of `improvement` instead, unless those find nothing feasible.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import slopes
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.adapters import highs
from toc_opt.solvers.interface import Keep
from toc_opt.solvers.local import improvement
from toc_opt.support.arrays import FloatArray, csr, typical

_MOST_STEPS = 150
_MOST_LP_COLUMNS = 5_000
_FINEST_ROUGH_STEP = 1e-6
_ELASTIC = 1e4
_MARGIN = 1e-11


@dataclass(frozen=True, eq=False)
class _Point:
    choices: FloatArray
    evaluation: Evaluation
    excess: FloatArray


class Ascent:
    """Climbs from any policy to a local optimum within the constraints.

    Its variables are the probabilities of each open ask, and of each open action jointly with the
    query before it.
    """

    def __init__(self, core: Core, deadline: Deadline, keep: Keep | None = None) -> None:
        self.core = core
        self.deadline = deadline
        self.keep = keep
        self.prices = np.zeros(len(core.rows))
        (states, signals, actions), queries = core.shape, len(core.queries)
        self._asks = np.flatnonzero(core.open_query & (np.arange(queries) != NOBODY))
        self._acts = np.flatnonzero(core.open_choice & core.possible[:, :, None])
        # Silence's row makes each state's choices sum to one; advice's makes them sum to its ask.
        (state, query), cell = np.divmod(self._asks, queries), self._acts // actions
        ask, signal = np.nonzero((core.queries.of_signal == query[:, None]) & core.possible[state])
        own = np.arange(len(state))
        rules = csr(
            np.repeat([1.0, -1.0, 1.0], [len(own), len(ask), len(cell)]),
            np.concatenate([state * signals + NOBODY, state[ask] * signals + signal, cell]),
            np.concatenate([own, ask, len(own) + np.arange(len(cell))]),
            (states * signals, len(own) + len(cell)),
        )
        self._rules = rules[np.flatnonzero(np.diff(rules.indptr))]
        self._highs: Any = None

    def climb(
        self, start: PolicyTable, radius: float = 1.0, tolerance: float = 1e-9
    ) -> PolicyTable | None:
        """Return the policy reached, or None if the start has no value."""
        core = self.core
        if self._rules.shape[1] > _MOST_LP_COLUMNS:
            damped = improvement.Improvement(core, self.deadline, self.keep)
            start = damped.climb(start, radius, max(tolerance, _FINEST_ROUGH_STEP))
            self.prices = damped.prices
            if damped.feasible:
                return start
        if (here := self._visit(self._vector(start.ask, start.joint(self.core)), None)) is None:
            return None
        box, last = np.full(len(here.choices), radius), np.zeros(len(here.choices))
        gradients, penalty = self._gradients(here), np.zeros(len(self.prices))
        for _ in range(_MOST_STEPS):
            if self.deadline.passed or (step := self._step(here, gradients, box)) is None:
                break
            penalty = np.maximum(1.5 * self.prices, (penalty + 1.5 * self.prices) / 2)
            change, debt, gap_scale = (
                gradients @ step,
                np.maximum(here.excess, 0),
                here.evaluation.gap_scale,
            )
            hoped = change[0] + penalty @ (debt - np.maximum(here.excess + change[1:], 0))
            settled = hoped <= tolerance * max(gap_scale.scale, 1e3 * gap_scale.resolution)
            if settled and not debt.any():
                break
            if (there := self._visit(here.choices + step, here)) is not None:
                relief = debt - np.maximum(there.excess, 0)
                gained = there.evaluation.reward - here.evaluation.reward + penalty @ relief
                if gained > 0.05 * hoped > 0 or (settled and relief.sum() > 0):
                    box = np.where(step * last < 0, box / 2, np.minimum(box * 1.5, 1.0))
                    here, last, gradients = there, step, self._gradients(there)
                    continue
            box = np.minimum(box, np.abs(step).max()) / 3
            if box.max() < 1e-13:
                break
        return here.evaluation.table

    def _vector(self, by_query: FloatArray, by_cell: FloatArray) -> FloatArray:
        return np.append(by_query.ravel()[self._asks], by_cell.ravel()[self._acts])

    def _visit(self, choices: FloatArray, near: _Point | None) -> _Point | None:
        core, choices = self.core, np.clip(choices, 0, 1)
        ask, act = np.zeros(core.open_query.shape), np.zeros(core.shape)
        ask.ravel()[self._asks], act.ravel()[self._acts] = np.split(choices, [len(self._asks)])
        ask[:, NOBODY] = act[:, NOBODY].sum(axis=1)
        try:
            evaluation = Evaluation(
                core, PolicyTable.of(core, ask, act), like=near.evaluation if near else None
            )
            excess = [evaluation.total(row.stream) - row.limit for row in core.rows]
        except NoValueError:
            return None
        return _Point(choices, evaluation, np.array(excess))

    def _gradients(self, here: _Point) -> FloatArray:
        """Return the gradients of the reward and of each row's total, one to a row."""
        core, evaluation = self.core, here.evaluation
        # A trace of weight on unvisited states lets them prepare for being visited.
        unvisited = (evaluation.state_visits == 0)[core.pair_state]
        visits = evaluation.visits + unvisited * core.usual_belief * (
            1e-7 * evaluation.steps / len(core.states)
        )
        gradients = []
        for stream in (core.reward, *(row.stream for row in core.rows)):
            by_query, by_cell = slopes(evaluation, stream, visits)
            gradients.append(self._vector(by_query - by_query[:, [NOBODY]], by_cell))
        return np.array(gradients)

    def _step(self, here: _Point, gradients: FloatArray, box: FloatArray) -> FloatArray | None:
        """Return the best step in the box; where none is feasible, the one that comes nearest."""
        count, rules = len(self.prices), self._rules
        # A huge penalty on a choice that is not made must not set the unit.
        units = np.abs(gradients).max(axis=1)
        units[0] = np.abs(gradients[0]).max(
            where=(here.choices > 0) | (gradients[0] > 0), initial=0
        )
        units[0] = units[0] or typical(gradients[0])
        units[units < 1e-200] = 1
        scaled = np.maximum(gradients / units[:, None], -1e6)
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
            np.append(np.minimum(box, 1 - here.choices) / size, np.full(count, np.inf)),
            matrix,
            np.append(zeros, np.full(count, -np.inf)),
            np.append(zeros, (-here.excess / units[1:] - _MARGIN * (here.excess != 0)) / size),
            highs=self._highs,
        )
        solver.setOptionValue("presolve", "off")
        if basis and basis.valid:
            solver.setBasis(basis)
        if highs.run(solver, self.deadline.remaining) != "converged":
            return None
        solution = solver.getSolution()
        self.prices = np.maximum(solution.row_dual[len(zeros) :], 0) * units[0] / units[1:]
        return np.asarray(size * np.array(solution.col_value[: len(box)]))
