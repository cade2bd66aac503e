"""Telling whether two problems have the same numbers, from a few sums.

Each label has a weight between 1 and 2, which depends on its text and its role alone. Each table is
summed with the product of its labels' weights, as in

    sum of P(next | pair, action) * weight(pair) * weight(action) * weight(next)

That takes one pass over the table, and no order of rows or labels changes it. A digest of the bytes
would change with the order, and with the rounding that saving and loading leave.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from toc_opt.core.queries import NOBODY
from toc_opt.core.solve_record import Fingerprint
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray
from toc_opt.tables.table import Labels, fold

_Keys: TypeAlias = NDArray[np.uint64]

_ROUNDING = 1e-12
"""Of a sum. Adding in another order moves it by about 1e-15, and one edited row in a million by
about 1e-8."""

_NUMBERS = ("initial", "draw", "transition", "ending", "says", "reward", "query_layer")
_LABELS = ("states", "terminal", "hidden", "actions", "queries")


def fingerprint(problem: Problem) -> Fingerprint:
    """Return the sums of each part of a problem. Its name and options play no part."""
    state = _keys_by_factor(problem.states, problem.state_columns)[problem.pair_state]
    hidden = _keys_by_factor(problem.hidden, problem.hidden_factors.columns(problem.hidden))
    pair = _mixed(state) + hidden[problem.pair_hidden]
    leaving = _weights(pair, role="leaving")
    acting = _acting_weights(problem)

    def by_action(amounts: FloatArray) -> float:
        return float(np.sum(leaving * (amounts.reshape(problem.pairs, -1) @ acting)))

    if problem.draw is None:
        arriving = _weights(pair, role="arriving")
        landing = arriving
        drawn = 0.0
    else:
        arriving = _weights(state, role="arriving")
        landing = np.empty(len(problem.states))
        landing[problem.pair_state] = arriving
        drawn = float(np.sum(leaving * problem.draw))
    ending = _weights(_keys(problem.terminal), role="ending")
    reward = np.arcsinh(problem.reward)  # so that a huge penalty does not hide the rest
    return {
        "start": [float(np.sum(arriving * problem.initial))],
        "transitions": [by_action(problem.transition @ landing + problem.ending @ ending)],
        "advice": [float(np.sum(leaving * (problem.says @ _advice_weights(problem)))), drawn],
        "rewards": [by_action(reward), by_action(np.abs(reward))],
    }


def differing_parts(then: Fingerprint, now: Fingerprint) -> list[str]:
    """Return the parts whose sums differ by more than rounding."""
    return [part for part, sums in now.items() if part in then and not _agree(then[part], sums)]


def share_numbers(one: Problem, other: Problem) -> bool:
    """Return whether two problems hold the very same arrays, as after a change of options."""
    return all(getattr(one, name) is getattr(other, name) for name in (*_NUMBERS, *_LABELS))


def _agree(then: Sequence[float], now: Sequence[float]) -> bool:
    allowed = _ROUNDING * max(map(abs, now))
    return len(then) == len(now) and bool(np.allclose(then, now, rtol=0, atol=allowed))


def _acting_weights(problem: Problem) -> FloatArray:
    """Return the weight of each action in each layer, which has those of all its queries."""
    acting = _weights(_keys(problem.actions), role="acting")
    if problem.query_layer is None:
        return acting
    asking = _weights(_keys(("", *problem.humans)), role="asking")
    return np.outer(np.bincount(problem.query_layer, asking), acting).ravel()


def _advice_weights(problem: Problem) -> FloatArray:
    signals = problem.queries.signals()[NOBODY + 1 :]
    return _weights(_keys(f"{human}:{advice}" for human, advice in signals), role="saying")


def _keys(labels: Iterable[str]) -> _Keys:
    checksums = (zlib.crc32(label.encode(errors="replace")) for label in labels)
    return _mixed(np.fromiter(checksums, np.uint64))


def _keys_by_factor(labels: Sequence[str], columns: Mapping[str, Labels]) -> _Keys:
    """Return keys that do not depend on the order of any factors."""
    if not columns:
        return _keys(labels)
    keys = np.zeros(len(labels), dtype=np.uint64)
    for factor, column in columns.items():
        keys += _keys(f"{fold(factor)}={value}" for value in column.names)[column.codes]
    return keys


def _mixed(keys: _Keys) -> _Keys:
    """Return keys in which each bit depends on all that were given, by SplitMix64's last step."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _weights(keys: _Keys, *, role: str) -> FloatArray:
    return 1 + _mixed(keys + _keys([role])) / 2.0**64
