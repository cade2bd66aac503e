"""When a solver's own bound counts as a proof, and how much must be added to it.

Branch and bound leaves no certificate that could be checked. Its presolve and cuts treat numbers
near its tolerances as zero or not, as it happens, and can then cut off the optimum altogether.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from toc_opt.models.program import Program, spans
from toc_opt.support.arrays import FloatArray, entry_rows

_DROPPED = 1e-13
"""Numbers below this are zero to every solver, and are allowed for."""

_MOST_REACH = 1e5
_CUTS_OFF = re.compile("cutoff|objective_bound|obj_?diff|objlim|increment", re.I)
_TOLERANCE = re.compile("tol|eps", re.I)


def _relative_sizes(program: Program) -> FloatArray:
    """Return each coefficient and limit, relative to the largest coefficient in its row."""
    matrix, terms = program.matrix, program.products
    live = program.upper[matrix.indices] > 0
    rows = np.concatenate([entry_rows(matrix)[live], terms.row])
    sizes = np.abs(np.concatenate([matrix.data[live], terms.coefficient]))
    largest = np.zeros(len(program.limit))
    np.maximum.at(largest, rows, sizes)
    largest[largest == 0] = 1
    return np.concatenate([sizes / largest[rows], np.abs(program.limit) / largest])


def smallest_number(program: Program) -> float:
    """Return the least coefficient or limit that a solver sees, relative to its row."""
    sizes = _relative_sizes(program)
    return float(sizes.min(where=sizes > _DROPPED, initial=1.0))


def _reach(program: Program) -> float:
    """Return the most that any one variable can be."""
    return max(
        float(np.minimum(program.upper[at], block.each).max(initial=0))
        for block, at in spans(program.columns)
    )


def _flattened(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        yield from _flattened(value) if isinstance(value, Mapping) else [(str(name), value)]


def doubt(program: Program, options: Mapping[str, Any], tolerance: float = 1e-7) -> str | None:
    """Return why a solver's own claims about a scaled program are no proof, or None if they are.

    It is trusted with numbers down to ten times its tolerance, and always with 1e-6.
    """
    for name, value in _flattened(options):
        loose = isinstance(value, int | float) and value > 1e-6 and "gap" not in name.lower()
        if _CUTS_OFF.search(name) or (loose and _TOLERANCE.search(name)):
            return f"the option {name} lets it pass over solutions"
    if (smallest := smallest_number(program)) < min(10 * tolerance, 1e-6):
        return f"the data hold numbers as small as {smallest:.1g}, too near its tolerances"
    if (reach := _reach(program)) > _MOST_REACH:
        return f"variables can be as large as {reach:.1g}, too large for its tolerances"
    return None


def allowance(program: Program, bound: float, tolerance: float) -> float:
    """Return how far above a solver's bound on a scaled program the optimum could be.

    A reduced cost can be out by the tolerance on every unit of a variable, a node is pruned within
    the tolerance, and what flows through a dropped coefficient could have earned the most.
    """
    sizes, reach = _relative_sizes(program), _reach(program)
    dropped = sizes[sizes <= _DROPPED].sum() * reach**2 * np.abs(program.objective).max()
    largest = max(float(program.objective.max()), 1.0)
    return float(tolerance * (abs(bound) + reach + largest) + dropped)
