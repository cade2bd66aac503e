"""A process of factors and their moves, and the search for the pairs that it can reach.

The key of a pair is ``state * hidden_values + hidden``, from the keys of its seen and its hidden
factors.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from toc_opt.problems.moves import ListedOutcomes, Move
from toc_opt.problems.stages import MoveStage, check_pairs, decoded

_PAIRS_PER_ROUND = 4000
"""The search follows so many at a time: enough to pay for the array calls."""


@dataclass(frozen=True, kw_only=True)
class Process:
    """Variables with whole-number codes, and the moves that set them.

    Attributes
    ----------
    seen, hidden : tuple of str
        The factors. Moves set ``next_FACTOR``, and may depend on those of `CHOICE`.
    values : mapping from variable to its labels
        A factor's may grow as moves are made, up to its entry in `sizes`.
    first, moves : sequence of Move
        Those of the start, and of a step, with parents ahead of their children.
    payoff : Move
        Its one outcome has the reward, or the cost, as its weight.
    advice : mapping from the key of a human's table to a Move
    is_terminal : callable, optional
        Of the codes of a state's seen factors.
    """

    seen: tuple[str, ...]
    hidden: tuple[str, ...]
    values: Mapping[str, Sequence[str]]
    sizes: Mapping[str, int]
    first: Sequence[Move]
    moves: Sequence[Move]
    payoff: Move
    advice: Mapping[str, Move]
    is_terminal: Callable[[tuple[int, ...]], bool] | None = None

    @property
    def factors(self) -> tuple[str, ...]:
        return self.seen + self.hidden

    @property
    def hidden_values(self) -> int:
        """How many keys the hidden factors have."""
        return math.prod(self.sizes[name] for name in self.hidden)

    def stage(
        self, inputs: Sequence[str], moves: Sequence[Move], outputs: Sequence[str] = ()
    ) -> MoveStage:
        """Return some moves as a stage, from and to factors or their next values."""
        sizes = {name: self.sizes[name] for name in self.factors}
        sizes |= {f"next_{name}": self.sizes[name] for name in self.factors}
        return MoveStage(inputs, moves, outputs, sizes)

    def after_any_choice(self, moves: Sequence[Move]) -> list[Move]:
        """Return some moves, led by one to every action and, if it matters, to every query."""
        by_query = any(move.depends_on(["human"]) for move in moves)
        chosen = ("action", "human") if by_query else ("action",)
        return [*map(self._to_every_value, chosen), *moves]

    def _to_every_value(self, variable: str) -> Move:
        values = len(self.values[variable])
        outcomes = ListedOutcomes.without_parents(np.arange(values), np.ones(values))
        return Move(variable, (), variable, outcomes)


def _next(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"next_{name}" for name in names)


@dataclass(frozen=True)
class ProcessStages:
    """The moves of a process, in stages.

    Attributes
    ----------
    start : MoveStage
        From nothing to pairs.
    step : MoveStage
        From pairs, by each choice, to pairs; or where there is a `draw`, to states.
    draw : MoveStage, optional
        From states to pairs, where the hidden factors are drawn afresh.
    step_by_state : MoveStage, optional
        The step from states, where there is a `draw` and no move depends on what it gives.
    """

    start: MoveStage
    step: MoveStage
    draw: MoveStage | None = None
    step_by_state: MoveStage | None = None

    @classmethod
    def of(cls, process: Process) -> "ProcessStages":
        next_seen = _next(process.seen)
        next_hidden = _next(process.hidden)
        next_factors = next_seen + next_hidden
        seen_moves = [move for move in process.moves if move.output in next_seen]
        hidden_moves = [move for move in process.moves if move.output in next_hidden]
        noise_moves = [move for move in process.moves if move.output not in next_factors]
        start = process.stage((), process.first, next_factors)

        forgets = all(parent in next_factors for move in hidden_moves for parent in move.parents)
        shows_in_state = any(move.depends_on(next_hidden) for move in seen_moves)
        if shows_in_state or not forgets:
            moves = process.after_any_choice(process.moves)
            return cls(start, process.stage(process.factors, moves, next_factors))

        moves = process.after_any_choice([*noise_moves, *seen_moves])
        step_by_state = None
        if not any(move.depends_on(process.hidden) for move in moves):
            step_by_state = process.stage(process.seen, moves, next_seen)
        return cls(
            start,
            step=process.stage(process.factors, moves, next_seen),
            draw=process.stage(next_seen, hidden_moves, next_factors),
            step_by_state=step_by_state,
        )


class ReachableKeys(NamedTuple):
    """The sorted keys of the pairs, of the states that are drawn in, and of the terminal states."""

    pairs: Any
    drawn_in: Any
    terminal: Any


def reachable_keys(process: Process, stages: ProcessStages) -> ReachableKeys:
    """Search from the start under every action, counting the transitions but keeping none."""
    pairs: set[int] = set()
    drawn_in: set[int] = set()
    terminal: set[int] = set()
    is_terminal = process.is_terminal
    seen_sizes = [process.sizes[name] for name in process.seen]
    hidden_values = process.hidden_values

    def without_terminal(keys: set[int], keys_per_state: int) -> set[int]:
        """Return the keys of pairs or states that go on, and note the states of the others."""
        if is_terminal is None:
            return keys
        ended = {
            key for key in keys if is_terminal(tuple(decoded(key // keys_per_state, seen_sizes)))
        }
        terminal.update(key // keys_per_state for key in ended)
        return keys - ended

    # If nothing ends, each outcome is a pair that has transitions of its own.
    onward = stages.step.fewest if is_terminal is None else 0
    new_pairs = without_terminal(stages.start.reached({0}, onward), hidden_values)
    waiting: list[int] = []
    while new_pairs or waiting:
        pairs |= new_pairs
        check_pairs(len(pairs) + len(terminal))
        stages.step.expect(new_pairs)
        waiting += new_pairs
        # The newest pairs lead to most that is unknown, so an excess shows soonest this way.
        reached = stages.step.reached(set(waiting[-_PAIRS_PER_ROUND:]), onward)
        del waiting[-_PAIRS_PER_ROUND:]
        if stages.draw is None:
            new_pairs = without_terminal(reached - pairs, hidden_values)
        else:
            new_states = without_terminal(reached - drawn_in, keys_per_state=1)
            drawn_in |= new_states
            stages.draw.expect(new_states)
            new_pairs = stages.draw.reached(new_states, onward) - pairs

    def in_order(keys: set[int]) -> Any:
        return np.array(sorted(keys), dtype=stages.start.key_type)

    return ReachableKeys(in_order(pairs), in_order(drawn_in), in_order(terminal))
