"""Whom the agent can ask, and what it can then hear."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, one_hot
from toc_opt.tables.labels import label
from toc_opt.tables.table import Labels

NOBODY = 0
"""The query that asks no human, and its one signal."""

SOLE_HUMAN = "human"
"""The name of the human of a problem that names none."""

NOTHING_TO_TELL = "(no advice)"
"""The one piece of advice of a human who only acts, and was given no table."""


@dataclass(frozen=True)
class Queries:
    """Nobody, and then each human. Signals are numbered likewise: silence, then all advice."""

    humans: tuple[str, ...]
    advice: tuple[tuple[str, ...], ...]

    def __len__(self) -> int:
        return 1 + len(self.humans)

    @cached_property
    def of_signal(self) -> IntArray:
        """The query that gives each signal."""
        return np.repeat(np.arange(len(self)), [1, *map(len, self.advice)])

    @cached_property
    def membership(self) -> FloatArray:
        """The (signals, queries) matrix that sums over each query's signals."""
        return one_hot(self.of_signal, len(self))

    @cached_property
    def signal_advice(self) -> Labels:
        """The advice of each signal, which is blank for silence."""
        return Labels.of(["", *(word for words in self.advice for word in words)])

    @property
    def all_advice(self) -> tuple[str, ...]:
        return tuple(self.signal_advice.names[1:])

    @property
    def named(self) -> bool:
        """Whether the user has named the humans."""
        return self.humans != (SOLE_HUMAN,)

    def reply(self, human: str | None, given: object) -> object:
        """Return the advice in what a running system reports of a human. A blank is no answer.

        One who only acts has nothing to report, and so has answered unless it is False.
        """
        if human not in self.humans or self.advice[self.humans.index(human)] != (NOTHING_TO_TELL,):
            return given
        return None if label(given) == label(False) else NOTHING_TO_TELL

    def human_index(self, query: IntArray) -> dict[str, Labels]:
        """Return the column that tells humans apart, if they have names."""
        return {"human": Labels(query, ("", *self.humans))} if self.named else {}

    def signals(self) -> list[tuple[str, str]]:
        """Return the human and the advice of each signal, both blank for silence."""
        humans = Labels(self.of_signal, ("", *self.humans))
        return list(zip(humans.tolist(), self.signal_advice.tolist(), strict=True))
