"""A fleet's plan and its staffing curve in words, for the terminal and the report."""

from typing import Any

from toc_opt.deadline import Stop
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.results import FIRST_COME, FleetPlan, Simulated, Staffing, amount
from toc_opt.support.wording import Listing, percent, shown

_CUT_SHORT: dict[Stop, str] = {"time_limit": "The time limit", "interrupted": "Ctrl-C"}

_WAYS = {
    "gain": "the largest gain first",
    "fixed": "the fleet's order, among the units whose gain is worth the price",
    "never": "never asking",
    "rota": "a rota",
    "first_come": FIRST_COME,
}


def answer(plan: FleetPlan) -> list[str]:
    """Return what the plan earns, and how much better any other could be."""
    fleet = plan.fleet
    verb, better = ("costs", "less") if fleet.sign < 0 else ("earns", "more")
    units = "its one unit" if fleet.size == 1 else f"its {fleet.size:,} units"
    value = Simulated(plan.value, plan.interval)
    low, high = plan.interval
    if plan.stop in _CUT_SHORT and plan.gain_share(plan.value) is None:
        return [
            f"The plan {verb} between {amount(low)} and {amount(high)}{_per_step(fleet)} over "
            f"{units}; too little was simulated to say more.",
            f"No way of dispatching {verb} {better} than {amount(plan.bound)}.",
        ]
    gap = f"a gap of {percent(plan.gap)}"
    if low <= plan.bound <= high:
        gap = "which is within the plan's interval"
    return [
        f"The plan {verb} {value}{_per_step(fleet)} over {units}, by simulation.",
        f"No way of dispatching {verb} {better} than {amount(plan.bound)}, {gap}.",
    ]


def caveats(plan: FleetPlan) -> list[str]:
    """Return whatever should lessen trust in the plan."""
    if plan.stop not in _CUT_SHORT:
        return list(plan.notes)
    stopped = (
        f"{_CUT_SHORT[plan.stop]} stopped the work. The figures hold, but with more time the plan "
        "may be better, and its bound and interval tighter."
    )
    return [stopped, *plan.notes]


def workload_rows(plan: FleetPlan) -> Listing:
    """Return how busy each human is."""
    rows = []
    for human, capacity in plan.fleet.capacity.items():
        asks = plan.asks[human]
        busy = asks / capacity if capacity else None
        rows.append([human, shown(capacity), f"{asks:,.2f}", percent(busy)])
    return Listing(["human", "capacity", "mean asks in a step", "busy"], rows)


def facts(plan: FleetPlan) -> dict[str, Any]:
    """Return the fleet, and how it was planned."""
    fleet = plan.fleet.facts()
    return {
        "units": fleet["units"],
        "discount": fleet["discount"],
        "dispatched by": _WAYS[plan.way],
        "episodes simulated": plan.episodes,
    }


def on_one_more(curve: Staffing) -> list[str]:
    """Return a sentence for each human, on what one more of them is worth."""
    fleet = curve.fleet
    verb = "save" if fleet.sign < 0 else "earn"
    sentences = []
    for human, worth in curve.one_more.items():
        capacity = fleet.capacity[human]
        change = f"Raising the capacity of {human} from {capacity:,} to {capacity + 1:,}"
        if worth.interval[0] > 0:
            sentences.append(f"{change} would {verb} {worth}{_per_step(fleet)}.")
        else:
            sentences.append(f"{change} shows no clear gain: {worth}{_per_step(fleet)}.")
    return sentences


def staffing_caveats(curve: Staffing) -> list[str]:
    """Return whatever should lessen trust in the curve."""
    if curve.stop not in _CUT_SHORT:
        return list(curve.notes)
    stopped = (
        f"{_CUT_SHORT[curve.stop]} stopped the work on the staffing curve, so it may lack points "
        "or be rougher than it need be."
    )
    return [stopped, *curve.notes]


def _per_step(fleet: Fleet) -> str:
    return " per step" if fleet.average else ""
