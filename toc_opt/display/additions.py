"""The user's own variables and rows at a solution, as the terminal and the report list them."""

from collections.abc import Mapping

from toc_opt.answers.solution import Solution
from toc_opt.core.streams import constraint_name
from toc_opt.support.wording import Listing, shown

_NEGLIGIBLE = 1e-9
"""A number this small beside the largest of its list is a solver's zero."""


def variable_rows(solution: Solution, most: int) -> Listing | None:
    """Return the user's variables, in their order. Of too many, the largest are kept."""
    values = _without_noise(solution.variables)
    if not values:
        return None
    names, note = _most_telling(values, most, "variables", "are zero")
    return Listing(["variable", "value"], [[name, shown(values[name])] for name in names], note)


def constraint_rows(solution: Solution, most: int) -> Listing | None:
    """Return the user's rows, with their duals if there are any. Of too many, those that bind."""
    sides = _sides(solution)
    if not sides:
        return None
    duals = _without_noise(solution.duals)
    if duals:
        sizes = {name: duals.get(name, 0.0) for name in sides}
        names, note = _most_telling(sizes, most, "rows", "have a dual of zero")
        meaning = "A dual is the change in the objective for each unit that the limit rises."
    else:
        binding = {name: float(_binds(*figures)) for name, figures in sides.items()}
        names, note = _most_telling(binding, most, "rows", "have room to spare")
        meaning = ""
    rows = []
    for name in names:
        level, low, high = sides[name]
        dual = [shown(duals.get(name))] if duals else []
        rows.append([name, shown(level), _limits(low, high), *dual])
    header = ["constraint", "level", "limit", *(["dual"] if duals else [])]
    return Listing(header, rows, f"{note} {meaning}".strip())
