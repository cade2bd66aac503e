"""Plain rules in words: a condition on the state, and then whom to ask and how to act."""

import numpy as np

from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.solvers.plain_rules.choices import Partition
from toc_opt.solvers.plain_rules.conditions import Condition, Feature
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray

_RANGE_WORDS = 4
"""A range with exceptions reads like a list that is this much longer."""


def _either(words: list[str]) -> str:
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} or {words[-1]}"


def _names(feature: Feature, values: BoolArray) -> list[str]:
    return [feature.values.names[at] for at in np.flatnonzero(values).tolist()]


def _span(feature: Feature, ranks: IntArray, low: int, high: int) -> str:
    """Return the words for the values from one rank to another."""
    lowest = _names(feature, ranks == low)[0]
    highest = _names(feature, ranks == high)[0]
    if high == len(ranks) - 1:
        return f"{lowest} or more"
    if low == 0:
        return f"{highest} or less"
    return f"{lowest} to {highest}"


def _test(feature: Feature, allowed: BoolArray) -> str:
    """Return the shortest words for some values: a range, a list, or a list of the others."""
    inside = int(allowed.sum())
    outside = len(allowed) - inside
    ranks = feature.ranks
    if ranks is not None and inside > 1:
        low = int(ranks[allowed].min())
        high = int(ranks[allowed].max())
        exceptions = _names(feature, (ranks > low) & (ranks < high) & ~allowed)
        span = f"{feature.name} is {_span(feature, ranks, low, high)}"
        if not exceptions:
            return span
        if len(exceptions) + _RANGE_WORDS < min(inside, outside):
            return f"{span} and {feature.name} is not {_either(exceptions)}"
    if inside <= max(outside, 2):
        return f"{feature.name} is {_either(_names(feature, allowed))}"
    return f"{feature.name} is not {_either(_names(feature, ~allowed))}"


def _when(condition: Condition, *, only_rule: bool) -> str:
    tests = [_test(feature, allowed) for feature, allowed in condition.items() if not allowed.all()]
    if tests:
        return f"If {' and '.join(tests)}"
    return "Always" if only_rule else "Otherwise"


def _share(chance: float) -> str:
    return f"{100 * chance:.6g}%"


def _action(by_layer: FloatArray, actions: tuple[str, ...]) -> str:
    """Return an action, or a draw among several, given chances by (layer, action)."""
    weights = by_layer.reshape(-1, len(actions)).sum(axis=0)
    taken = np.flatnonzero(weights)
    if len(taken) == 1:
        return actions[int(taken[0])]
    return _either([f"{actions[at]} ({_share(weights[at])})" for at in taken]) + " at random"


def _response(action_on: dict[str, str]) -> str:
    """Return what to do after asking, given the action on each piece of advice."""
    departures = [
        f"{action} if told {advice}" for advice, action in action_on.items() if advice != action
    ]
    if not departures:
        return "do as advised"
    if len(departures) < len(action_on):
        return f"do as advised, but {', '.join(departures)}"
    return ", ".join(departures)


def _choice(partition: Partition, table: PolicyTable, rule: int) -> str:
    """Return what one rule does: each ask with its response, and then the action alone."""
    queries = partition.core.queries
    actions = partition.core.actions
    asks = table.ask[rule]
    parts = []
    for query in np.flatnonzero(asks[NOBODY + 1 :]) + 1:
        heard = np.flatnonzero((queries.of_signal == query) & partition.possible[rule]).tolist()
        action_on = {
            queries.signal_advice.at(at): _action(table.act[rule, at], actions) for at in heard
        }
        whom = f" {queries.humans[query - 1]}" if queries.named else ""
        often = f"on {_share(asks[query])} of such steps " if asks[query] < 1 else ""
        parts.append(f"{often}ask{whom}, then {_response(action_on)}")
    if asks[NOBODY] > 0:
        alone = _action(table.act[rule, NOBODY], actions)
        parts.append(f"on the rest {alone}" if parts else alone)
    return "; ".join(parts)


def rule_sentences(partition: Partition, table: PolicyTable) -> tuple[str, ...]:
    """Return a sentence for each rule, given a table that has a row for each."""
    only_rule = len(partition) == 1
    return tuple(
        f"{_when(condition, only_rule=only_rule)}: {_choice(partition, table, rule)}."
        for rule, condition in enumerate(partition.conditions)
    )
