"""Why a dispatcher served whom it did: each human's queue, as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from toc_opt.fleets.plan_file import StoredPlan
from toc_opt.fleets.roster import Cells, Roster, as_cells
from toc_opt.support.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd


def labels_at(labels: Sequence[Sequence[str]], kind: IntArray, position: IntArray) -> Cells:
    """Return each unit's label among those of its kind, or None for a negative position."""
    sizes = np.array([len(own) for own in labels])
    table = as_cells([*(name for own in labels for name in own), None])
    first = np.cumsum(sizes) - sizes
    return table[np.where(position < 0, -1, first[kind] + position)]


class Choice(NamedTuple):
    """One step's asks, with the (units, humans) arrays of the engine that led to them."""

    roster: Roster
    state: IntArray
    gains: FloatArray
    priority: FloatArray
    asked: IntArray

    def to_frame(self, plan: StoredPlan) -> "pd.DataFrame":
        """Return a row for each ask that was open, by human and then in the order of service."""
        import pandas as pd

        unit, human = np.nonzero(np.isfinite(self.gains))
        priority = self.priority[unit, human]
        idle_gain = np.minimum(self.gains[unit, human], 0)  # orders the asks that gain nothing
        order = np.lexsort((unit, -priority, -idle_gain, human))
        unit = unit[order]
        human = human[order]
        kind = self.roster.kind[unit]
        columns = {
            "unit": as_cells(self.roster.ids)[unit],
            "kind": as_cells(self.roster.kinds)[kind],
            "state": labels_at([own.states for own in plan.kinds], kind, self.state[unit]),
            "human": as_cells(list(plan.capacity))[human],
            "gain": self.gains[unit, human],
            "asked": self.asked[unit] == human,
        }
        return pd.DataFrame(columns).infer_objects()
