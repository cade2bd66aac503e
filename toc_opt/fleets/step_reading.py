"""What a dispatcher is told at a step, checked and turned into positions.

Values come as `Roster.cells` gives them. Each refusal names the first unit at fault.
"""

from collections.abc import Sequence
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError, listing, unknown
from toc_opt.fleets.dispatching import ENDED
from toc_opt.fleets.kind_labels import KindLabels
from toc_opt.fleets.roster import Cells, Roster, form_of
from toc_opt.fleets.tracking import NO_MOVE
from toc_opt.fleets.units import NO_HUMAN
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.support.validation import check_whole
from toc_opt.tables.labels import label, label_among


def states_in(
    cells: Cells, roster: Roster, kinds: Sequence[KindLabels], had_ended: BoolArray
) -> IntArray:
    """Return each unit's state, or `ENDED`."""
    state = np.empty(len(roster), dtype=int)
    for labels, members in zip(kinds, roster.members, strict=True):
        state[members] = roster.coded(cells, members, labels.state, labels.state_position)
    resumed = had_ended & (state != ENDED)
    if resumed.any():
        unit = int(resumed.argmax())
        raise InputError(
            f"{roster.name(unit)} has ended, and now has the state {label(cells[unit])!r}; "
            "for a new episode, let it leave and join again"
        )
    return state


def signals_in(
    cells: Cells,
    roster: Roster,
    kinds: Sequence[KindLabels],
    humans: Sequence[str],
    asked: IntArray,
) -> IntArray:
    """Return each unit's signal, given the position of the human whom it asked."""
    unasked = _not_blank(cells, np.flatnonzero(asked == NO_HUMAN))
    if len(unasked):
        unit = unasked[0]
        raise InputError(
            f"{roster.name(unit)} asked nobody, and has the advice {label(cells[unit])!r}; "
            "expected None"
        )
    signal = np.full(len(roster), NOBODY)
    for human, name in enumerate(humans):
        served = np.flatnonzero(asked == human)
        served_kind = roster.kind[served]
        for kind in np.flatnonzero(np.bincount(served_kind)).tolist():
            own = served[served_kind == kind]
            signal[own] = roster.coded(cells, own, partial(kinds[kind].signal, name))
    return signal


def moves_taken(
    cells: Cells, roster: Roster, kinds: Sequence[KindLabels], advised: IntArray
) -> IntArray:
    """Return the moves that were `advised`, with the actions that are given in place of theirs."""
    given = _not_blank(cells, np.arange(len(roster)))
    idle = given[advised[given] == NO_MOVE]
    if len(idle):
        raise InputError(f"{roster.name(idle[0])} was given no action at the last step")
    moves = advised.copy()
    for kind, labels in enumerate(kinds):
        own = given[roster.kind[given] == kind]
        moves[own] += roster.coded(cells, own, labels.action) - advised[own] % len(labels.actions)
    return moves


def changed_capacity(capacity: dict[str, int], change: Any) -> dict[str, int]:
    """Return each human's capacity after a change to some, or to the only one."""
    humans = list(capacity)
    if form_of(change) == "list":
        check_whole("capacity", change)
        if len(humans) > 1:
            raise InputError(f"capacity is one number; give it by human, for {listing(humans)}")
        return {humans[0]: int(change)}
    changed = dict(capacity)
    for human, asks in change.items():
        name = label_among(human, humans)
        if name not in humans:
            raise InputError(f"capacity: {unknown('human', name, humans)}")
        check_whole(f"capacity.{name}", asks)
        changed[name] = int(asks)
    return changed


def _not_blank(cells: Cells, positions: IntArray) -> IntArray:
    """Return those of the positions whose cells hold something."""
    values = cells[positions].tolist()
    types = set(map(type, values))
    if types <= {NoneType}:
        return positions[:0]
    if types <= {NoneType, float}:  # pandas' blanks, each of which is an object of its own
        return positions.compress(~np.isnan(np.array(values, dtype=float)))
    holds_something = [value is not None and label(value) != "" for value in values]
    return positions[holds_something]
