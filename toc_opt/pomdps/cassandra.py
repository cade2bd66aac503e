"""Reading Cassandra's ``.pomdp`` format.

A file is a list of statements, each a keyword and a colon. A T, O or R statement is an *entry*. It
names its first few *fields*, such as the action and the state, and gives values for all the rest.
"""

import math
from pathlib import Path

import numpy as np

from toc_opt.errors import unknown
from toc_opt.pomdps.cassandra_tables import EVERY, EntryTables, Field
from toc_opt.pomdps.cassandra_words import (
    AXES,
    KEYWORDS,
    SPECIAL_VALUES,
    START_MODES,
    WordCursor,
    is_number,
    is_whole_number,
)
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.problems.indexing import rescaling
from toc_opt.support.arrays import FloatArray, normalised
from toc_opt.support.files import PathLike, read_text

_MOST_LABELS = 100_000

_MOST_DIGITS = 9
"""A longer count or position is over every limit, and Python may refuse to convert it."""

_FIELD_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_SPELLINGS = {keyword.lower(): keyword for keyword in KEYWORDS}


def load_pomdp(path: PathLike, discount: float | None = None) -> Pomdp:
    """Read a ``.pomdp`` file, with another discount if one is given.

    Parameters
    ----------
    path : str or Path
    discount : float, optional
        In place of the file's.
    """
    parser = _PomdpParser(WordCursor(read_text(path), Path(path).name))
    return parser.read(Path(path).stem, discount)


class _PomdpParser:
    """Takes in the statements one by one.

    Attributes
    ----------
    given : set of str
        The settings met so far.
    positions : dict
        For each axis, the position of each of its labels.
    """

    def __init__(self, words: WordCursor) -> None:
        self.words = words
        self.given: set[str] = set()
        self.positions: dict[str, dict[str, int]] = {}
        self.discount = math.nan
        self.minimise = False
        self.start_at = 0
        self.start_mode = ""
        self.tables: EntryTables | None = None

    def read(self, name: str, discount: float | None) -> Pomdp:
        while self.words.peek():
            self._statement()
        self._require(*AXES)
        if discount is None:
            self._require("discount")
            discount = self.discount
        if self.tables is None:
            raise self.words.error("the file has no T or O entries")
        transition = self.tables.transitions()
        observe = self.tables.observations()
        values = self.tables.expected_rewards(transition, observe)
        return Pomdp(
            name=name,
            discount=discount,
            states=self._labels("states"),
            actions=self._labels("actions"),
            observations=self._labels("observations"),
            start=self._start(),
            transition=transition,
            observe=observe,
            reward=-values if self.minimise else values,
            minimise=self.minimise,
        )

    def _labels(self, axis: str) -> tuple[str, ...]:
        return tuple(self.positions[axis])

    def _shape(self, axes: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(len(self.positions[axis]) for axis in axes)

    def _require(self, *keywords: str) -> None:
        for keyword in keywords:
            if keyword not in self.given:
                raise self.words.error(f"'{keyword}:' must come before this point")

    def _statement(self) -> None:
        words = self.words
        keyword = self._keyword()
        if keyword == "start" and words.peek().lower() in START_MODES:
            self.start_mode = words.take("':'").lower()
        if words.take("':'") != ":":
            raise words.error(f"expected ':' after {keyword}")
        if keyword in _FIELD_AXES:
            self._entry(keyword)
        else:
            self._setting(keyword)

    def _keyword(self) -> str:
        word = self.words.take("a statement")
        if word.lower() in _SPELLINGS:
            return _SPELLINGS[word.lower()]
        if is_number(word):
            raise self.words.error(f"a number too many: {word}")
        raise self.words.error(unknown("keyword", word, KEYWORDS))

    def _setting(self, keyword: str) -> None:
        words = self.words
        if keyword in self.given:
            raise words.error(f"{keyword} is given twice")
        self.given.add(keyword)
        if keyword == "discount":
            self.discount = min(float(words.take_numbers((), probabilities=True)), 1.0)
        elif keyword == "values":
            word = words.take("reward or cost")
            kind = word.lower().removesuffix("s")
            if kind not in ("reward", "cost"):
                raise words.error(unknown("kind of values", word, ("reward", "cost")))
            self.minimise = kind == "cost"
        elif keyword == "start":  # it may come before the states, so it is read later
            self.start_at = words.at
            words.take_rest()
        else:
            self.positions[keyword] = self._axis(keyword)

    def _axis(self, axis: str) -> dict[str, int]:
        """Read a count or a list of names, and return the position of each label."""
        labels = self.words.take_rest()
        if len(labels) == 1 and is_whole_number(labels[0]):
            count = labels[0]
            if len(count) > _MOST_DIGITS or int(count) > _MOST_LABELS:
                raise self.words.error(
                    f"{count[:20]} {axis} are over the limit of {_MOST_LABELS:,}"
                )
            labels = [str(number) for number in range(int(count))]
        positions = {label: at for at, label in enumerate(labels)}
        has_symbol = "*" in positions or ":" in positions
        if not labels or len(positions) < len(labels) or has_symbol:
            raise self.words.error(f"{axis} needs a count, or distinct names")
        return positions

    def _field(self, axis: str, word: str) -> Field:
        """Return the position that a name or a number stands for, or all of them for ``*``."""
        positions = self.positions[axis]
        if word in positions:
            return positions[word]
        if word == "*":
            return EVERY
        if is_whole_number(word) and len(word) <= _MOST_DIGITS and int(word) < len(positions):
            return int(word)
        raise self.words.error(unknown(axis.removesuffix("s"), word, list(positions)))

    def _start(self) -> FloatArray:
        """Return the start, for which the cursor goes back to its statement for a while."""
        states = len(self.positions["states"])
        if "start" not in self.given:
            return normalised(np.ones(states))
        resume_at = self.words.at
        self.words.at = self.start_at
        given = self.words.take_rest()
        if self._is_distribution(given):
            start = self._start_distribution(len(given))
        else:
            start = self._start_among(given)
        self.words.at = resume_at
        return start

    def _is_distribution(self, given: list[str]) -> bool:
        """Return whether a start's words are probabilities. A lone number may be a state."""
        if self.start_mode or not all(map(is_number, given)):
            return False
        if len(given) != 1:
            return True
        return len(self.positions["states"]) == 1 and float(given[0]) > 0

    def _start_distribution(self, numbers: int) -> FloatArray:
        states = len(self.positions["states"])
        self.words.at = self.start_at
        chances = self.words.take_numbers((states,), probabilities=True)
        if numbers > states:
            raise self.words.error(f"the start has {numbers} numbers for {states} states")
        wrong, _ = rescaling(chances.sum(keepdims=True))
        if wrong[0]:
            raise self.words.error(f"the start sums to {chances.sum():.10g}; expected 1")
        return normalised(chances)

    def _start_among(self, names: list[str]) -> FloatArray:
        """Return the uniform start over some states, or over all but those."""
        chosen = np.zeros(len(self.positions["states"]), dtype=bool)
        if not self.start_mode and [name.lower() for name in names] == ["uniform"]:
            chosen[:] = True
        else:
            for name in names:
                chosen[self._field("states", name)] = True
        if self.start_mode == "exclude":
            chosen = ~chosen
        if not chosen.any():
            raise self.words.error("the start has no states")
        return normalised(chosen.astype(float))

    def _entry(self, key: str) -> None:
        if self.tables is None:
            self._require(*AXES)
            self.tables = EntryTables(
                actions=self._labels("actions"),
                states=self._labels("states"),
                observations=self._labels("observations"),
                error=self.words.error,
            )
        line = self.words.line
        axes = _FIELD_AXES[key]
        fields = self._fields(axes)
        shape = self._shape(axes[len(fields) :])
        if key != "R":
            self.tables.set_probabilities(key, fields, self._probabilities(key, shape), line)
            return
        if shape and self.words.numbers_ahead() == 1:  # one reward, whatever follows
            fields += [EVERY] * len(shape)
            shape = ()
        if len(fields) < 2:
            raise self.words.error("R needs an action and a state")
        self.tables.set_reward(fields, self.words.take_numbers(shape, probabilities=False))

    def _fields(self, axes: tuple[str, ...]) -> list[Field]:
        """Read the fields that an entry names, and any colon before its values."""
        words = self.words
        fields = [self._field(axes[0], words.take("an action"))]
        while words.peek() == ":":
            words.take("':'")
            later_axes = axes[len(fields) :]
            if not later_axes or not self._field_comes_next(later_axes):
                break
            fields.append(self._field(later_axes[0], words.take("a name or a number")))
        return fields

    def _field_comes_next(self, axes: tuple[str, ...]) -> bool:
        """Return whether a colon is followed by a field of the first of some axes, not by values.

        Where a row of whole numbers could be either, it is a row if it starts on a new line.
        """
        words = self.words
        if words.peek(1) == ":":
            return True
        word = words.peek()
        is_label = word in self.positions[axes[0]]
        if not is_number(word):
            return is_label or word.lower() not in SPECIAL_VALUES
        shape = self._shape(axes)
        numbers = words.numbers_ahead()
        could_be_values = numbers in (1, math.prod(shape))
        if not could_be_values or words.peek(1).lower() in SPECIAL_VALUES:
            return True
        could_be_field = (word.isdigit() or is_label) and numbers == 1 + math.prod(shape[1:])
        return could_be_field and words.next_is_on_same_line

    def _probabilities(self, key: str, shape: tuple[int, ...]) -> FloatArray | float:
        """Read the values of a T or O entry, as numbers or as the word that stands for them."""
        word = self.words.peek().lower()
        if word == "uniform" and shape:
            self.words.take(word)
            return 1 / shape[-1]
        if word == "identity" and len(shape) == 2 and shape[0] == shape[1]:
            self.words.take(word)
            return np.eye(shape[0])
        if word == "reset" and key == "T" and len(shape) == 1:
            self.words.take(word)
            return self._start()
        return self.words.take_numbers(shape, probabilities=True)
