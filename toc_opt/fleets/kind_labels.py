"""The labels of one kind of unit, and the way between them and the engine's positions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.core.queries import NOBODY, Queries
from toc_opt.errors import InputError, unknown
from toc_opt.fleets.dispatching import ENDED
from toc_opt.fleets.packing import packed, unpacked
from toc_opt.fleets.units import UnitModel
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, normalised
from toc_opt.tables.factors import Factors
from toc_opt.tables.labels import label, label_among

_NO_PAIR = -1
"""Pads the hidden values of a state that has fewer than the most."""


@dataclass(frozen=True, eq=False, kw_only=True)
class KindLabels:
    """What a dispatcher needs of a unit's problem in order to speak the user's language.

    Attributes
    ----------
    can_end : bool
        Whether it has terminal states or a horizon.
    pair_hidden : ndarray of shape (states of the core, most pairs of a state)
        The position in `hidden` of each pair's value.
    drawn : ndarray of shape (states of the core, signals, most pairs of a state)
        The chance of each pair after a signal, where hidden values are drawn afresh. It is empty
        where they persist, since the engine then follows them.
    """

    name: str
    states: tuple[str, ...]
    terminal: tuple[str, ...]
    can_end: bool
    factors: Factors
    queries: Queries
    actions: tuple[str, ...]
    hidden: tuple[str, ...]
    pair_hidden: IntArray
    drawn: FloatArray

    @classmethod
    def of(cls, problem: Problem, unit: UnitModel) -> "KindLabels":
        core = unit.core
        [hidden] = core.hidden.values()
        place = np.arange(core.pairs) - core.first_pair[core.pair_state]
        states, signals, _ = core.shape
        pair_hidden = np.full((states, place.max() + 1), _NO_PAIR)
        pair_hidden[core.pair_state, place] = hidden.codes
        drawn = np.zeros(0)
        if core.draw is not None:
            joint = np.zeros((states, signals, place.max() + 1))
            joint[core.pair_state, :, place] = core.draw[:, None] * core.says
            drawn = normalised(joint, otherwise=joint[:, [NOBODY]])
        return cls(
            name=unit.name,
            states=problem.states,
            terminal=problem.terminal,
            can_end=bool(problem.terminal or problem.rules.horizon),
            factors=problem.factors,
            queries=problem.queries,
            actions=problem.actions,
            hidden=tuple(hidden.names),
            pair_hidden=pair_hidden,
            drawn=drawn,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return plain data. What has an order is a list, since JSON tools may reorder keys."""
        factors = self.factors.to_dict().items()
        humans = zip(self.queries.humans, self.queries.advice, strict=True)
        return {
            "name": self.name,
            "states": list(self.states),
            "terminal": list(self.terminal),
            "can_end": self.can_end,
            "factors": [{"name": name, "values": values} for name, values in factors],
            "humans": [{"name": name, "advice": list(advice)} for name, advice in humans],
            "actions": list(self.actions),
            "hidden": list(self.hidden),
            "pair_hidden": packed(self.pair_hidden),
            "drawn": packed(self.drawn),
        }

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "KindLabels":
        humans = {human["name"]: tuple(human["advice"]) for human in entry["humans"]}
        return cls(
            name=entry["name"],
            states=tuple(entry["states"]),
            terminal=tuple(entry["terminal"]),
            can_end=entry["can_end"],
            factors=Factors.of({factor["name"]: factor["values"] for factor in entry["factors"]}),
            queries=Queries(tuple(humans), tuple(humans.values())),
            actions=tuple(entry["actions"]),
            hidden=tuple(entry["hidden"]),
            pair_hidden=unpacked(entry["pair_hidden"]),
            drawn=unpacked(entry["drawn"]),
        )

    @cached_property
    def state_position(self) -> dict[str, int]:
        """The position of each state by its label, which is `ENDED` for a terminal one."""
        running = {state: at for at, state in enumerate(self.states)}
        return running | dict.fromkeys(self.terminal, ENDED)

    @cached_property
    def _signal(self) -> dict[str, dict[str, int]]:
        by_human: dict[str, dict[str, int]] = {}
        for signal, (human, advice) in enumerate(self.queries.signals()):
            by_human.setdefault(human, {})[advice] = signal
        return by_human

    def state(self, given: Any) -> int:
        """Return the position of a state, or `ENDED` for a terminal state or a blank."""
        if isinstance(given, Mapping):
            given = self._state_in(given)
        name = label_among(given, self.state_position)
        if name in self.state_position:
            return self.state_position[name]
        if name:
            raise unknown("state", name, self.states + self.terminal)
        if not self.can_end:
            raise InputError(
                "it has no state, and its episode never ends; give its state, or call leave"
            )
        return ENDED

    def _state_in(self, record: Mapping[str, Any]) -> Any:
        """Return the state in a record: under the key "state", or else from its factors."""
        named = record.get("state")
        if label(named) or ("state" in record and not self.factors):
            return named
        if not self.factors:
            raise InputError("its states have no factors; give a label, or a column 'state'")
        if all(name in record and not label(record[name]) for name in self.factors.names):
            return None
        return self.factors.label(record)

    def signal(self, human: str, advice: Any) -> int:
        """Return the signal that a human's advice is. No answer is silence."""
        signals = self._signal[human]
        name = label_among(self.queries.reply(human, advice), signals)
        if name in signals:
            return signals[name]
        if name:
            raise InputError(f"from {human!r}, {unknown('advice', name, list(signals))}")
        return NOBODY

    def action(self, given: Any) -> int:
        """Return the position of an action."""
        name = label_among(given, self.actions)
        if name not in self.actions:
            raise unknown("action", name, self.actions)
        return self.actions.index(name)

    def belief(self, state: int, signal: int, followed: FloatArray) -> dict[str, float]:
        """Return the chance of each hidden value in a state of the core, after a signal.

        The engine's own belief is `followed`, which has already taken the signal in.
        """
        chances = self.drawn[state, signal] if self.drawn.size else followed
        pairs = zip(self.pair_hidden[state], chances.tolist(), strict=False)
        return {self.hidden[value]: chance for value, chance in pairs if value != _NO_PAIR}
