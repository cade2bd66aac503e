"""The small tables that a factored problem was built from, which `save` writes back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from toc_opt.tables.table import Table

_BUILT_FROM_TABLES = (
    "states",
    "terminal",
    "hidden",
    "queries",
    "actions",
    "pair_state",
    "pair_hidden",
    "initial",
    "draw",
    "transition",
    "ending",
    "says",
    "reward",
    "query_layer",
    "minimise",
    "factors",
    "hidden_factors",
)


@dataclass(frozen=True, eq=False)
class FactoredSource:
    """Each factor's `moves`, the other `tables`, and the problem's attributes that they `built`."""

    moves: Mapping[str, Table]
    tables: Mapping[str, Table]
    built: Mapping[str, Any]

    @classmethod
    def of(
        cls, problem: object, moves: Mapping[str, Table], tables: Mapping[str, Table]
    ) -> "FactoredSource":
        return cls(moves, tables, {name: getattr(problem, name) for name in _BUILT_FROM_TABLES})

    def describes(self, problem: object) -> bool:
        """Return whether none of those attributes has been replaced since."""
        return all(getattr(problem, name) is value for name, value in self.built.items())
