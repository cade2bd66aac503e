"""When a solver's own bound counts as a proof, and how much must be added to it.

Branch and bound leaves no certificate that could be checked. Its presolve and cuts treat numbers
near its tolerances as zero or not, as it happens, and can then cut off the optimum altogether.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from toc_opt.models.program import Program
from toc_opt.support.arrays import FloatArray, entry_rows
from toc_opt.support.overtime import checkpoint

_DROPPED = 1e-13
"""Numbers below this are zero to every solver, and are allowed for."""

_TOLERANCE_MARGIN = 10
_ALWAYS_TRUSTED = 1e-6
"""A solver is trusted with numbers down to so many times its tolerance, and always to this size."""

_LOOSEST_TOLERANCE = 1e-6
"""A user's option may loosen a tolerance up to this, which is a usual default."""

_LARGEST_TRUSTED_VALUE = 1e5
"""The error of a bound grows with the size of the variables: see `allowance`."""

_CUTOFF_OPTION = re.compile("cutoff|objective_bound|obj_?diff|objlim|increment", re.IGNORECASE)
_TOLERANCE_OPTION = re.compile("tol|eps", re.IGNORECASE)


def doubt(
    program: Program,
    options: Mapping[str, Any],
    tolerance: float = _ALWAYS_TRUSTED,
    point: FloatArray | None = None,
) -> str | None:
    """Return why a solver's own claims about a scaled program are no proof, or None if they are.

    Without the solver's `tolerance`, this is the answer for the least precise of them.
    """
    for name, value in _flattened(options):
        if _CUTOFF_OPTION.search(name) or _loosens_a_tolerance(name, value):
            return f"the option {name} lets it pass over solutions"
    smallest = smallest_number(program)
    if smallest < min(_TOLERANCE_MARGIN * tolerance, _ALWAYS_TRUSTED):
        return f"the data hold numbers as small as {smallest:.1g}, too near its tolerances"
    largest = _largest_value(program, point)
    if largest > _LARGEST_TRUSTED_VALUE:
        return f"variables can be as large as {largest:.1g}, too large for its tolerances"
    return None


def allowance(
    program: Program, bound: float, tolerance: float, point: FloatArray | None = None
) -> float:
    """Return how far above a solver's bound on a scaled program the optimum could be.

    A reduced cost can be out by the tolerance on every unit of a variable, a node is pruned within
    the tolerance, and what flows through a dropped coefficient could have earned the most.
    """
    largest_value = _largest_value(program, point)
    gains = np.where(program.lower < 0, np.abs(program.objective), program.objective)
    largest_gain = max(float(gains.max()), 1.0)
    for_tolerances = tolerance * (abs(bound) + largest_value + largest_gain)
    sizes = _relative_sizes(program)
    dropped = sizes[sizes <= _DROPPED].sum()
    for_dropped = dropped * largest_value**2 * np.abs(program.objective).max()
    return float(for_tolerances + for_dropped)


def smallest_number(program: Program) -> float:
    """Return the least coefficient or limit that a solver sees, relative to its row."""
    sizes = _relative_sizes(program)
    return float(sizes.min(where=sizes > _DROPPED, initial=1.0))


def _relative_sizes(program: Program) -> FloatArray:
    """Return each coefficient and limit, relative to the largest coefficient in its row."""
    matrix = program.matrix
    terms = program.products
    on_free_variable = ((program.lower != 0) | (program.upper != 0))[matrix.indices]
    rows = np.concatenate([entry_rows(matrix)[on_free_variable], terms.row])
    sizes = np.abs(np.concatenate([matrix.data[on_free_variable], terms.coefficient]))
    checkpoint()
    largest = np.zeros(len(program.limit))
    np.maximum.at(largest, rows, sizes)
    checkpoint()
    largest[largest == 0] = 1
    return np.concatenate([sizes / largest[rows], np.abs(program.limit) / largest])


def _largest_value(program: Program, point: FloatArray | None) -> float:
    """Return the largest that any one variable can be.

    A user's variable often has no bound, or a huge one that stands for none. Its size is taken
    from the solver's point.
    """
    least, most = program.ranges
    sizes = np.maximum(-least, most)
    if program.extended:
        seen = 0.0 if point is None else np.abs(point)
        sizes = np.where(np.isinf(program.each), seen, sizes)
    return float(sizes.max(initial=0))


def _flattened(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each option, and those within a group such as CVXPY's ``scip_params``."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flattened(value)
        else:
            yield str(name), value


def _loosens_a_tolerance(name: str, value: Any) -> bool:
    is_tolerance = bool(_TOLERANCE_OPTION.search(name)) and "gap" not in name.lower()
    return is_tolerance and isinstance(value, int | float) and value > _LOOSEST_TOLERANCE
