"""What a triage rule's held-out costs say, in words and small tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from toc_opt.support.wording import Listing, percent

if TYPE_CHECKING:
    from toc_opt.triage.held_out import CostEstimate, HeldOut

_MOST_ROWS = 15


def _cost(value: float) -> str:
    return f"{value + 0.0:#.3g}".rstrip(".") if abs(value) < 999.5 else f"{value:,.0f}"


def answer(held: "HeldOut") -> list[str]:
    """Return what the rule costs, how that compares, and how often it overrides."""
    own, saving = held.rows()[0], held.saving
    rival = f"the best threshold ({_cost(held.costs[held.best_threshold].cost)})"
    span = f"{_cost(saving.cost)} a case (95% interval {_cost(saving.low)} to {_cost(saving.high)})"
    verdict = {
        "better": f"It beats {rival}, saving {span}.",
        "worse": f"It is worse than {rival}: the saving is {span}.",
        "cannot be told": f"On these cases it cannot be told from {rival}: the saving is {span}.",
    }[held.verdict]
    overrides, heard = held.overrides(), own["asks"] - own["modelled"]
    total, better, worse = (sum(x[key] for x in overrides) for key in ("cases", "better", "worse"))
    return [
        f"On {len(held):,} held-out cases the rule asks on {percent(own['ask_share'])} and "
        f"costs {_cost(own['cost'])} a case.",
        verdict,
        f"It overrides {total:,} of the {heard:,} answers that it hears: {better:,} for the "
        f"better and {worse:,} for the worse."
        if total
        else "It follows every answer that it hears." * (heard > 0),
    ]


def cost_rows(held: "HeldOut") -> Listing:
    rows = held.rows()
    partial = any(row["modelled"] for row in rows)
    return Listing(
        ["", "cost", "95% interval", "asks", *["with no real advice"] * partial],
        [
            [
                row["method"],
                _cost(row["cost"]),
                f"{_cost(row['low'])} to {_cost(row['high'])}",
                percent(row["ask_share"]),
                *[f"{row['modelled']:,} of {row['asks']:,}" if row["asks"] else "-"] * partial,
            ]
            for row in rows
        ],
    )


def usage_rows(held: "HeldOut", prices: Mapping[str, float]) -> Listing:
    """Return what the rule used of each budget and limit on held-out cases."""
    rows = []
    for name, (used, limit) in held.usage().items():
        shown = _cost if name.startswith("at_") else percent
        if limit < 1 or shown is _cost:
            rows.append([name, shown(used), shown(limit), f"{prices.get(name, 0.0):.3g}"])
    return Listing(["constraint", "used", "limit", "price"], rows)


def override_rows(held: "HeldOut") -> Listing:
    rows, named = held.overrides(), len(held.job.humans) > 1
    return Listing(
        [*["reviewer"] * named, "advice", "action taken", "times", "better", "worse", "cost saved"],
        [
            [
                *[row["human"]] * named,
                row["advice"],
                row["action"],
                f"{row['cases']:,} of {row['heard']:,}",
                f"{row['better']:,}",
                f"{row['worse']:,}",
                f"{row['saved']:,.6g}",
            ]
            for row in rows[:_MOST_ROWS]
        ],
        f"The {_MOST_ROWS} commonest of {len(rows):,} kinds." * (len(rows) > _MOST_ROWS),
    )


def doubts(held: "HeldOut") -> list[str]:
    """Return what the figures rest on, beyond real advice and truth."""
    rows, notes = held.rows(), []
    if held.with_truth < held.past:
        notes.append(
            f"{held.past - held.with_truth:,} cases have no truth. They help to set the prices, "
            "but the costs are those of the other cases, which may be unlike them."
        )
    if any(row["modelled"] for row in rows):
        notes.append(
            "Where a case has no real advice, it is drawn from the fitted model of the reviewer, "
            "whose own error the intervals leave out."
        )
    for region in held.unreviewed:
        who = f"The reviewer {region.human}" if len(held.job.humans) > 1 else "The reviewer"
        notes.append(f"{who} never saw a case where {region}.")
    if held.unreviewed:
        notes.append(
            f"{rows[0]['unfamiliar']:,} of the rule's {rows[0]['asks']:,} asks are about such "
            "cases, and decide marks them as unfamiliar. For them, each interval reaches from the "
            "best outcome to the worst."
        )
    if held.terms.limits:
        notes.append("Limits hold on average, for cases like these. The thresholds ignore them.")
    return notes


def with_interval(estimate: "CostEstimate") -> str:
    return f"{_cost(estimate.cost)} ({_cost(estimate.low)} to {_cost(estimate.high)})"
