"""Ipopt through cyipopt: a local solver, given exact sparse derivatives and one start."""

from contextlib import suppress
from typing import Any

import cyipopt
import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.models.program import Program
from toc_opt.models.quadratic_cones import with_cones_as_products
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.adapters.statuses import IPOPT_STATUSES, UNLISTED
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import BoolArray, FloatArray, entry_rows

_NO_BOUND = 1e20
"""Ipopt takes a bound of this size for none."""

_DEFAULT_START = 0.1
"""The value of each variable where no start is given: a little inside its lower bound."""

_DEFAULTS = {
    "print_level": 0,
    "sb": "yes",  # no banner
    "tol": 1e-9,
    "max_iter": 500,
    "mu_strategy": "adaptive",
    "bound_relax_factor": 1e-10,
}


def solve(program: Program, settings: Settings) -> Result:
    """Return the local optimum reached from the start, or from a small interior point."""
    rows = len(program.limit)
    program = with_cones_as_products(program)
    width = len(program.objective)
    # Ipopt counts every equation against the degrees of freedom, so ``0 = 0`` becomes ``0 <= 1``.
    vacuous = _vacuous_rows(program)
    lower = np.maximum(program.lower, -_NO_BOUND)
    upper = np.minimum(program.upper, _NO_BOUND)
    row_lower = np.where(program.equal & ~vacuous, program.limit, -_NO_BOUND)
    row_upper = np.where(vacuous, 1.0, program.limit)
    callbacks = Derivatives(program, settings.deadline)
    solver = cyipopt.Problem(
        width, len(program.limit), callbacks, lower, upper, row_lower, row_upper
    )
    for name, value in {**_DEFAULTS, **settings.options}.items():
        _set_option(solver, name, value)

    start = settings.start
    if start is None:
        start = np.clip(_DEFAULT_START, program.lower, program.upper)
    point, outcome = solver.solve(start)
    status = IPOPT_STATUSES.get(outcome["status"], UNLISTED)
    return Result(
        settings.deadline.stop(status.stop),
        outcome["status_msg"].decode(),
        point if np.isfinite(point).all() else None,
        duals=outcome["mult_g"][:rows],
    )


def _vacuous_rows(program: Program) -> BoolArray:
    """Return the rows whose limit is zero, and whose every term has a variable fixed at zero."""
    free = ((program.lower != 0) | (program.upper != 0)).astype(float)
    terms = program.products
    free_linear = abs(program.matrix) @ free
    both_free = free[terms.left] * free[terms.right]
    free_products = np.bincount(terms.row, both_free, minlength=len(program.limit))
    can_vary = free_linear + free_products > 0
    return np.asarray(~can_vary & (program.limit == 0))


def _set_option(solver: Any, name: str, value: Any) -> None:
    for spelling in _spellings(name, value):
        with suppress(TypeError, OverflowError):
            solver.add_option(name, spelling)
            return
    raise InputError(f"Ipopt rejects the option {name} = {value!r}")


def _spellings(name: str, value: Any) -> list[Any]:
    """Return the forms of a value to try. Ipopt takes no whole number where it wants a real one."""
    if isinstance(value, float):  # this may be NumPy's
        return [float(value)]
    if type(value) is not int:
        return [value]
    # A wrong first try is harmless, but Ipopt prints a complaint.
    likely_real = name.endswith(("_time", "tol"))
    return [float(value), value] if likely_real else [value, float(value)]


class Derivatives:
    """The callbacks of cyipopt, which minimises. Their names are its own.

    Each row is ``A x + sum of c * x[i] * x[j]``. So a product adds ``c * x[j]`` to column i of the
    Jacobian and ``c * x[i]`` to column j. It adds c times the row's multiplier to entry (j, i) of
    the Hessian's lower triangle, or twice that if it is a square.
    """

    def __init__(self, program: Program, deadline: Deadline) -> None:
        self.program = program
        self.deadline = deadline
        matrix = program.matrix
        terms = program.products
        width = len(program.objective)

        # These are in the order of the parts in `jacobian`. Parts that share an entry are added.
        rows = np.concatenate([entry_rows(matrix), terms.row, terms.row]).astype(np.int64)
        columns = np.concatenate([matrix.indices, terms.left, terms.right])
        entries, self._jacobian_entry = np.unique(rows * width + columns, return_inverse=True)
        self._jacobian_structure = np.divmod(entries, width)

        places = terms.right * width + terms.left
        entries, self._hessian_entry = np.unique(places, return_inverse=True)
        self._hessian_structure = np.divmod(entries, width)
        self._curvature = terms.coefficient * np.where(terms.left == terms.right, 2, 1)

    def objective(self, x: FloatArray) -> float:
        return float(-self.program.objective @ x)

    def gradient(self, x: FloatArray) -> FloatArray:
        return -self.program.objective

    def constraints(self, x: FloatArray) -> FloatArray:
        return self.program.activity(x)

    def jacobianstructure(self) -> Any:
        return self._jacobian_structure

    def jacobian(self, x: FloatArray) -> Any:
        terms = self.program.products
        parts = [
            self.program.matrix.data,
            terms.coefficient * x[terms.right],
            terms.coefficient * x[terms.left],
        ]
        return np.bincount(self._jacobian_entry, np.concatenate(parts))

    def hessianstructure(self) -> Any:
        return self._hessian_structure

    def hessian(self, x: FloatArray, multipliers: FloatArray, factor: float) -> Any:
        """Return the Hessian of the Lagrangian, to which the linear objective adds nothing."""
        parts = self._curvature * multipliers[self.program.products.row]
        return np.bincount(self._hessian_entry, parts).astype(float)

    def intermediate(self, *_: Any) -> bool:
        """Stop on time or Ctrl-C; this works on Ipopt versions without a wall-clock option."""
        return not self.deadline.passed
