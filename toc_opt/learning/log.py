"""Reading a log, and boiling it down to counts."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from toc_opt.arrays import FloatArray, IntArray
from toc_opt.errors import InputError, listing, unknown
from toc_opt.problems.options import check_keys, label_list
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table

LOG = Schema(
    "log",
    ("state", "advice", "action", "next_state", "episode"),
    ("reward", "step", "probability"),
    optional=("episode", "step", "probability"),
    blank=("advice", "action", "next_state", "reward", "step", "probability"),  # for padding
    others=True,
)
BLOCKS = 100
_FEWEST_EPISODES = 40
_FEWEST_STARTS = 30


@dataclass(frozen=True, eq=False)
class Counts:
    """Rows of a log that agree in block and labels, merged. Advice is -1 where none was heard.

    A *block* is a group of whole episodes, and the unit of resampling. `weight` counts rows by
    the inverse of their logged probability, `reward` is their weighted total, and `starts`
    counts those that began an episode. `next_state` runs over states and then terminal states.
    """

    states: tuple[str, ...]
    terminal: tuple[str, ...]
    advice_labels: tuple[str, ...]
    actions: tuple[str, ...]
    block: IntArray
    state: IntArray
    advice: IntArray
    action: IntArray
    next_state: IntArray
    next_advice: IntArray
    count: FloatArray
    weight: FloatArray
    reward: FloatArray
    starts: FloatArray

    def weighted(self, times: FloatArray) -> "Counts":
        """Return the counts with each block taken so many times."""
        each = times[self.block]
        return replace(
            self,
            count=each * self.count,
            weight=each * self.weight,
            reward=each * self.reward,
            starts=each * self.starts,
        )

    def to_table(self) -> Table:
        advice = ("", *self.advice_labels)
        labels = {
            "block": Labels(self.block, tuple(map(str, range(self.block.max() + 1)))),
            "state": Labels(self.state, self.states),
            "advice": Labels(self.advice + 1, advice),
            "action": Labels(self.action, self.actions),
            "next_state": Labels(self.next_state, self.states + self.terminal),
            "next_advice": Labels(self.next_advice + 1, advice),
        }
        return Table(
            "counts", labels, {part.name: getattr(self, part.name) for part in fields(self)[-4:]}
        )

    @classmethod
    def of(
        cls,
        table: Table,
        states: tuple[str, ...],
        terminal: tuple[str, ...],
        advice: tuple[str, ...],
        actions: tuple[str, ...],
    ) -> "Counts":
        """Return the counts that `to_table` gave, against a problem's labels."""
        for name in ("count", "weight", "starts"):
            table.refuse(table.numbers[name] < 0, "is negative", name)
        return cls(
            states,
            terminal,
            advice,
            actions,
            table.positions("block", tuple(map(str, range(BLOCKS)))),
            table.positions("state", states),
            table.positions("advice", ("", *advice)) - 1,
            table.positions("action", actions),
            table.positions("next_state", states + terminal),
            table.positions("next_advice", ("", *advice)) - 1,
            *(table.numbers[name] for name in ("count", "weight", "reward", "starts")),
        )


@dataclass(frozen=True, eq=False)
class Log:
    """A log's counts, what its columns allow, and notes on the rows that were set aside."""

    counts: Counts
    sequenced: bool
    has_probabilities: bool
    notes: tuple[str, ...]


def read_log(
    source: Any, terminal: Sequence[Any] = (), columns: Mapping[str, str] | None = None
) -> Log:
    """Read a log. `columns` gives the user's heading for any column that has another name."""
    check_keys("columns", columns or {}, LOG.labels + LOG.numbers)
    table = read_table(source, replace(LOG, renamed=columns or {}))
    if not len(table):
        raise InputError(f"{table.name}: there are no rows")
    ends, arrivals = tuple(label_list("terminal", terminal).names), table.labels["next_state"].names
    for end in (end for end in ends if end not in arrivals):
        raise InputError(f"terminal: {unknown('next_state', end, arrivals)}")
    table, ends, notes = _without_padding(table, ends)
    states, actions = table.labels["state"].used(), table.labels["action"].used()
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
    weight = None
    if "probability" in table:
        logged = table.numbers["probability"]
        table.refuse((logged <= 0) | (logged > 1), "is outside (0, 1]", "probability")
        weight = 1 / logged
    block, then, first, late = _sequence(table, state, arrives, heard, len(states))
    if late:
        notes.append(
            f"{late:,} episodes lack their first rows, and are left out of the start distribution."
        )
    codes = (block, state, heard, table.positions("action", actions), arrives, then)
    reward = table.numbers["reward"] if weight is None else weight * table.numbers["reward"]
    sequenced = "episode" in table or "step" in table
    del table
    shape = (
        BLOCKS,
        len(states),
        len(advice) + 1,
        len(actions),
        len(states) + len(ends),
        len(advice) + 1,
    )
    if np.prod(shape, dtype=float) >= 2**63:
        raise InputError(
            f"log: {len(states):,} states, {len(advice):,} kinds of advice and "
            f"{len(actions):,} actions are too many"
        )
    key = np.zeros(len(state), dtype=np.int64)
    for code, size in zip(codes, shape, strict=True):
        key *= size
        key += code
    del codes, block, state, heard, arrives, then
    keys = np.sort(key)
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    which = np.searchsorted(keys, key)
    block, state, heard, action, arrives, then = (
        x.astype(np.int32) for x in np.unravel_index(keys, shape)
    )
    count, total, earned, starts = (
        np.bincount(which, x).astype(float) for x in (None, weight, reward, first)
    )
    counts = Counts(
        states,
        ends,
        advice,
        actions,
        block,
        state,
        heard - 1,
        action,
        arrives,
        then - 1,
        count,
        total,
        earned,
        starts,
    )
    return Log(counts, sequenced, weight is not None, tuple(notes))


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
