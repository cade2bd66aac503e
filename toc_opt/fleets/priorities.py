"""Who gets help first: the states in which an ask gains most, as a plan's own rule sees them."""

import numpy as np

from toc_opt.fleets.dispatching import DispatchRule, Engine, History
from toc_opt.fleets.results import FleetPlan
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.support.wording import Listing


def priority_rows(plan: FleetPlan, most: int) -> Listing:
    """Return at most so many states of the fleet's kinds, with what an ask of each human gains."""
    kinds = plan.fleet.kinds
    sizes = [len(kind.problem.states) if kind.count else 0 for kind in kinds]
    kind = np.repeat(np.arange(len(kinds)), sizes)
    state = np.concatenate([np.arange(size) for size in sizes])
    gains = _usual_gains(plan.stored.rule, kind, state)
    best = gains.max(axis=1)
    wanting = np.argsort(-best, kind="stable")[: np.count_nonzero(best > 0)]

    rows = []
    for at in wanting[:most]:
        own = kinds[kind[at]]
        rows.append([own.name, own.problem.states[state[at]], *map(_gain_text, gains[at])])
    header = ["unit", "state", *(f"gain from {human}" for human in plan.fleet.humans)]
    return Listing(header, rows, _note(plan, len(wanting) - len(rows)))


def _usual_gains(rule: DispatchRule, kind: IntArray, state: IntArray) -> FloatArray:
    """Return the gains by unit and human, at each state's usual belief once prices have settled."""
    width = max(tracker.width for tracker in rule.trackers)
    blank = History.blank(1, len(kind), width)
    # A unit that has moved, and whose own belief is empty, falls back on the usual one.
    history = blank._replace(last_move=np.zeros_like(blank.last_move))
    engine = Engine(rule, kind, history=history, step=len(rule.prices))
    engine.ask(state[None, :], np.zeros(rule.prices.shape[1], dtype=int))
    return np.asarray(engine.gains[0])


def _gain_text(gain: float) -> str:
    if gain <= 0:
        return "-"
    return f"{gain:,.0f}" if round(gain) >= 100 else f"{gain:.3g}"


def _note(plan: FleetPlan, left_out: int) -> str:
    sentences = ["A gain is that of one ask over acting alone, after any cost of the ask."]
    if left_out:
        sentences.append(f"An ask gains less in {left_out:,} more of the states.")
    if any(tracker.width > 1 for tracker in plan.stored.rule.trackers):
        sentences.append("These are for a typical unit; the dispatcher uses each one's history.")
    if plan.stored.rule.order == "fixed":
        sentences.append("Units whose gain is worth the price are served in the fleet's order.")
    return "\n".join(sentences)
