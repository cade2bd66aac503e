"""How many memory values a table may have, so that it stays quick to improve and to check."""

import math

from toc_opt.core.core import Core
from toc_opt.core.queries import NOBODY
from toc_opt.solvers.memory.evaluation import MemoryEvaluation

MOST_MEMORY = 200

_MOST_READY_MADE = 1000
"""A wait between asks takes a value for each step."""

_MOST_CELLS = 30_000_000
"""In the arrays of a backup, or of the regrets between memory values."""

_MOST_LAYERS = 8
"""The checker has a layer of actions for each next memory of a rule: one a signal, but seldom more
than this."""

_TABLES_PER_MIXTURE = 4
"""The checker is given a mixture, so one table may have only a part of the cells."""

_MOST_CHAIN_ENTRIES = 6_000_000
"""In the chain of one table, which every step of growth builds anew."""

_MOST_CHECKED_TRANSITIONS = 18_000_000
"""Where the checker holds the moves of every action. So many take it some seconds."""

_FEW_SIGNALS = 3
"""With no more signals than this, or with no asks, a rule has few next memories."""


def most_values(core: Core, max_memory: int | None) -> int:
    """Return the most values to grow to. Under `max_memory`, many more would be of no use."""
    most = min(MOST_MEMORY, most_values_in_column(core))
    return most if max_memory is None else min(most, 8 + 4 * max_memory)


def most_values_in_column(core: Core) -> int:
    """Return the most values for a table that comes ready made, and need not be improved."""
    states, signals, actions = core.shape
    cells_per_value = max(core.pairs, states * signals) * actions * min(signals, _MOST_LAYERS)
    limits = [
        _MOST_READY_MADE,
        _MOST_CELLS // (_TABLES_PER_MIXTURE * cells_per_value),
        math.isqrt(_MOST_CELLS // states),
    ]
    return max(min(limits), 1)


def most_values_before_merging(core: Core) -> int:
    """Return the most values for a table of which only the chain's graph is needed."""
    states, signals, actions = core.shape
    entries_per_value = max(core.transition.nnz // actions, core.pairs, states * signals)
    return max(_MOST_CHAIN_ENTRIES // entries_per_value, most_values_in_column(core))


def most_values_like(evaluation: MemoryEvaluation) -> int:
    """Return the most values for a table whose rules are like those of this one."""
    core = evaluation.core
    table = evaluation.table
    most = _MOST_CHAIN_ENTRIES * len(table) // (evaluation.entries + 1)
    if core.shape[1] > _FEW_SIGNALS and table.ask[:, :, NOBODY + 1 :].any():
        return most
    # Where rules have few next memories, the checker holds the moves of every action.
    checkable = int(_MOST_CHECKED_TRANSITIONS // (core.transition.nnz + 1))
    return min(most, max(checkable, 2))
