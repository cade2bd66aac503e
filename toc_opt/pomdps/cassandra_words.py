"""The words of a ``.pomdp`` file, and a cursor that takes them in turn."""

import math
import re

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray

AXES = ("states", "actions", "observations")
KEYWORDS = ("discount", "values", *AXES, "start", "T", "O", "R")
START_MODES = ("include", "exclude")
SPECIAL_VALUES = ("uniform", "identity", "reset")

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_LONE_SIGN = re.compile(r"(?<!\S)([+-])\s+(?=[\d.])")
_SEPARATOR = re.compile(r"[,;](?!\S)")

_MOST_PROBABILITY = 1 + 1e-5
"""A probability may be as far above one as a row's sum may."""


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def is_whole_number(word: str) -> bool:
    return word.isascii() and word.isdigit()


def _words_of(line: str) -> list[str]:
    """Return a line's words, with each colon as one, and without its comment and separators."""
    code = line.partition("#")[0].replace(":", " : ").replace("\N{MINUS SIGN}", "-")
    # Most lines need neither substitution, and these tests are far quicker than the patterns.
    if "," in code or ";" in code:
        code = _SEPARATOR.sub("", code)
    if "- " in code or "+ " in code:
        code = _LONE_SIGN.sub(r"\1", code)
    return code.split()


class WordCursor:
    """Reads words in order, and knows their lines for the errors.

    Attributes
    ----------
    at : int
        The position of the next word.
    """

    def __init__(self, text: str, file_name: str) -> None:
        self.file_name = file_name
        self.at = 0
        self._words: list[str] = []
        self._lines: list[int] = []
        for number, line in enumerate(text.split("\n"), 1):
            words = _words_of(line)
            self._words += words
            self._lines += [number] * len(words)

    @property
    def line(self) -> int:
        """The line of the word that was last taken."""
        return self._lines[max(self.at - 1, 0)] if self._lines else 1

    @property
    def next_is_on_same_line(self) -> bool:
        return self._lines[self.at] == self.line

    def error(self, message: object, line: int | None = None) -> InputError:
        """Return an error at a line, by default that of the last word taken."""
        return InputError(f"{self.file_name}, line {line or self.line}: {message}")

    def peek(self, ahead: int = 0) -> str:
        """Return a word that is still to come, or nothing past the end."""
        at = self.at + ahead
        return self._words[at] if at < len(self._words) else ""

    def take(self, wanted: str) -> str:
        """Return the next word. `wanted` describes it, in case the file has ended."""
        if self.at >= len(self._words):
            raise self.error(f"the file ends where {wanted} was expected")
        self.at += 1
        return self._words[self.at - 1]

    def take_rest(self) -> list[str]:
        """Take the words up to the next statement."""
        first = self.at
        while self.peek() and not self._at_statement():
            self.at += 1
        return self._words[first : self.at]

    def _at_statement(self) -> bool:
        if self.peek(1) == ":":
            return True
        return self.peek().lower() == "start" and self.peek(1).lower() in START_MODES

    def numbers_ahead(self) -> int:
        """Return how many numbers come next."""
        count = 0
        while is_number(self.peek(count)):
            count += 1
        return count

    def take_numbers(self, shape: tuple[int, ...], *, probabilities: bool) -> FloatArray:
        count = math.prod(shape)
        values = []
        for _ in range(count):
            word = self.take("a number")
            value = float(word) if is_number(word) else math.nan
            if not math.isfinite(value):
                expected = f"{count} numbers" if count > 1 else "a number"
                raise self.error(f"expected {expected}, and found {word!r}")
            if probabilities and not 0 <= value <= _MOST_PROBABILITY:
                raise self.error(f"{word} is outside [0, 1]")
            values.append(value)
        return np.array(values).reshape(shape)
