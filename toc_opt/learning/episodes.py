"""Which rows of a log are real steps, and how they join up into episodes."""

import zlib
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing
from toc_opt.learning.counts import BLOCKS
from toc_opt.support.arrays import IntArray
from toc_opt.tables.table import Labels, Table

_FEWEST_EPISODES = 40
_FEWEST_STARTS = 30


def without_padding(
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


def step_order(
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
