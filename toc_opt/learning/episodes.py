"""Which rows of a log are real steps, and how they join up into episodes."""

import zlib
from typing import NamedTuple

import numpy as np

from toc_opt.errors import InputError, listing
from toc_opt.learning.counts import BLOCKS
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.table import Labels, Table

_FEWEST_EPISODES = 40
"""With fewer, the log is cut into stretches of steps for resampling."""

_FEWEST_STARTS = 30
_LEAST_SHARE_OF_STARTS = 0.1
"""With fewer first rows than both of these, a log does not tell where episodes start."""

_MOST_USUAL_GAPS = 1.5
"""Rows this far apart, in median gaps, have none between them. Months and days vary by less."""


class StepOrder(NamedTuple):
    """How the rows of a log join up.

    Attributes
    ----------
    block : ndarray of shape (rows,)
    next_advice : ndarray of shape (rows,)
        That of the next step, or zero where none is known.
    is_start : ndarray of shape (rows,)
    late_episodes : int
        How many episodes lack their first rows.
    """

    block: IntArray
    next_advice: IntArray
    is_start: BoolArray
    late_episodes: int


def without_padding(
    table: Table, ends: tuple[str, ...]
) -> tuple[Table, tuple[str, ...], list[str]]:
    """Return the rows that are real steps, the terminal states, and notes on what was dropped.

    Besides those named, a state is terminal if the log enters it and then never leaves it or
    earns anything there. Counting such rows as steps would dilute the share of asks.
    """
    state = table.labels["state"]
    arrival = table.labels["next_state"]
    earns = np.nan_to_num(table.numbers["reward"]) != 0
    moves = (arrival.positions(state.names) != state.codes) & ~arrival.blank()
    idle, earning = _absorbing_states(table, moves, earns, ends)
    ends += idle
    notes = []
    if idle:
        notes.append(f"Taken as terminal, since nothing more happens there: {listing(idle)}.")
    if earning:
        notes.append(
            f"The log never leaves {listing(earning)} but has rewards there, so those rows count "
            "as steps. If they only pad episodes, set their reward to 0."
        )
    padding = state.positions(ends) >= 0
    if padding.any():
        leaves = moves & (arrival.positions(ends) < 0)
        table.refuse(padding & leaves, "a step leaves a terminal state")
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


def _absorbing_states(
    table: Table, moves: BoolArray, earns: BoolArray, ends: tuple[str, ...]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the states besides `ends` that are entered and never left: idle, and earning."""
    state = table.labels["state"]

    def among(codes: IntArray) -> BoolArray:
        return np.bincount(codes, minlength=len(state.names)) > 0

    def named(chosen: BoolArray) -> tuple[str, ...]:
        names = (state.names[at] for at in np.flatnonzero(chosen).tolist())
        return tuple(name for name in names if name not in ends)

    reached = table.labels["next_state"][moves].positions(state.names)
    absorbing = among(reached[reached >= 0]) & ~among(state.codes[moves])
    earning = among(state.codes[earns])
    return named(absorbing & ~earning), named(absorbing & earning)


def _late_starts(table: Table, openings: IntArray) -> IntArray:
    """Return those of the episodes' first rows that come after the step where episodes begin.

    That takes steps which count from 0 or 1 in each episode. Times, and numbers that run on
    through the whole log, say nothing of missing rows.
    """
    step = table.numbers["step"]
    origin = step[openings].min()
    late: IntArray = openings[step[openings] > origin]
    if not len(late) or origin not in (0, 1):
        return late[:0]
    runs_through_log = len(np.unique(step)) == len(step)
    if runs_through_log:
        return late[:0]
    whole = len(openings) - len(late)
    if whole < min(_FEWEST_STARTS, _LEAST_SHARE_OF_STARTS * len(openings)):
        raise InputError(
            f"{table.name}: only {whole:,} of {len(openings):,} episodes have step {origin:g}, too "
            "few to tell where episodes start; if no rows are missing, count each episode's "
            f"steps from {origin:g}"
        )
    return late


def step_order(
    table: Table, state: IntArray, next_state: IntArray, advice: IntArray, states: int
) -> StepOrder:
    """Return how the rows join up. A `next_state` of `states` or more is terminal."""
    rows = len(table)
    if "episode" not in table and "step" not in table:
        return StepOrder(
            block=np.random.default_rng(0).integers(0, BLOCKS, rows, np.int8),
            next_advice=np.zeros(rows, np.int8),
            is_start=np.ones(rows, dtype=bool),
            late_episodes=0,
        )
    episode, episodes = _ranked_episodes(table)
    step = table.numbers.get("step")
    order = np.argsort(episode, kind="stable") if step is None else np.lexsort((step, episode))
    order = order.astype(np.int32)
    before = order[:-1]
    after = order[1:]
    same_episode = episode[before] == episode[after]
    has_ended = next_state[before] >= states
    follows_on = same_episode & (next_state[before] == state[after])
    linked = _links(table, order, same_episode, follows_on, has_ended)

    next_advice = np.zeros(rows, np.int32)
    next_advice[before[linked]] = advice[after[linked]]
    is_start = np.ones(rows, dtype=bool)
    is_start[after] = ~same_episode | has_ended
    openings = order[np.append(True, ~same_episode)]
    late = openings[:0] if step is None else _late_starts(table, openings)
    is_start[late] = False

    block = np.empty(rows, np.int8)
    if episodes >= _FEWEST_EPISODES:
        block[:] = episode % BLOCKS
    else:
        block[order] = np.arange(rows) * BLOCKS // rows
    return StepOrder(block, next_advice, is_start, late_episodes=len(late))


def _ranked_episodes(table: Table) -> tuple[IntArray, int]:
    """Return each row's episode, and their number.

    Ranking episodes by a hash of their labels makes blocks independent of the order of rows.
    """
    episodes = table.labels.get("episode", Labels(np.zeros(len(table), np.int32), ("",)))
    hashes = [zlib.crc32(name.encode()) for name in episodes.names]
    rank = np.argsort(np.argsort(hashes, kind="stable")).astype(np.int32)
    return rank[episodes.codes], len(rank)


def _links(
    table: Table,
    order: IntArray,
    same_episode: BoolArray,
    follows_on: BoolArray,
    has_ended: BoolArray,
) -> BoolArray:
    """Return which neighbours in `order` are successive steps, or refuse rows that disagree."""

    def refuse(faulty: BoolArray, fault: str) -> None:
        if faulty.any():
            row = table.describe(int(order[1 + faulty.argmax()]))
            raise InputError(f"{table.name}: {fault}, in the row {row}")

    if "step" not in table:
        refuse(
            same_episode & ~follows_on,
            "the state is not the next_state of the episode's row before; give a step column "
            "if rows are out of order",
        )
        return follows_on
    apart = np.diff(table.numbers["step"][order])
    remedy = "" if "episode" in table else "; give an episode column"
    refuse(same_episode & (apart == 0), f"a step appears twice in one episode{remedy}")
    one_apart = same_episode & (apart == 1)
    refuse(
        one_apart & ~follows_on & ~has_ended, "the state is not the next_state of the step before"
    )
    if one_apart.any():  # steps are counted, so a larger jump is a gap in the log
        return np.asarray(follows_on & one_apart)
    # Times jump by any amount, as over a weekend. Only the states can show that rows are missing.
    goes_on = same_episode & ~has_ended
    if follows_on[goes_on].all():
        return follows_on
    usual_gap = np.quantile(apart[goes_on], 0.5, method="lower")
    return np.asarray(follows_on & (apart < _MOST_USUAL_GAPS * usual_gap))
