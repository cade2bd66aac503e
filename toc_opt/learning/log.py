"""Reading a log, and boiling it down to counts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.learning.counts import BLOCKS, Counts
from toc_opt.learning.episodes import step_order, without_padding
from toc_opt.learning.log_columns import log_table
from toc_opt.learning.weighting import action_weights, blanked, handover_weights, one_human
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.tables.table import Table, label_list

_SAME_CHANCE = 1e-9
"""Logged probabilities that differ by less are one, written with rounding."""


@dataclass(frozen=True, eq=False)
class Log:
    """A log's counts, and notes on the rows that were set aside.

    It is `sequenced` if it tells the order of steps. Its overrides are `experiments` if they were
    made at random or with logged probabilities.
    """

    counts: Counts
    human: str
    sequenced: bool
    experiments: bool
    notes: tuple[str, ...]


def read_log(
    source: Any,
    *,
    terminal: Sequence[Any] = (),
    columns: Mapping[str, str] | None = None,
    factors: Sequence[str] = (),
    randomised: bool = False,
    obey: bool = False,
    human: str | None = None,
    pool_humans: bool = False,
) -> Log:
    """Read a log, and merge its rows into counts.

    Parameters
    ----------
    source, terminal, columns, factors, randomised, obey, human, pool_humans
        As for `estimate`.
    """
    table, parts = log_table(source, columns or {}, factors)
    ends = _named_ends(table, terminal)
    if "ask_probability" in table and not obey:
        table = _without_ask_probability(table)
    table, ends, notes = without_padding(table, ends)
    if parts:
        notes.insert(0, f"A state is made of the factors {listing(parts.names)}.")

    human, aside = one_human(table, human, pool=pool_humans)
    if aside.any():
        notes.append(f"{np.count_nonzero(aside):,} rows that asked another human were set aside.")
    weights: FloatArray | None
    if obey:
        weights, overrides = handover_weights(table, aside, randomised=randomised)
        aside = aside | overrides
        if overrides.any():
            notes.append(f"{np.count_nonzero(overrides):,} overrides were set aside.")
    else:
        weights = action_weights(table)
    experiments = randomised or "probability" in table
    sequenced = "episode" in table or "step" in table

    # A row set aside still links its episode together, and may be its start.
    table = blanked(table, "advice", aside)
    steps = _numbered(table, ends, aside)
    del table  # a large log's labels take as much room as all that follows
    if steps.late_episodes:
        notes.append(
            f"{steps.late_episodes:,} episodes lack their first rows, and are left out of the "
            "start distribution."
        )
    counts = replace(_merged(steps, weights, aside), obeyed=obey, factors=parts)
    return Log(counts, human, sequenced, experiments, tuple(notes))


def _named_ends(table: Table, terminal: Sequence[Any]) -> tuple[str, ...]:
    arrivals = table.labels["next_state"].names
    ends = tuple(label_list("terminal", terminal, arrivals).names)
    for end in ends:
        if end not in arrivals:
            raise InputError(f"terminal: {unknown('next_state', end, arrivals)}")
    return ends


class _NumberedSteps(NamedTuple):
    """A log by position. `codes` has the columns of `Counts`, from block to next advice."""

    states: tuple[str, ...]
    terminal: tuple[str, ...]
    advice: tuple[str, ...]
    actions: tuple[str, ...]
    codes: list[IntArray]
    reward: FloatArray
    is_start: BoolArray
    late_episodes: int


def _numbered(table: Table, ends: tuple[str, ...], aside: BoolArray) -> _NumberedSteps:
    states = table.labels["state"].used()
    actions = table.labels["action"][~aside].used()
    advice = tuple(name for name in table.labels["advice"].used() if name)
    if not advice:
        raise InputError(f"{table.name}: no row has advice, so nothing can be said of asking")
    advice_names_actions = bool(set(advice) & set(actions))
    if advice_names_actions:
        actions += tuple(name for name in advice if name not in actions)
    state = table.positions("state", states)
    heard = table.positions("advice", ("", *advice))
    next_state = table.positions(
        "next_state",
        states + ends,
        " (no step is taken from it; if it ends an episode, name it as terminal)",
    )
    order = step_order(table, state, next_state, heard, len(states))
    action = table.labels["action"].positions(actions) * ~aside
    return _NumberedSteps(
        states=states,
        terminal=ends,
        advice=advice,
        actions=actions,
        codes=[order.block, state, heard, action, next_state, order.next_advice],
        reward=table.numbers["reward"],
        is_start=order.is_start,
        late_episodes=order.late_episodes,
    )


def _merged(steps: _NumberedSteps, weights: FloatArray | None, aside: BoolArray) -> Counts:
    """Return the counts of the distinct steps. A row set `aside` counts only as a start."""
    states = len(steps.states)
    signals = len(steps.advice) + 1
    shape = (BLOCKS, states, signals, len(steps.actions), states + len(steps.terminal), signals)
    if math.prod(shape) > np.iinfo(np.int64).max:
        raise InputError(
            f"log: {states:,} states, {len(steps.advice):,} kinds of advice and "
            f"{len(steps.actions):,} actions are too many"
        )
    which, (block, state, heard, action, next_state, next_heard) = _distinct(steps.codes, shape)
    starts = np.bincount(which, steps.is_start).astype(float)
    distinct = len(block)
    which[aside] = distinct

    def totals(amounts: FloatArray | None) -> FloatArray:
        return np.bincount(which, amounts, distinct)[:distinct].astype(float)

    return Counts(
        states=steps.states,
        terminal=steps.terminal,
        advice_labels=steps.advice,
        actions=steps.actions,
        block=block,
        state=state,
        advice=heard - 1,
        action=action,
        next_state=next_state,
        next_advice=next_heard - 1,
        count=totals(None),
        weight=totals(weights),
        reward=totals(steps.reward if weights is None else weights * steps.reward),
        starts=starts,
    )


def _distinct(codes: list[IntArray], shape: tuple[int, ...]) -> tuple[IntArray, list[IntArray]]:
    """Return each row's place among the distinct rows, and their columns. It empties `codes`."""
    key = np.zeros(len(codes[0]), dtype=np.int64)
    for size in shape:
        key *= size
        key += codes.pop(0)
    keys = np.sort(key)
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    return np.searchsorted(keys, key), [x.astype(np.int32) for x in np.unravel_index(keys, shape)]


def _without_ask_probability(table: Table) -> Table:
    """Return the log without that column, which has no effect if the state settles it."""
    numbers = dict(table.numbers)
    chance = numbers.pop("ask_probability")
    state = table.labels["state"]
    usual = np.zeros(len(state.names))
    usual[state.codes] = chance
    table.refuse(
        np.abs(chance - usual[state.codes]) > _SAME_CHANCE,
        "varies within a state, which only --obey corrects for (remove the column if it depended "
        "on nothing about the case but its state),",
        "ask_probability",
    )
    return replace(table, numbers=numbers)
