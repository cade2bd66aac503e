"""Reading and writing Cassandra's ``.pomdp`` format."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError, UnsuitableError, unknown
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.problems.indexing import rescaling
from toc_opt.support.arrays import FloatArray, entry_rows, normalised
from toc_opt.support.files import PathLike, read_text, write_text

MOST_CELLS = 30_000_000
_MOST_LABELS = 100_000
_MOST_WORK = 1_000_000_000
_AXES = ("states", "actions", "observations")
_KEYWORDS = ("discount", "values", *_AXES, "start", "T", "O", "R")
_RESERVED = (*_KEYWORDS, "include", "exclude", "uniform", "identity", "reset", "reward", "cost")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_FIELDS = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_EVERY = slice(None)
_SPELLINGS = {word.lower(): word for word in _KEYWORDS}
_MODES = ("include", "exclude")
_SPECIAL = ("uniform", "identity", "reset")
_LONE_SIGN = re.compile(r"(?<!\S)([+-])\s+(?=[\d.])")
_SEPARATOR = re.compile(r"[,;](?!\S)")


def load_pomdp(path: PathLike, discount: float | None = None) -> Pomdp:
    """Read a ``.pomdp`` file, with another discount if one is given.

    Parameters
    ----------
    path : str or Path
    discount : float, optional
        In place of the file's.
    """
    return _Parser(read_text(path), Path(path)).pomdp(discount)


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self.path, self.at, self.work = path, 0, 0
        self.words: list[str] = []
        self.lines: list[int] = []
        for number, line in enumerate(text.split("\n"), 1):
            code = line.partition("#")[0].replace(":", " : ").replace("\N{MINUS SIGN}", "-")
            code = _SEPARATOR.sub("", code) if "," in code or ";" in code else code
            words = (_LONE_SIGN.sub(r"\1", code) if "- " in code or "+ " in code else code).split()
            self.words += words
            self.lines += [number] * len(words)
        self.settings: dict[str, Any] = {}
        self.position: dict[str, dict[str, int]] = {}
        self.tables: dict[str, FloatArray] = {}
        self.last_line: dict[str, Any] = {}
        self.rewards: list[tuple[list[Any], Any]] = []

    def error(self, message: object, line: int | None = None) -> InputError:
        if line is None:
            line = self.lines[min(max(self.at - 1, 0), len(self.lines) - 1)] if self.lines else 1
        return InputError(f"{self.path.name}, line {line}: {message}")

    def peek(self, ahead: int = 0) -> str:
        return self.words[self.at + ahead] if self.at + ahead < len(self.words) else ""

    def take(self, wanted: str) -> str:
        if not (word := self.peek()):
            raise self.error(f"the file ends where {wanted} was expected")
        self.at += 1
        return word

    def rest(self) -> list[str]:
        """Take the words up to the next statement."""
        first = self.at
        while (
            self.peek()
            and self.peek(1) != ":"
            and not (self.peek().lower() == "start" and self.peek(1).lower() in _MODES)
        ):
            self.at += 1
        return self.words[first : self.at]

    def numbers(self, shape: tuple[int, ...], probabilities: bool) -> FloatArray:
        count, values = math.prod(shape), []
        for _ in range(count):
            word = self.take("a number")
            if not _NUMBER.fullmatch(word) or not math.isfinite(value := float(word)):
                raise self.error(
                    f"expected {f'{count} numbers' if count > 1 else 'a number'}, and "
                    f"found {word!r}"
                )
            if probabilities and not 0 <= value <= 1 + 1e-5:
                raise self.error(f"{word} is outside [0, 1]")
            values.append(value)
        return np.array(values).reshape(shape)

    def member(self, axis: str, word: str) -> Any:
        """Return the position that a name or a number stands for, or all of them for ``*``."""
        known = self.position[axis]
        if word in known or word == "*":
            return known.get(word, _EVERY)
        if word.isascii() and word.isdigit() and len(word) < 10 and int(word) < len(known):
            return int(word)
        raise self.error(unknown(axis[:-1], word, list(known)))

    def statement(self) -> None:
        keyword = self.take("a statement")
        keyword = _SPELLINGS.get(keyword.lower(), keyword)
        if keyword not in _KEYWORDS:
            raise self.error(
                f"a number too many: {keyword}"
                if _NUMBER.fullmatch(keyword)
                else unknown("keyword", keyword, _KEYWORDS)
            )
        listed = keyword == "start" and self.peek().lower() in _MODES
        mode = self.take("':'").lower() if listed else ""
        if self.take("':'") != ":":
            raise self.error(f"expected ':' after {keyword}")
        if keyword in _FIELDS:
            self.entry(keyword)
            return
        if keyword in self.settings:
            raise self.error(f"{keyword} is given twice")
        if keyword == "discount":
            self.settings[keyword] = min(float(self.numbers((), True)), 1.0)
        elif keyword == "values":
            self.settings[keyword] = (kind := self.take("reward or cost")).lower().removesuffix("s")
            if self.settings[keyword] not in ("reward", "cost"):
                raise self.error(unknown("kind of values", kind, ("reward", "cost")))
        elif keyword == "start":  # it may come before the states, so it is read later
            self.settings[keyword] = self.at, mode
            self.rest()
        else:
            self.settings[keyword] = self.axis(keyword)

    def axis(self, keyword: str) -> tuple[str, ...]:
        words = self.rest()
        if len(words) == 1 and words[0].isascii() and words[0].isdigit():
            if len(words[0]) > 9 or int(words[0]) > _MOST_LABELS:
                raise self.error(
                    f"{words[0][:20]} {keyword} are over the limit of {_MOST_LABELS:,}"
                )
            words = list(map(str, range(int(words[0]))))
        self.position[keyword] = {word: at for at, word in enumerate(words)}
        if not words or len(self.position[keyword]) < len(words) or {"*", ":"} & set(words):
            raise self.error(f"{keyword} needs a count, or distinct names")
        return tuple(words)

    def require(self, *keywords: str) -> None:
        for keyword in keywords:
            if keyword not in self.settings:
                raise self.error(f"'{keyword}:' must come before this point")

    def start(self, mode: str) -> FloatArray:
        first, words, count = self.at, self.rest(), len(self.position["states"])
        numeric = all(map(_NUMBER.fullmatch, words))
        if not mode and numeric and (len(words) != 1 or (count == 1 and float(words[0]) > 0)):
            self.at = first
            weights = self.numbers((count,), True)
            if len(words) > count:
                raise self.error(f"the start has {len(words)} numbers for {count} states")
            if rescaling(weights.sum(keepdims=True))[0][0]:
                raise self.error(f"the start sums to {weights.sum():.10g}; expected 1")
            return normalised(weights)
        chosen = np.zeros(count, dtype=bool)
        uniform = not mode and [word.lower() for word in words] == ["uniform"]
        for word in words:
            chosen[_EVERY if uniform else self.member("states", word)] = True
        chosen = ~chosen if mode == "exclude" else chosen
        if not chosen.any():
            raise self.error("the start has no states")
        return normalised(chosen.astype(float))

    def initial(self) -> FloatArray:
        if "start" not in self.settings:
            return normalised(np.ones(len(self.position["states"])))
        resume, (self.at, mode) = self.at, self.settings["start"]
        start, self.at = self.start(mode), resume
        return start

    def allocate(self) -> None:
        self.require(*_AXES)
        shapes = {key: tuple(len(self.position[axis]) for axis in _FIELDS[key]) for key in "TO"}
        if (cells := sum(map(math.prod, shapes.values()))) > MOST_CELLS:
            raise self.error(
                f"T and O would have {cells:,} cells, over the limit of {MOST_CELLS:,}"
            )
        self.tables = {key: np.zeros(shape) for key, shape in shapes.items()}
        self.last_line = {key: np.zeros(shape[:2], dtype=int) for key, shape in shapes.items()}

    def spend(self, cells: int) -> None:
        self.work += cells
        if self.work > _MOST_WORK:
            raise self.error(
                f"the wildcards so far cover over {_MOST_WORK:,} cells, which is the limit"
            )

    def numbers_ahead(self, skip: int = 0) -> int:
        """Return how many numbers come next, after some words."""
        count = 0
        while _NUMBER.fullmatch(self.peek(skip + count)):
            count += 1
        return count

    def names_next(self, axes: tuple[str, ...]) -> bool:
        """Return whether the first of some axes is named next, after a colon.

        Otherwise the colon only comes before the values. Where a row of whole numbers could be
        either, it is a row if it starts on a new line.
        """
        if self.peek(1) == ":":
            return True
        if not _NUMBER.fullmatch(word := self.peek()):
            return word in self.position[axes[0]] or word.lower() not in _SPECIAL
        sizes, count = [len(self.position[axis]) for axis in axes], self.numbers_ahead()
        if count not in (1, math.prod(sizes)) or self.peek(1).lower() in _SPECIAL:
            return True
        named = word.isdigit() or word in self.position[axes[0]]
        same_line = self.lines[self.at] == self.lines[self.at - 1]
        return named and same_line and count == 1 + math.prod(sizes[1:])

    def entry(self, key: str) -> None:
        if not self.tables:
            self.allocate()
        axes, line = _FIELDS[key], self.lines[self.at - 1]
        where = [self.member(axes[0], self.take("an action"))]
        while self.peek() == ":":
            self.at += 1
            if len(where) == len(axes) or not self.names_next(axes[len(where) :]):
                break
            where.append(self.member(axes[len(where)], self.take("a name or a number")))
        shape = tuple(len(self.position[axis]) for axis in axes[len(where) :])
        if key == "R":
            if shape and self.numbers_ahead() == 1:  # the same whatever follows
                where, shape = where + [_EVERY] * len(shape), ()
            if len(where) < 2:
                raise self.error("R needs an action and a state")
            self.rewards.append((where, self.numbers(shape, False)))
            return
        special = {
            "uniform": len(shape) > 0,
            "identity": len(shape) == 2 and shape[0] == shape[1],
            "reset": key == "T" and len(shape) == 1,
        }
        if special.get(word := self.peek().lower()):
            self.at += 1
            values: Any = (
                1 / shape[-1]
                if word == "uniform"
                else self.initial()
                if word == "reset"
                else np.eye(shape[0])
            )
        else:
            values = self.numbers(shape, True)
        self.spend(self.tables[key][tuple(where)].size)
        self.tables[key][tuple(where)] = values
        self.last_line[key][tuple(where[:2])] = line

    def distributions(self, key: str) -> tuple[Any, ...]:
        if key == "O":  # a state that an action never leads to needs no row
            unused = ~self.tables["T"].any(axis=1) & ~self.tables["O"].any(axis=2)
            self.tables["O"][unused, 0] = 1
        totals = self.tables[key].sum(axis=2)
        wrong, factors = rescaling(totals)
        if wrong.any():
            action, state = np.argwhere(wrong)[0]
            raise self.error(
                f"{key} for action {self.settings['actions'][action]!r} and state "
                f"{self.settings['states'][state]!r} sums to {totals[action, state]:.10g}; "
                "expected 1",
                int(self.last_line[key][action, state]) or None,
            )
        return tuple(
            sparse.csr_array(rows * scale[:, None])
            for rows, scale in zip(self.tables[key], factors, strict=True)
        )

    def expected_reward(
        self, move: Any, observe: Any, entries: list[tuple[list[Any], Any]]
    ) -> FloatArray:
        """Apply the R entries in order to the outcomes that can happen, and average over those."""
        detailed = any(len(where) < 4 or where[3] is not _EVERY for where, _ in entries)
        state, arrives, seen, weight = entry_rows(move), move.indices, move.indices * 0, move.data
        if detailed:
            if np.diff(observe.indptr)[arrives].sum() > MOST_CELLS:
                raise self.error(f"rewards by observation have over {MOST_CELLS:,} outcomes")
            outcomes = observe[arrives]
            row, seen = entry_rows(outcomes), outcomes.indices
            state, arrives, weight = state[row], arrives[row], weight[row] * outcomes.data
        first, reward = np.searchsorted(state, np.arange(move.shape[0] + 1)), np.zeros(len(state))
        for where, values in entries:
            span = _EVERY if where[1] is _EVERY else slice(first[where[1]], first[where[1] + 1])
            outcome = (arrives[span], seen[span])
            self.spend(len(outcome[0]) + 1000)
            hit = np.ones(len(outcome[0]), dtype=bool)
            for given, actual in zip(where[2:], outcome, strict=False):
                hit &= True if given is _EVERY else actual == given
            reward[span][hit] = values[tuple(actual[hit] for actual in outcome[len(where) - 2 :])]
        # A reward that is the same for all outcomes is kept to its last digit.
        low, high = (extreme.reduceat(reward, first[:-1]) for extreme in (np.minimum, np.maximum))
        return np.where(low == high, low, np.bincount(state, weight * reward, move.shape[0]))

    def pomdp(self, discount: float | None) -> Pomdp:
        while self.peek():
            self.statement()
        self.require(*_AXES, *["discount"] * (discount is None))
        if not self.tables:
            raise self.error("the file has no T or O entries")
        moves, observe = self.distributions("T"), self.distributions("O")
        by_action: list[list[tuple[list[Any], Any]]] = [[] for _ in moves]
        for entry in self.rewards:
            for entries in by_action if entry[0][0] is _EVERY else [by_action[entry[0][0]]]:
                self.spend(100)
                entries.append(entry)
        reward = np.column_stack(
            [self.expected_reward(*parts) for parts in zip(moves, observe, by_action, strict=True)]
        )
        minimise = self.settings.get("values") == "cost"
        return Pomdp(
            self.path.stem,
            self.settings["discount"] if discount is None else discount,
            self.settings["states"],
            self.settings["actions"],
            self.settings["observations"],
            self.initial(),
            moves,
            observe,
            -reward if minimise else reward,
            minimise,
        )


def _names(labels: tuple[str, ...]) -> list[str]:
    """Return names that the format allows: the labels where all are, and else numbered ones."""
    plain = all(re.fullmatch(r"[A-Za-z][\w-]*", x, re.ASCII) and x not in _RESERVED for x in labels)
    if plain or labels == tuple(map(str, range(len(labels)))):
        return list(labels)
    return [f"n{at}_{re.sub(r'[^A-Za-z0-9_-]', '_', x)[:40]}" for at, x in enumerate(labels)]


def save_pomdp(pomdp: Pomdp, path: PathLike) -> None:
    """Write a ``.pomdp`` file, with each reward as its expectation.

    Parameters
    ----------
    pomdp : Pomdp
    path : str or Path
    """
    ends = any(np.abs(move.sum(axis=1) - 1).max() > 1e-9 for move in pomdp.transition)
    if pomdp.queries or pomdp.first is not None or pomdp.forbidden is not None or ends:
        raise UnsuitableError(
            "the .pomdp format has no undiscounted queries, first observation, forbidden actions "
            "or ends of episodes, and this POMDP has"
        )
    names = {axis: _names(getattr(pomdp, axis)) for axis in _AXES}
    lines = [
        f"discount: {float(pomdp.discount)!r}",
        f"values: {'cost' if pomdp.minimise else 'reward'}",
    ]
    lines += [
        f"{axis}: {len(words) if words[0] == '0' else ' '.join(words)}"
        for axis, words in names.items()
    ]
    lines.append("start: " + " ".join(map(repr, pomdp.start.tolist())))
    states = names["states"]
    for at, action in enumerate(names["actions"]):
        for key, matrix in (("T", pomdp.transition[at].tocoo()), ("O", pomdp.observe[at].tocoo())):
            columns = names[_FIELDS[key][2]]
            cells = zip(matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist(), strict=True)
            lines += [f"{key}: {action} : {states[s]} : {columns[c]} {p!r}" for s, c, p in cells]
        values = (pomdp.sign * pomdp.reward[:, at]).tolist()
        lines += [
            f"R: {action} : {state} : * : * {r!r}"
            for state, r in zip(states, values, strict=True)
            if r
        ]
    write_text(path, "\n".join(lines) + "\n")
