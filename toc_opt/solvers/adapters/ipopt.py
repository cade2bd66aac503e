"""Ipopt through cyipopt: a local solver, given exact sparse derivatives and one start."""

from contextlib import suppress
from typing import Any

import cyipopt
import numpy as np

from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import InputError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray, entry_rows

STOPS: dict[int, Stop] = {
    0: "local_optimum",
    1: "local_optimum",
    2: "local_infeasible",
    -1: "limit",
    -4: "time_limit",
    -5: "time_limit",
}
_DEFAULTS = {
    "print_level": 0,
    "sb": "yes",
    "tol": 1e-9,
    "max_iter": 500,
    "mu_strategy": "adaptive",
    "bound_relax_factor": 1e-10,
}


class Derivatives:
    """The callbacks of cyipopt, which minimises. Rows are quadratic, so all are closed forms."""

    def __init__(self, program: Program, deadline: Deadline) -> None:
        self.program, self.deadline, self.terms = program, deadline, program.products
        matrix, terms, width = program.matrix, self.terms, len(program.objective)
        rows = np.concatenate([entry_rows(matrix), terms.row, terms.row]).astype(np.int64)
        cells, self._cell = np.unique(
            rows * width + np.concatenate([matrix.indices, terms.left, terms.right]),
            return_inverse=True,
        )
        self._jacobian = np.divmod(cells, width)
        pairs, self._pair = np.unique(terms.right * width + terms.left, return_inverse=True)
        self._hessian = np.divmod(pairs, width)
        self._curvature = terms.coefficient * np.where(terms.left == terms.right, 2, 1)

    def objective(self, x: FloatArray) -> float:
        return float(-self.program.objective @ x)

    def gradient(self, x: FloatArray) -> FloatArray:
        return -self.program.objective

    def constraints(self, x: FloatArray) -> FloatArray:
        return self.program.activity(x)

    def jacobianstructure(self) -> Any:
        return self._jacobian

    def jacobian(self, x: FloatArray) -> Any:
        terms = self.terms
        parts = [
            self.program.matrix.data,
            terms.coefficient * x[terms.right],
            terms.coefficient * x[terms.left],
        ]
        return np.bincount(self._cell, np.concatenate(parts))

    def hessianstructure(self) -> Any:
        return self._hessian

    def hessian(self, x: FloatArray, multipliers: FloatArray, factor: float) -> Any:
        return np.bincount(self._pair, self._curvature * multipliers[self.terms.row]).astype(float)

    def intermediate(self, *_: Any) -> bool:
        """Stop on time or Ctrl-C; this works on Ipopt versions without a wall-clock option."""
        return not self.deadline.passed


def _set_option(solver: Any, name: str, value: Any) -> None:
    """Set an option. Ipopt takes no whole number where it wants a real one."""
    spellings = [float(value) if isinstance(value, float) else value]
    if type(value) is int:
        # A wrong first try is harmless, but Ipopt prints a complaint.
        spellings.insert(0 if name.endswith(("_time", "tol")) else 1, float(value))
    for spelling in spellings:
        with suppress(TypeError, OverflowError):
            solver.add_option(name, spelling)
            return
    raise InputError(f"Ipopt rejects the option {name} = {value!r}")


def solve(program: Program, settings: Settings) -> Result:
    """Return the local optimum reached from the start, or from a small interior point."""
    width = len(program.objective)
    # Ipopt counts every equation against the degrees of freedom, even one that says nothing.
    free = (program.upper > 0).astype(float)
    terms = program.products
    active = (
        abs(program.matrix) @ free
        + np.bincount(terms.row, free[terms.left] * free[terms.right], len(program.limit))
        > 0
    )
    idle = ~active & (program.limit == 0)
    solver = cyipopt.Problem(
        width,
        len(program.limit),
        Derivatives(program, settings.deadline),
        np.zeros(width),
        np.minimum(program.upper, 1e20),
        np.where(program.equal & ~idle, program.limit, -1e20),
        np.where(idle, 1.0, program.limit),
    )
    for name, value in {**_DEFAULTS, **settings.options}.items():
        _set_option(solver, name, value)
    point, info = solver.solve(
        np.minimum(program.upper, 0.1) if settings.start is None else settings.start
    )
    stop = settings.deadline.stop(STOPS.get(info["status"], "failed"))
    return Result(
        stop,
        info["status_msg"].decode(),
        point if np.isfinite(point).all() else None,
        duals=info["mult_g"],
    )
