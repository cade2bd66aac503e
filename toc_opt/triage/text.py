"""What a triage rule's held-out costs say, in words and small tables."""

from collections.abc import Mapping

from toc_opt.support.wording import Listing, percent
from toc_opt.triage.held_out import RULE, CostEstimate, HeldOut

_MOST_OVERRIDES_SHOWN = 15

_ROUNDS_TO_A_THOUSAND = 999.5
"""From here on, three digits would need an exponent."""


def _shown_cost(value: float) -> str:
    """Return a cost to three digits, or in whole numbers if it has more. Zero has no sign."""
    if abs(value) < _ROUNDS_TO_A_THOUSAND:
        return f"{value + 0.0:#.3g}".rstrip(".")
    return f"{value:,.0f}"


def _interval(estimate: CostEstimate) -> str:
    return f"{_shown_cost(estimate.low)} to {_shown_cost(estimate.high)}"


def answer(held: HeldOut) -> list[str]:
    """Return what the rule costs, how that compares, and how often it overrides."""
    own = held.rows()[0]
    return [
        f"On {len(held):,} held-out cases the rule asks on {percent(own['ask_share'])} and "
        f"costs {_shown_cost(own['cost'])} a case.",
        _on_the_saving(held),
        _on_overrides(held, heard=own["asks"] - own["modelled"]),
    ]


def _on_the_saving(held: HeldOut) -> str:
    rival = f"the best threshold ({_shown_cost(held.costs[held.best_threshold].cost)})"
    saving = f"{_shown_cost(held.saving.cost)} a case (95% interval {_interval(held.saving)})"
    verdict = held.verdict
    if verdict == "better":
        return f"It beats {rival}, saving {saving}."
    if verdict == "worse":
        return f"It is worse than {rival}: the saving is {saving}."
    return f"On these cases it cannot be told from {rival}: the saving is {saving}."


def _on_overrides(held: HeldOut, heard: int) -> str:
    if heard == 0:
        return ""
    overrides = held.overrides()
    if not overrides:
        return "It follows every answer that it hears."
    total = sum(row["cases"] for row in overrides)
    better = sum(row["better"] for row in overrides)
    worse = sum(row["worse"] for row in overrides)
    return (
        f"It overrides {total:,} of the {heard:,} answers that it hears: {better:,} for the "
        f"better and {worse:,} for the worse."
    )


def cost_rows(held: HeldOut) -> Listing:
    """Return the cost of each way of deciding, and how often it asks."""
    methods = held.rows()
    some_advice_is_modelled = any(method["modelled"] for method in methods)
    header = ["", "cost", "95% interval", "asks"]
    if some_advice_is_modelled:
        header.append("with no real advice")
    rows = []
    for method in methods:
        name = method["method"]
        estimate = held.costs[name]
        row = [name, _shown_cost(estimate.cost), _interval(estimate), percent(method["ask_share"])]
        if some_advice_is_modelled:
            row.append(f"{method['modelled']:,} of {method['asks']:,}" if method["asks"] else "-")
        rows.append(row)
    return Listing(header, rows)


def curve_rows(curves: Mapping[str, Mapping[float, CostEstimate]]) -> Listing:
    """Return the figures of `HeldOut.curve`, with a row for each budget."""
    rows = []
    for budget in curves[RULE]:
        estimates = [curve[budget] for curve in curves.values()]
        cells = [f"{_shown_cost(estimate.cost)} ({_interval(estimate)})" for estimate in estimates]
        rows.append([percent(budget), *cells])
    return Listing(["budget", *curves], rows)


def usage_rows(held: HeldOut, prices: Mapping[str, float]) -> Listing:
    """Return what the rule used of each limit, and of each budget below one, on held-out cases."""

    def price(name: str) -> str:
        return f"{prices.get(name, 0.0):.3g}"

    budgets = [
        [name, percent(used), percent(allowed), price(name)]
        for name, (used, allowed) in held.budget_usage().items()
        if allowed < 1
    ]
    limits = [
        [name, _shown_cost(mean), _shown_cost(level), price(name)]
        for name, (mean, level) in held.limit_usage().items()
    ]
    return Listing(["constraint", "used", "limit", "price"], budgets + limits)


def override_rows(held: HeldOut) -> Listing:
    """Return the commonest ways in which the rule overrode advice."""
    overrides = held.overrides()
    header = ["reviewer", "advice", "action taken", "times", "better", "worse", "cost saved"]
    rows = [
        [
            override["human"],
            override["advice"],
            override["action"],
            f"{override['cases']:,} of {override['heard']:,}",
            f"{override['better']:,}",
            f"{override['worse']:,}",
            f"{override['saved']:,.6g}",
        ]
        for override in overrides[:_MOST_OVERRIDES_SHOWN]
    ]
    if len(held.job.humans) == 1:
        header = header[1:]
        rows = [row[1:] for row in rows]
    note = ""
    if len(overrides) > len(rows):
        note = f"The {len(rows)} commonest of {len(overrides):,} kinds."
    return Listing(header, rows, note)


def caveats(held: HeldOut) -> list[str]:
    """Return what the figures rest on, beyond real advice and truth."""
    methods = held.rows()
    notes = []
    if held.with_truth < held.past:
        notes.append(
            f"{held.past - held.with_truth:,} cases have no truth. They help to set the prices, "
            "but the costs are those of the other cases, which may be unlike them."
        )
    if any(method["modelled"] for method in methods):
        notes.append(
            "Where a case has no real advice, it is drawn from the fitted model of the reviewer, "
            "whose own error the intervals leave out."
        )
    for region in held.unreviewed:
        who = f"The reviewer {region.human}" if len(held.job.humans) > 1 else "The reviewer"
        notes.append(f"{who} never saw a case where {region}.")
    if held.unreviewed:
        own = methods[0]
        notes.append(
            f"{own['unfamiliar']:,} of the rule's {own['asks']:,} asks are about such "
            "cases, and decide marks them as unfamiliar. For them, each interval reaches from the "
            "best outcome to the worst."
        )
    if held.terms.limits:
        notes.append("Limits hold on average, for cases like these. The thresholds ignore them.")
    return notes
