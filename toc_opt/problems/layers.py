"""Moves and rewards that depend on who was asked, as a *layer* of actions for each kind of query.

A table with a `human` column gives each query a block of actions, and one without it gives a single
block that holds for all. Queries whose blocks are equal share a layer.
"""

from typing import NamedTuple

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError, unknown
from toc_opt.support.arrays import FloatArray, IntArray, Sparse
from toc_opt.tables.table import Table


def asked(table: Table, humans: tuple[str, ...]) -> IntArray:
    """Return the query that each row names in the column `human`; refuse an unknown human."""
    query = table.labels["human"].positions(("", *humans))
    if query.min(initial=0) < 0:
        row = int(query.argmin())
        error = unknown("human", table.labels["human"].at(row), humans)
        raise InputError(
            f"{table.name}: in the row {table.describe(row)}: {error} (a blank is nobody)"
        )
    return query


def describe_query(queries: Queries, query: int) -> str:
    """Return a query as a table's row would give it."""
    return f"human {queries.humans[query - 1]!r}" if query else "human blank (nobody asked)"


class Layers(NamedTuple):
    """The fields of a `Problem` that have a layer of actions for each kind of query."""

    query_layer: IntArray | None
    transition: Sparse
    ending: Sparse
    reward: FloatArray

    @classmethod
    def of(cls, transition: Sparse, ending: Sparse, reward: FloatArray, actions: int) -> "Layers":
        """Return the fewest layers. The moves, and the rewards, have one block or one per query."""
        pairs = len(reward)
        if transition.shape[0] == reward.size == pairs * actions:
            return cls(None, transition, ending, reward)
        rows = np.arange(transition.shape[0]).reshape(pairs, -1, actions)
        amounts = reward.reshape(pairs, -1, actions)
        moves_differ = rows.shape[1] > 1
        rows, amounts = np.broadcast_arrays(rows, amounts)

        def are_alike(one: int, other: int) -> bool:
            if not np.array_equal(amounts[:, one], amounts[:, other]):
                return False
            return not moves_differ or all(
                (matrix[rows[:, one].ravel()] != matrix[rows[:, other].ravel()]).nnz == 0
                for matrix in (transition, ending)
            )

        first_alike = [
            next((earlier for earlier in range(query) if are_alike(earlier, query)), query)
            for query in range(rows.shape[1])
        ]
        distinct, query_layer = np.unique(first_alike, return_inverse=True)
        kept = rows[:, distinct].ravel()
        check_size("transitions for each human", np.diff(transition.indptr)[kept].sum())
        return cls(
            query_layer=query_layer if len(distinct) > 1 else None,
            transition=transition[kept],
            ending=ending[kept],
            reward=np.ascontiguousarray(amounts[:, distinct]).reshape(pairs, -1),
        )
