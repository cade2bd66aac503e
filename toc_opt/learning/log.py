"""Reading a log, and boiling it down to counts."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.learning.counts import BLOCKS, Counts
from toc_opt.learning.log_columns import log_table
from toc_opt.learning.weighting import action_weights, blanked, handover_weights, one_human
from toc_opt.problems.option_reading import label_list
from toc_opt.support.arrays import IntArray
from toc_opt.tables.table import Labels, Table

_FEWEST_EPISODES = 40
_FEWEST_STARTS = 30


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
    table, ends, notes = _without_padding(table, ends)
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
    block, then, first, late = _sequence(table, state, arrives, heard, len(states))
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


def _without_padding(
    table: Table, ends: tuple[str, ...]
) -> tuple[Table, tuple[str, ...], list[str]]:
    """Return the rows that are real steps, the terminal states, and notes on what was dropped.

    Besides those named, a state is terminal if the log enters it and then never leaves it or
    earns anything there. Counting such rows as steps would dilute the share of asks.
    """
    state, arrival = table.labels["state"], table.labels["next_state"]
    earns = np.nan_to_num(table.numbers["reward"]) != 0
    reached = arrival.positions(state.names)
    moves = (reached != state.codes) & ~arrival.blank()

    def having(rows: Any) -> Any:
        return np.bincount(rows, minlength=len(state.names)) > 0

    absorbing = having(reached[moves & (reached >= 0)]) & ~having(state.codes[moves])
    earning = having(state.codes[earns])
    idle, lasting = (
        tuple(
            state.names[at] for at in np.flatnonzero(chosen).tolist() if state.names[at] not in ends
        )
        for chosen in (absorbing & ~earning, absorbing & earning)
    )
    ends, notes = ends + idle, []
    if idle:
        notes.append(f"Taken as terminal, since nothing more happens there: {listing(idle)}.")
    if lasting:
        notes.append(
            f"The log never leaves {listing(lasting)} but has rewards there, so those rows count "
            "as steps. If they only pad episodes, set their reward to 0."
        )
    if (padding := state.positions(ends) >= 0).any():
        table.refuse(
            padding & moves & (arrival.positions(ends) < 0), "a step leaves a terminal state"
        )
        table.refuse(
            padding & earns,
            "is earned in a terminal state (add it to the step that ends the episode, or set it "
            "to 0 if the row is padding)",
            "reward",
        )
        notes.append(f"{np.count_nonzero(padding):,} rows in terminal states were passed over.")
        table = table.take(~padding)
    for name in ("action", "next_state"):
        table.refuse(table.labels[name].blank(), f"{name} is blank")
    for name, values in table.numbers.items():
        table.refuse(np.isnan(values), f"{name} is blank or NaN")
    return table, ends, notes


def _late_starts(table: Table, openings: IntArray) -> IntArray:
    """Return those of the episodes' first rows that come after the step where episodes begin.

    That takes steps which count from 0 or 1 in each episode. Times, and numbers that run on
    through the whole log, say nothing of missing rows.
    """
    step = table.numbers["step"]
    origin = step[openings].min()
    late: IntArray = openings[step[openings] > origin]
    if not len(late) or origin not in (0, 1) or len(np.unique(step)) == len(step):
        return late[:0]
    if (whole := len(openings) - len(late)) < min(_FEWEST_STARTS, len(openings) / 10):
        raise InputError(
            f"{table.name}: only {whole:,} of {len(openings):,} episodes have step {origin:g}, too "
            "few to tell where episodes start; if no rows are missing, count each episode's "
            f"steps from {origin:g}"
        )
    return late


def _sequence(
    table: Table, state: IntArray, arrives: IntArray, heard: IntArray, states: int
) -> tuple[Any, Any, Any, int]:
    """Return each row's block, the next step's advice and whether it began an episode, and the
    number of episodes that lack their first rows.
    """
    rows = len(table)
    if "episode" not in table and "step" not in table:
        return (
            np.random.default_rng(0).integers(0, BLOCKS, rows, np.int8),
            np.zeros(rows, np.int8),
            np.ones(rows, dtype=bool),
            0,
        )
    episodes = table.labels.get("episode", Labels(np.zeros(rows, np.int32), ("",)))
    # Ranking episodes by a hash of their labels makes blocks independent of the order of rows.
    rank = np.argsort(
        np.argsort([zlib.crc32(name.encode()) for name in episodes.names], kind="stable")
    ).astype(np.int32)
    episode, step = rank[episodes.codes], table.numbers.get("step")
    order = (
        np.argsort(episode, kind="stable") if step is None else np.lexsort((step, episode))
    ).astype(np.int32)
    before, after = order[:-1], order[1:]
    same = episode[before] == episode[after]
    linked = same & (arrives[before] == state[after])

    def refuse(faulty: Any, problem: str) -> None:
        if faulty.any():
            raise InputError(
                f"{table.name}: {problem}, in the row {table.describe(int(after[faulty.argmax()]))}"
            )

    if step is None:
        refuse(
            same & ~linked,
            "the state is not the next_state of the episode's row before; give a step column "
            "if rows are out of order",
        )
    else:
        apart = np.diff(step[order])
        refuse(
            same & (apart == 0),
            "a step appears twice in one episode"
            + "; give an episode column" * ("episode" not in table),
        )
        refuse(
            same & (apart == 1) & ~linked & (arrives[before] < states),
            "the state is not the next_state of the step before",
        )
        if (apart[same] == 1).any():  # steps are counted, so a larger jump is a gap in the log
            linked &= apart == 1
    then, first, block = (
        np.zeros(rows, np.int32),
        np.ones(rows, dtype=bool),
        np.empty(rows, np.int8),
    )
    then[before[linked]] = heard[after[linked]]
    first[after] = ~same | (arrives[before] >= states)
    late = order[:0] if step is None else _late_starts(table, order[np.append(True, ~same)])
    first[late] = False
    if len(rank) >= _FEWEST_EPISODES:
        block[:] = episode % BLOCKS
    else:  # too few episodes to resample, so they are cut into stretches
        block[order] = np.arange(rows) * BLOCKS // rows
    return block, then, first, len(late)
