"""A memoryless policy, in the user's labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.arrays import FloatArray, freeze
from toc_opt.errors import InputError
from toc_opt.tables.table import Labels, Table


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """For each state: how likely to ask, how to act alone, and how to act on each advice.

    Attributes
    ----------
    ask : ndarray of shape (states,)
    alone : ndarray of shape (states, actions)
    advised : ndarray of shape (states, advice, actions)
    horizon : int, optional
        Where set, the rule depends on the step, counted from 0, and states are ``state@step``.
    """

    states: tuple[str, ...]
    advice: tuple[str, ...]
    actions: tuple[str, ...]
    ask: FloatArray
    alone: FloatArray
    advised: FloatArray
    horizon: int | None = None

    def __post_init__(self) -> None:
        states, advice, actions = len(self.states), len(self.advice), len(self.actions)
        shapes = {
            "ask": (states,),
            "alone": (states, actions),
            "advised": (states, advice, actions),
        }
        for name, shape in shapes.items():
            values = np.array(getattr(self, name), dtype=float, order="C")
            if values.shape != shape:
                raise InputError(f"policy: {name} has shape {values.shape}; expected {shape}")
            if not (values.min(initial=0) >= 0 and values.max(initial=0) <= 1):
                at = np.argwhere(~((values >= 0) & (values <= 1)))[0]
                raise InputError(
                    f"policy: {name} in state {self.states[at[0]]!r} has the probability "
                    f"{values[tuple(at)]:.10g}; expected a number in [0, 1]"
                )
            if name != "ask" and values.size:
                totals = values.reshape(-1, actions) @ np.ones(actions)
                if not 1 - 1e-9 <= totals.min() <= totals.max() <= 1 + 1e-9:
                    row = int(np.abs(totals - 1).argmax())
                    state = self.states[row * states // len(totals)]
                    raise InputError(
                        f"policy: {name} in state {state!r} sums to {totals[row]:.10g}; expected 1"
                    )
            freeze(values)
            object.__setattr__(self, name, values)

    def __repr__(self) -> str:
        return f"<Policy: asks in {np.count_nonzero(self.ask):,} of {len(self.states):,} states>"

    @property
    def randomised(self) -> Any:
        """Which states choose at random, in a part of the rule that is used."""
        mixes_alone = (self.alone.max(axis=1) < 1) & (self.ask < 1)
        mixes_advised = (self.advised.max(axis=2) < 1).any(axis=1) & (self.ask > 0)
        return (self.ask % 1 > 0) | mixes_alone | mixes_advised

    def to_dict(self, rows: Any = slice(None)) -> dict[str, dict[str, Any]]:
        """Return ``{state: {ask: p, alone: {action: p}, advised: {advice: {action: p}}}}``."""

        def choice(weights: list[float]) -> dict[str, float]:
            return {action: p for action, p in zip(self.actions, weights, strict=True) if p}

        states = Labels(np.arange(len(self.states))[rows], self.states).tolist()
        parts = (self.ask[rows].tolist(), self.alone[rows].tolist(), self.advised[rows].tolist())
        return {
            state: {
                "ask": ask,
                "alone": choice(alone),
                "advised": dict(zip(self.advice, map(choice, advised), strict=True)),
            }
            for state, ask, alone, advised in zip(states, *parts, strict=True)
        }

    def to_table(self) -> Table:
        """Return a row per probability: state, decision (ask, alone, advised), advice, action."""
        states, _, actions = self.advised.shape
        cells = np.hstack([self.ask[:, None], self.alone, self.advised.reshape(states, -1)])
        kept = cells > 0
        kept[:, 0] = True
        state, column = np.nonzero(kept)
        heard, action = np.divmod(column - 1, actions)
        labels = {"state": Labels(state, self.states)}
        if self.horizon:
            parts = [label.rpartition("@") for label in self.states]
            labels = {
                name: Labels.of(part[at] for part in parts)[state]
                for name, at in (("state", 0), ("step", 2))
            }
        labels |= {
            "decision": Labels(np.minimum(heard + 1, 2), ("ask", "alone", "advised")),
            "advice": Labels(np.maximum(heard, 0), ("", *self.advice)),
            "action": Labels(np.where(column > 0, action + 1, 0), ("", *self.actions)),
        }
        return Table("policy", labels, {"probability": cells[kept]})

    def to_frame(self) -> Any:
        """Return `to_table` as a pandas data frame."""
        return self.to_table().to_frame()
