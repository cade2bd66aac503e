"""The T, O and R entries of a ``.pomdp`` file, gathered into arrays. A later entry overrides."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError
from toc_opt.problems.indexing import rescaling
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, entry_rows

MOST_CELLS = 30_000_000

_MOST_WILDCARD_CELLS = 1_000_000_000
"""Keeps a short file of wildcards from taking minutes to read."""

_CELLS_TO_LIST_A_REWARD = 100
_CELLS_TO_APPLY_A_REWARD = 1000
"""What an R entry counts as for each action, beside the cells that it covers."""

Field: TypeAlias = int | slice
"""A position on an axis, or `EVERY` for a wildcard."""

EVERY = slice(None)


class _RewardEntry(NamedTuple):
    """The first two to four of (action, state, next state, observation), and values by the rest."""

    fields: list[Field]
    values: FloatArray


class _RewardedOutcomes(NamedTuple):
    """What can follow one action, in order of state."""

    state: IntArray
    next_state: IntArray
    observation: IntArray
    chance: FloatArray


class EntryTables:
    """Holds T and O as dense arrays, and the R entries until it is known what can happen.

    Parameters
    ----------
    error : callable
        Makes an error from a message and a line, which is None for the line now being read.
    """

    def __init__(
        self,
        actions: Sequence[str],
        states: Sequence[str],
        observations: Sequence[str],
        error: Callable[[str, int | None], InputError],
    ) -> None:
        self.actions = actions
        self.states = states
        self._error = error
        rows = (len(actions), len(states))
        cells = len(actions) * len(states) * (len(states) + len(observations))
        if cells > MOST_CELLS:
            raise error(
                f"T and O would have {cells:,} cells, over the limit of {MOST_CELLS:,}", None
            )
        self._tables = {
            "T": np.zeros((*rows, len(states))),
            "O": np.zeros((*rows, len(observations))),
        }
        self._last_line = {key: np.zeros(rows, dtype=int) for key in self._tables}
        self._rewards: list[_RewardEntry] = []
        self._cells_covered = 0

    def set_probabilities(
        self, key: str, fields: list[Field], values: FloatArray | float, line: int
    ) -> None:
        """Take in a T or O entry."""
        table = self._tables[key]
        self._cover(table[tuple(fields)].size)
        table[tuple(fields)] = values
        self._last_line[key][tuple(fields[:2])] = line

    def set_reward(self, fields: list[Field], values: FloatArray) -> None:
        """Take in an R entry."""
        self._rewards.append(_RewardEntry(fields, values))

    def transitions(self) -> tuple[Sparse, ...]:
        return self._distributions("T")

    def observations(self) -> tuple[Sparse, ...]:
        """Return the O rows. A state that an action never leads to needs none."""
        never_reached = ~self._tables["T"].any(axis=1)
        has_no_row = ~self._tables["O"].any(axis=2)
        self._tables["O"][never_reached & has_no_row, 0] = 1
        return self._distributions("O")

    def expected_rewards(self, moves: Sequence[Sparse], observe: Sequence[Sparse]) -> FloatArray:
        """Return the mean reward of each (state, action)."""
        by_action: list[list[_RewardEntry]] = [[] for _ in moves]
        for entry in self._rewards:
            action = entry.fields[0]
            for entries in by_action if isinstance(action, slice) else [by_action[action]]:
                self._cover(_CELLS_TO_LIST_A_REWARD)
                entries.append(entry)
        columns = [
            self._expected_reward(self._outcomes(move, seen, entries), entries)
            for move, seen, entries in zip(moves, observe, by_action, strict=True)
        ]
        return np.column_stack(columns)

    def _cover(self, cells: int) -> None:
        self._cells_covered += cells
        if self._cells_covered > _MOST_WILDCARD_CELLS:
            raise self._error(
                f"the wildcards so far cover over {_MOST_WILDCARD_CELLS:,} cells, "
                "which is the limit",
                None,
            )

    def _distributions(self, key: str) -> tuple[Sparse, ...]:
        """Return a table's rows for each action, rescaled to sum to one."""
        totals = self._tables[key].sum(axis=2)
        wrong, factors = rescaling(totals)
        if wrong.any():
            action, state = np.argwhere(wrong)[0]
            raise self._error(
                f"{key} for action {self.actions[action]!r} and state {self.states[state]!r} "
                f"sums to {totals[action, state]:.10g}; expected 1",
                int(self._last_line[key][action, state]) or None,
            )
        return tuple(
            sparse.csr_array(rows * factor[:, None])
            for rows, factor in zip(self._tables[key], factors, strict=True)
        )

    def _outcomes(
        self, move: Sparse, observe: Sparse, entries: list[_RewardEntry]
    ) -> _RewardedOutcomes:
        """Return an action's outcomes, split by observation only if some entry could care."""
        state = entry_rows(move)
        if all(fields[3:] == [EVERY] for fields, _ in entries):
            return _RewardedOutcomes(state, move.indices, np.zeros_like(move.indices), move.data)
        if np.diff(observe.indptr)[move.indices].sum() > MOST_CELLS:
            raise self._error(f"rewards by observation have over {MOST_CELLS:,} outcomes", None)
        seen = observe[move.indices]
        at = entry_rows(seen)
        return _RewardedOutcomes(
            state[at], move.indices[at], seen.indices, move.data[at] * seen.data
        )

    def _expected_reward(
        self, outcomes: _RewardedOutcomes, entries: list[_RewardEntry]
    ) -> FloatArray:
        """Apply one action's R entries in order to its outcomes, and average over those."""
        states = len(self.states)
        first = np.searchsorted(outcomes.state, np.arange(states + 1))
        reward = np.zeros(len(outcomes.state))
        for fields, values in entries:
            _, state, *named = fields
            span = EVERY if isinstance(state, slice) else slice(first[state], first[state + 1])
            positions = (outcomes.next_state[span], outcomes.observation[span])
            applies = np.ones(len(positions[0]), dtype=bool)
            self._cover(len(applies) + _CELLS_TO_APPLY_A_REWARD)
            for field, position in zip(named, positions, strict=False):
                if field is not EVERY:
                    applies &= position == field
            value_index = tuple(position[applies] for position in positions[len(named) :])
            reward[span][applies] = values[value_index]
        mean = np.bincount(outcomes.state, outcomes.chance * reward, states)
        # A reward that is the same for all outcomes is kept to its last digit.
        low = np.minimum.reduceat(reward, first[:-1])
        high = np.maximum.reduceat(reward, first[:-1])
        return np.where(low == high, low, mean)
