"""Writing Cassandra's ``.pomdp`` format."""

import re
from collections.abc import Iterator

import numpy as np

from toc_opt.errors import UnsuitableError
from toc_opt.pomdps.cassandra_words import KEYWORDS, SPECIAL_VALUES, START_MODES
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.support.arrays import Sparse, row_sums
from toc_opt.support.files import PathLike, write_text

_RESERVED = (*KEYWORDS, *START_MODES, *SPECIAL_VALUES, "reward", "cost")
_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_STEM = 40

_ROW_ROUNDING = 1e-9
"""A row whose sum is further than this from one ends episodes."""


def save_pomdp(pomdp: Pomdp, path: PathLike) -> None:
    """Write a ``.pomdp`` file, with each reward as its expectation.

    Parameters
    ----------
    pomdp : Pomdp
    path : str or Path
    """
    ends = any(np.abs(row_sums(move) - 1).max() > _ROW_ROUNDING for move in pomdp.transition)
    if pomdp.queries or pomdp.first is not None or pomdp.forbidden is not None or ends:
        raise UnsuitableError(
            "the .pomdp format has no undiscounted queries, first observation, forbidden actions "
            "or ends of episodes, and this POMDP has"
        )
    write_text(path, "\n".join(_lines(pomdp)) + "\n")


def _lines(pomdp: Pomdp) -> Iterator[str]:
    states = _names(pomdp.states)
    actions = _names(pomdp.actions)
    observations = _names(pomdp.observations)
    yield f"discount: {float(pomdp.discount)!r}"
    yield f"values: {'cost' if pomdp.minimise else 'reward'}"
    yield f"states: {_declaration(states)}"
    yield f"actions: {_declaration(actions)}"
    yield f"observations: {_declaration(observations)}"
    yield "start: " + " ".join(map(repr, pomdp.start.tolist()))
    for at, action in enumerate(actions):
        yield from _entries(f"T: {action}", pomdp.transition[at], states, states)
        yield from _entries(f"O: {action}", pomdp.observe[at], states, observations)
        values = (pomdp.sign * pomdp.reward[:, at]).tolist()
        for state, value in zip(states, values, strict=True):
            if value != 0:
                yield f"R: {action} : {state} : * : * {value!r}"


def _entries(opening: str, matrix: Sparse, rows: list[str], columns: list[str]) -> Iterator[str]:
    cells = matrix.tocoo()
    triplets = zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True)
    for row, column, chance in triplets:
        yield f"{opening} : {rows[row]} : {columns[column]} {chance!r}"


def _names(labels: tuple[str, ...]) -> list[str]:
    """Return names that the format allows: the labels where all are, and else numbered ones."""
    are_names = all(_NAME.fullmatch(label) and label not in _RESERVED for label in labels)
    are_positions = labels == tuple(map(str, range(len(labels))))
    if are_names or are_positions:
        return list(labels)
    stems = (_NOT_IN_A_NAME.sub("_", label)[:_LONGEST_STEM] for label in labels)
    return [f"n{at}_{stem}" for at, stem in enumerate(stems)]


def _declaration(names: list[str]) -> str:
    """Return the count of names that are only positions, and otherwise the names."""
    return str(len(names)) if names[0] == "0" else " ".join(names)
