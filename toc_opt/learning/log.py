"""Reading a log, and boiling it down to counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.learning.counts import BLOCKS, Counts
from toc_opt.learning.episodes import step_order, without_padding
from toc_opt.learning.log_columns import log_table
from toc_opt.learning.weighting import action_weights, blanked, handover_weights, one_human
from toc_opt.problems.option_reading import label_list
from toc_opt.support.arrays import IntArray
from toc_opt.tables.table import Table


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
    ends, arrivals = tuple(label_list("terminal", terminal).names), table.labels["next_state"].names
    for end in (end for end in ends if end not in arrivals):
        raise InputError(f"terminal: {unknown('next_state', end, arrivals)}")
    if "ask_probability" in table and not obey:
        table = _without_ask_probability(table)
    table, ends, notes = without_padding(table, ends)
    if parts:
        notes.insert(0, f"A state is made of the factors {listing(parts.names)}.")
    human, aside = one_human(table, human, pool_humans)
    if aside.any():
        notes.append(f"{np.count_nonzero(aside):,} rows that asked another human were set aside.")
    if not obey:
        weights = action_weights(table)
    else:
        weights, overrides = handover_weights(table, aside, randomised)
        aside = aside | overrides
        if overrides.any():
            notes.append(f"{np.count_nonzero(overrides):,} overrides were set aside.")
    experiments, sequenced = "probability" in table, "episode" in table or "step" in table
    # A row set aside still links its episode together, and may be its start.
    table = blanked(table, "advice", aside)
    states, actions = table.labels["state"].used(), table.labels["action"][~aside].used()
    advice = tuple(name for name in table.labels["advice"].used() if name)
    if not advice:
        raise InputError(f"{table.name}: no row has advice, so nothing can be said of asking")
    if set(advice) & set(actions):
        actions += tuple(name for name in advice if name not in actions)
    state, heard = table.positions("state", states), table.positions("advice", ("", *advice))
    arrives = table.positions(
        "next_state",
        states + ends,
        " (no step is taken from it; if it ends an episode, name it as terminal)",
    )
    block, then, first, late = step_order(table, state, arrives, heard, len(states))
    if late:
        notes.append(
            f"{late:,} episodes lack their first rows, and are left out of the start distribution."
        )
    codes = [block, state, heard, table.labels["action"].positions(actions) * ~aside, arrives, then]
    reward = table.numbers["reward"] if weights is None else weights * table.numbers["reward"]
    del table, block, state, heard, arrives, then
    kinds = len(advice) + 1
    shape = (BLOCKS, len(states), kinds, len(actions), len(states) + len(ends), kinds)
    if np.prod(shape, dtype=float) >= 2**63:
        raise InputError(
            f"log: {len(states):,} states, {len(advice):,} kinds of advice and "
            f"{len(actions):,} actions are too many"
        )
    which, (block, state, heard, action, arrives, then) = _distinct(codes, shape)
    starts, size = np.bincount(which, first), len(block)
    which[aside] = size
    count, total, earned = (
        np.bincount(which, x, size)[:size].astype(float) for x in (None, weights, reward)
    )
    counts = Counts(
        states=states,
        terminal=ends,
        advice_labels=advice,
        actions=actions,
        block=block,
        state=state,
        advice=heard - 1,
        action=action,
        next_state=arrives,
        next_advice=then - 1,
        count=count,
        weight=total,
        reward=earned,
        starts=starts.astype(float),
        obeyed=obey,
        factors=parts,
    )
    return Log(counts, human, sequenced, randomised or experiments, tuple(notes))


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
    chance, state = numbers.pop("ask_probability"), table.labels["state"]
    usual = np.zeros(len(state.names))
    usual[state.codes] = chance
    table.refuse(
        np.abs(chance - usual[state.codes]) > 1e-9,
        "varies within a state, which only --obey corrects for (remove the column if it depended "
        "on nothing about the case but its state),",
        "ask_probability",
    )
    return replace(table, numbers=numbers)
