"""What a triage rule's held-out costs say, in words and small tables."""

from collections.abc import Mapping

import numpy as np

from toc_opt.problems.margins import NO_MARGIN
from toc_opt.support.wording import Listing, percent
from toc_opt.triage.columns import WEIGHT
from toc_opt.triage.held_out import RULE, HeldOut
from toc_opt.triage.intervals import CostEstimate
from toc_opt.triage.sampling import distinct_cases
from toc_opt.triage.unreviewed import described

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
        _on_overrides(held),
    ]


def _on_the_saving(held: HeldOut) -> str:
    """Compare with the best threshold; or if the rule beats that, with any that it may not."""
    unbeaten = [name for name, saving in held.savings.items() if saving.low <= 0]
    name = min(unbeaten or held.savings, key=lambda name: held.costs[name].cost)
    unfairly = ", ignoring the limits" if held.terms.limits else ""
    rival = f"the {name} ({_shown_cost(held.costs[name].cost)}{unfairly})"
    estimate = held.savings[name]
    saving = f"{_shown_cost(estimate.cost)} a case (95% interval {_interval(estimate)})"
    verdict = held.verdict
    if verdict == "better":
        return f"It beats every threshold. Over the best, {rival}, it saves {saving}."
    if verdict == "worse":
        return f"It is worse than {rival}: the saving is {saving}."
    return f"It is no better than {rival}, within the noise: the saving is {saving}."


def _on_overrides(held: HeldOut) -> str:
    heard = held.answers_heard()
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
    """Return what the figures rest on, beyond a row for each case with real advice and truth."""
    return [*_on_the_sample(held), *_on_the_truth(held), *_on_advice(held), *_on_limits(held)]


def _on_the_sample(held: HeldOut) -> list[str]:
    notes = []
    if held.job.stake is not None:
        notes.append(f"Each case's costs are multiplied by its {held.job.stake}, for every method.")
    if WEIGHT in held.job.headings:
        notes.append(f"Costs and shares are weighted by {held.job.headings[WEIGHT]}.")
    if distinct_cases(held.cases) < len(held):
        notes.append(
            f"The {len(held):,} rows have {distinct_cases(held.cases):,} ids. Rows with one id "
            "count as one piece of evidence."
        )
    return notes


def _on_the_truth(held: HeldOut) -> list[str]:
    lacking = np.count_nonzero(held.cases.truth < 0)
    if not lacking:
        return []
    notes = [f"The truth is missing in {lacking:,} of these cases. The costs are those of all."]
    observed = held.evidence.truth
    notes += [f"Next to none has a truth where {described(where)}." for where in observed.regions]
    if observed.regions:
        notes.append(
            f"For those {observed.unknown.sum():,} cases the costs trust the fitted model, and "
            "each interval reaches from the best outcome to the worst. The truth of a random "
            "sample of them would narrow it."
        )
    return notes


def _on_advice(held: HeldOut) -> list[str]:
    methods = held.rows()
    notes = []
    if any(method["modelled"] for method in methods):
        notes.append(
            "Where a case has no real advice, similar cases that were reviewed stand for it."
        )
    for region in held.unreviewed:
        who = f"The reviewer {region.human}" if len(held.job.humans) > 1 else "The reviewer"
        notes.append(f"{who} was tested on next to no case where {region}.")
    if held.unreviewed:
        own = methods[0]
        notes.append(
            f"{own['unfamiliar']:,} of the rule's {own['asks']:,} asks are about such "
            "cases, and decide marks them as unfamiliar. For them, each interval reaches from the "
            "best outcome to the worst."
        )
    return notes


def _on_limits(held: HeldOut) -> list[str]:
    if not held.terms.limits:
        return []
    confidence = held.terms.confidence
    how = "no margin" if confidence == NO_MARGIN else f"{percent(confidence)} confidence"
    notes = [f"Each limit holds for the mean over cases like these, with {how}."]
    if confidence > NO_MARGIN and held.rows()[0]["unfamiliar"]:
        notes.append(
            "For that, each unfamiliar ask counts as getting the worst advice. Reviews of a random "
            "sample of such cases would let the rule use more of its limits."
        )
    return notes
