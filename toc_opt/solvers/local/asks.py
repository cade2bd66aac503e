"""Taking asks out of a table, which repair and tidying both do."""

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import ask_gain
from toc_opt.core.queries import NOBODY
from toc_opt.support.arrays import BoolArray, FloatArray


def optional_asks(core: Core, table: PolicyTable) -> BoolArray:
    """Return the states in which a table may ask, though it need not."""
    return core.open_query[:, NOBODY] & (table.ask[:, NOBODY] < 1)


def gain_from_asks(evaluation: Evaluation, table: PolicyTable) -> FloatArray:
    """Return what a table's asks gain on one visit to each state, over the best action alone."""
    return np.asarray((ask_gain(evaluation) * table.ask).sum(axis=1))


def with_asks_scaled(table: PolicyTable, states: BoolArray, factor: float) -> PolicyTable:
    """Return the table with the asks in some states multiplied by a factor."""
    ask = table.ask.copy()
    ask[states, NOBODY + 1 :] *= factor
    ask[states, NOBODY] = 1 - ask[states, NOBODY + 1 :].sum(axis=1)
    return PolicyTable(np.maximum(ask, 0), table.act)
