"""The user's own variables and rows at a solution, as the terminal and the report list them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from toc_opt.answers.solution import Solution
from toc_opt.core.streams import constraint_name
from toc_opt.display.usage import objective_heading
from toc_opt.errors import listing
from toc_opt.models.extension import Extension
from toc_opt.models.views.reading import Stated
from toc_opt.support.wording import Listing, shown

_NEGLIGIBLE = 1e-9
"""A number this small is a solver's zero, unless all beside it are small too."""

_BINDING = 1e-6
"""A row this near to its limit, relatively, is at it as far as six digits can show."""

_MEANING_OF_LEVELS = "A level is that of a row with all its variables moved to the left."
_MEANING_OF_DUALS = "A dual is the change in the objective for each unit that the limit rises."


class _Row(NamedTuple):
    """``low <= level <= high``, where the level is the total of the row's variable terms."""

    level: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def binds(self) -> bool:
        room = min(self.level - self.low, self.high - self.level)
        return room <= _BINDING * max(abs(self.level), 1.0)

    @property
    def limits(self) -> str:
        if self.low == self.high:
            return f"exactly {shown(self.low)}"
        if self.low == -math.inf:
            return f"at most {shown(self.high)}"
        if self.high == math.inf:
            return f"at least {shown(self.low)}"
        return f"{shown(self.low)} to {shown(self.high)}"


def model_facts(stated: Stated) -> dict[str, Any]:
    """Return how much a user added to a model, and what it optimises."""
    extension = stated.extension or Extension(formulation="")
    rows = sum(len(block.names) for block in extension.rows)
    variables = len(extension.variable_names)
    if stated.priced is not None:
        rows += len(stated.priced.limit_of_row)
        variables += len(stated.priced.variables)
    integers = [np.broadcast_to(block.integer, len(block)).sum() for block in extension.columns]
    return {
        "formulation": stated.formulation,
        "objective": objective_heading(stated.problem, stated.extension),
        "added_variables": variables,
        "integer_variables": int(sum(integers)),
        "added_linear_rows": rows,
        "added_convex_constraints": len(extension.convex.row_names) if extension.convex else 0,
    }


def variable_rows(solution: Solution, most: int) -> Listing | None:
    """Return the user's variables in their order. Of too many, it keeps the largest."""
    values = _without_noise(solution.variables)
    if not values:
        return None
    names = list(values)
    note = ""
    if len(names) > most:
        not_zero = [name for name in names if values[name]]
        names = _largest(not_zero, values, most)
        note = f"Of {len(values):,} variables, {len(values) - len(not_zero):,} are zero."
        if len(names) < len(not_zero):
            note += f" These are the {len(names)} largest."
    return Listing(["variable", "value"], [[name, shown(values[name])] for name in names], note)


def constraint_rows(solution: Solution, most: int) -> Listing | None:
    """Return the user's rows, with any duals. Of too many, it keeps those that bind the most."""
    rows = _rows(solution)
    levels = _without_noise({name: row.level for name, row in rows.items()})
    duals = _without_noise(solution.duals)
    names = list(rows)
    notes = []
    if len(names) > most:
        binding = [name for name in names if rows[name].binds]
        names = _largest(binding, duals, most)
        notes.append(f"Of {len(rows):,} rows, {len(rows) - len(binding):,} have room to spare.")
        if len(names) < len(binding):
            which = "with the largest duals" if duals else "that come first"
            notes.append(f"Of the others, these are the {len(names)} {which}.")
    if names:
        notes.append(_MEANING_OF_LEVELS)
    if duals:
        notes.append(_MEANING_OF_DUALS)
    if convex := _convex_rows(solution):
        notes.append(f"These are not linear, and hold too: {listing(convex)}.")
    if not rows and not convex:
        return None
    if solution.margin is not None and (solution.row_usage or convex):
        notes.append(
            "Constraints that hold your variables, or are not linear, have no margin, so they "
            "hold in the fitted model only."
        )

    header = ["constraint", "level", "limit"]
    cells = [[name, shown(levels[name]), rows[name].limits] for name in names]
    if duals:
        header.append("dual")
        cells = [[*row, shown(duals.get(row[0]))] for row in cells]
    return Listing(header if cells else [], cells, "\n".join(notes))


def added_limits(solution: Solution) -> list[str]:
    """Return the names in `usage` of the user's rows, whether or not they became limits."""
    usage = solution.usage
    sides = [
        constraint_name(kind, row) for row in solution.duals for kind in ("at_most", "at_least")
    ]
    return list(dict.fromkeys([*solution.row_usage, *(name for name in sides if name in usage)]))


def _rows(solution: Solution) -> dict[str, _Row]:
    usage = solution.usage
    rows: dict[str, _Row] = {}
    for side in added_limits(solution):
        kind, _, name = side.removesuffix("]").partition("[")
        level, limit = usage[side]
        row = rows.get(name, _Row(level))
        rows[name] = row._replace(high=limit) if kind == "at_most" else row._replace(low=limit)
    return rows


def _convex_rows(solution: Solution) -> list[str]:
    convex = None if solution.extension is None else solution.extension.convex
    if convex is None or solution.policy is None:
        return []
    return list(convex.row_names)


def _without_noise(numbers: Mapping[str, float]) -> dict[str, float]:
    least = _NEGLIGIBLE * min(max(map(abs, numbers.values()), default=0.0), 1.0)
    return {name: number if abs(number) > least else 0.0 for name, number in numbers.items()}


def _largest(names: list[str], sizes: Mapping[str, float], most: int) -> list[str]:
    """Return so many names of the largest size, in the order that they came."""
    kept = set(sorted(names, key=lambda name: -abs(sizes.get(name, 0.0)))[:most])
    return [name for name in names if name in kept]
