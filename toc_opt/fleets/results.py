"""What planning a fleet gives: simulated values, the plan, and the staffing curve.

All figures are totals over the units in the user's sense: costs where the units give costs.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from toc_opt.deadline import Stop
from toc_opt.display import usage
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.plan_file import StoredPlan, save_plan
from toc_opt.support.arrays import FloatArray
from toc_opt.support.files import PathLike
from toc_opt.support.wording import Listing, card, percent, shown
from toc_opt.tables.table import Labels, Table

if TYPE_CHECKING:
    import pandas as pd

NEVER_ASK = "never ask"
ROTA = "rota"
FIRST_COME = "first come, first served"

_NEGLIGIBLE = 1e-9
"""Of a figure's size. A smaller difference is rounding."""

_SHOWN_WITH_COMMAS = 1e6
"""From here on, `shown` sets the thousands apart itself."""


def _finite(number: float) -> float | None:
    """Return a number for JSON, which has no infinity."""
    return number if math.isfinite(number) else None


def amount(total: float) -> str:
    """Return a total to six digits, with its thousands apart as in an interval beside it."""
    return shown(total) if abs(total) >= _SHOWN_WITH_COMMAS else f"{total:z,.6g}"


def value_heading(fleet: Fleet) -> str:
    return usage.value_heading(fleet.kinds[0].problem)


@dataclass(frozen=True)
class Simulated:
    """A figure found by simulation, with its 95% interval."""

    value: float
    interval: tuple[float, float]

    def __str__(self) -> str:
        """Return the value and its interval, with no more digits than two of the width."""
        low, high = self.interval
        width = high - low
        if not math.isfinite(width):
            return f"{amount(self.value)} (no interval)"
        if width <= _NEGLIGIBLE * max(abs(low), abs(high)):
            return amount(self.value)
        decimals = max(1 - math.floor(math.log10(width)), 0)
        return f"{self.value:z,.{decimals}f} ({low:z,.{decimals}f} to {high:z,.{decimals}f})"

    def to_dict(self) -> dict[str, Any]:
        return {"value": self.value, "interval": [_finite(end) for end in self.interval]}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FleetPlan:
    """A way to dispatch a fleet, with what it earns and the most that any way could.

    Attributes
    ----------
    fleet : Fleet
    value : float
        Simulated, on other random numbers than those that chose `way`.
    interval : (float, float)
        The 95% interval of `value`.
    bound : float
        No way of dispatching earns more, or costs less.
    baselines : dict of Simulated
        For "never ask", "rota" and "first come, first served".
    asks : dict
        The mean asks of each human in a step, weighted as the steps are.
    way : str
        How the plan chooses whom to serve.
    prices : ndarray of shape (steps, humans)
        What an ask is charged at each step. The last row holds for ever after.
    stored : StoredPlan
        All that a `Dispatcher` needs.
    episodes : int
        How many were simulated.
    stop : str
        "converged", or what cut the work short: "time_limit" or "interrupted".
    seconds : float
    notes : tuple of str
    """

    fleet: Fleet
    value: float
    interval: tuple[float, float]
    bound: float
    baselines: dict[str, Simulated]
    asks: dict[str, float]
    way: str
    prices: FloatArray
    stored: StoredPlan
    episodes: int
    stop: Stop
    seconds: float
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<FleetPlan {self.fleet.name!r}: value {self.value:.6g}, bound {self.bound:.6g}>"

    def _repr_html_(self) -> str:
        return card(f"Plan for {self.fleet.name}", self.fleet.facts(), self.listing())

    def gain_share(self, value: float) -> float | None:
        """Return how far a value is from never asking to the bound, if the two are apart."""
        if NEVER_ASK not in self.baselines:
            return None
        never = self.baselines[NEVER_ASK]
        most_gain = self.fleet.sign * (self.bound - never.value)
        noise = never.interval[1] - never.interval[0]
        if not max(noise, _NEGLIGIBLE * abs(self.bound)) < most_gain < math.inf:
            return None
        return self.fleet.sign * (value - never.value) / most_gain + 0.0  # and never -0.0

    def listing(self) -> Listing:
        """Return the bound, the plan and the baselines as text, the best first."""
        ranked = sorted(self.baselines.items(), key=lambda way: -self.fleet.sign * way[1].value)
        ways = {
            "bound on every way": Simulated(self.bound, (self.bound, self.bound)),
            "this plan": Simulated(self.value, self.interval),
            **dict(ranked),
        }
        rows = [
            [name, str(each), percent(self.gain_share(each.value))] for name, each in ways.items()
        ]
        header = ["dispatch", f"{value_heading(self.fleet)} (95% interval)", "share of the gain"]
        return Listing(header, rows, "The gain is the distance from never asking to the bound.")

    @property
    def gap(self) -> float | None:
        """The distance from the value to the bound, as a share of the larger of the two."""
        if not math.isfinite(self.bound):
            return None
        excess = max(self.fleet.sign * (self.bound - self.value), 0.0)
        return excess / max(abs(self.value), abs(self.bound)) if excess else 0.0

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data, for JSON."""
        return {
            "fleet": self.fleet.name,
            "units": {kind.name: kind.count for kind in self.fleet.kinds},
            "capacity": dict(self.fleet.capacity),
            "value": self.value,
            "interval": [_finite(end) for end in self.interval],
            "bound": _finite(self.bound),
            "gap": self.gap,
            "baselines": {name: each.to_dict() for name, each in self.baselines.items()},
            "asks": dict(self.asks),
            "way": self.way,
            "episodes": self.episodes,
            "stop": self.stop,
            "seconds": self.seconds,
            "notes": list(self.notes),
        }

    def save(self, path: PathLike) -> None:
        """Write the plan as a JSON file, which a `Dispatcher` can run without the fleet's files."""
        save_plan(self.stored, path, about=self.to_dict())

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for the plan and for each baseline, with its value and interval."""
        import pandas as pd

        ways = {"plan": Simulated(self.value, self.interval), **self.baselines}
        rows = [(name, each.value, *each.interval) for name, each in ways.items()]
        return pd.DataFrame(rows, columns=["dispatch", "value", "low", "high"])


@dataclass(frozen=True)
class StaffingPoint:
    """One human's capacity, with the others' as in the fleet.

    Attributes
    ----------
    human : str
    capacity : int
    value, interval, bound
        As in `FleetPlan`.
    one_more : Simulated
        What one more ask in each step would earn or save. More is better, also for costs.
    """

    human: str
    capacity: int
    value: float
    interval: tuple[float, float]
    bound: float
    one_more: Simulated

    def to_dict(self) -> dict[str, Any]:
        return {
            "human": self.human,
            "capacity": self.capacity,
            "value": self.value,
            "interval": [_finite(end) for end in self.interval],
            "bound": _finite(self.bound),
            "one_more": self.one_more.to_dict(),
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Staffing:
    """A fleet's value against each human's capacity.

    Attributes
    ----------
    fleet : Fleet
    points : tuple of StaffingPoint
        By human, and then by capacity. Those that time did not allow are left out.
    stop : str
        "converged", or what cut the work short: "time_limit" or "interrupted".
    seconds : float
    notes : tuple of str
    """

    fleet: Fleet
    points: tuple[StaffingPoint, ...]
    stop: Stop
    seconds: float
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Staffing {self.fleet.name!r}: {len(self.points)} points>"

    def _repr_html_(self) -> str:
        return card(f"Staffing of {self.fleet.name}", self.fleet.facts(), self.listing())

    def listing(self) -> Listing:
        """Return the points as text."""
        rows = []
        for point in self.points:
            mark = " (now)" if point.capacity == self.fleet.capacity[point.human] else ""
            value = Simulated(point.value, point.interval)
            figures = [str(value), amount(point.bound), str(point.one_more)]
            rows.append([point.human, f"{point.capacity:,}{mark}", *figures])
        heading = f"{value_heading(self.fleet)} (95% interval)"
        worth = "one more saves" if self.fleet.sign < 0 else "one more earns"
        note = "The others keep their capacity." if len(self.fleet.humans) > 1 else ""
        return Listing(["human", "capacity", heading, "bound", worth], rows, note)

    @property
    def one_more(self) -> dict[str, Simulated]:
        """What one more of each human is worth, at the fleet's own capacity."""
        own = self.fleet.capacity
        return {
            point.human: point.one_more
            for point in self.points
            if point.capacity == own[point.human]
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data, for JSON."""
        return {
            "points": [point.to_dict() for point in self.points],
            "one_more": {human: worth.to_dict() for human, worth in self.one_more.items()},
            "stop": self.stop,
            "seconds": self.seconds,
            "notes": list(self.notes),
        }

    def to_table(self) -> Table:
        """Return a row for each point."""
        headings = ("capacity", "value", "low", "high", "bound")
        headings_of_one_more = ("one_more", "one_more_low", "one_more_high")
        rows = []
        for point in self.points:
            one_more = (point.one_more.value, *point.one_more.interval)
            rows.append((point.capacity, point.value, *point.interval, point.bound, *one_more))
        numbers = {
            heading: np.array([row[column] for row in rows])
            for column, heading in enumerate(headings + headings_of_one_more)
        }
        humans = Labels.of(point.human for point in self.points)
        return Table("staffing", {"human": humans}, numbers)

    def to_frame(self) -> Any:
        """Return a row for each point."""
        return self.to_table().to_frame()
