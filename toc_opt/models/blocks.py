"""The named blocks of variables and of constraints that make up a program."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows, ranges
from toc_opt.support.overtime import checkpoint
from toc_opt.tables.table import Labels


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows or columns with one name, each told apart by its labels.

    `index` holds every member's label on each axis. A block with no axes has one member.
    """

    name: str
    index: Mapping[str, Labels]

    def __post_init__(self) -> None:
        checkpoint()  # so that any formulation can be abandoned between its blocks

    def __len__(self) -> int:
        return len(next(iter(self.index.values()))) if self.index else 1

    def members(self) -> list[tuple[str, ...]]:
        """Return each member's labels."""
        if not self.index:
            return [()]
        axes = [axis.tolist() for axis in self.index.values()]
        return list(zip(*axes, strict=True))


def numbered(count: int) -> dict[str, Labels]:
    """Return the index of a block whose members have only numbers."""
    return {"number": Labels(np.arange(count), tuple(map(str, range(count))))}


class Ranges(NamedTuple):
    """The least and the most that each variable can be."""

    least: FloatArray
    most: FloatArray


@dataclass(frozen=True, eq=False)
class Columns(Block):
    """Variables, by default continuous and non-negative.

    Attributes
    ----------
    lower, upper : ndarray or float
        Their bounds, which are constraints that a solver is given.
    each, total : float
        The most that any one can be, and that their sum can be. These are facts that the
        constraints imply. No solver is given them, but they make dual bounds safe. Only
        non-negative variables have a finite `total`.
    """

    upper: FloatArray | float = np.inf
    each: float = 1.0
    total: float = np.inf
    integer: BoolArray | bool = False
    lower: FloatArray | float = 0.0


@dataclass(frozen=True, eq=False)
class Products:
    """The quadratic terms ``coefficient * x[left] * x[right]`` of each row, with left <= right."""

    row: IntArray
    left: IntArray
    right: IntArray
    coefficient: FloatArray

    @classmethod
    def of(cls, first: Sparse, second: Sparse) -> "Products":
        """Return the terms of ``(first @ x) * (second @ x)``, row by row."""
        # Each entry of `first` meets every entry in the same row of `second`.
        row = entry_rows(first)
        partners = np.diff(second.indptr)[row]
        first_entry = np.repeat(np.arange(first.nnz), partners)
        second_entry = ranges(second.indptr[row], partners)
        one = first.indices[first_entry].astype(np.int64)
        other = second.indices[second_entry].astype(np.int64)
        coefficient = first.data[first_entry] * second.data[second_entry]
        row = row[first_entry]
        del first_entry, second_entry
        return cls(row, np.minimum(one, other), np.maximum(one, other), coefficient).merged()

    def merged(self) -> "Products":
        """Return the terms sorted by row, with like ones added up."""
        checkpoint()
        width = self.right.max(initial=0) + 1
        monomials, monomial = np.unique(self.left * width + self.right, return_inverse=True)
        shape = (self.row.max(initial=0) + 1, len(monomials) + 1)
        by_monomial = csr(self.coefficient, self.row, monomial, shape)
        left, right = np.divmod(monomials[by_monomial.indices], width)
        return Products(entry_rows(by_monomial), left, right, by_monomial.data)


@dataclass(frozen=True, eq=False)
class Rows(Block):
    """Constraints ``matrix @ x + products <= limit``, or with `equal` the same as equations."""

    matrix: Sparse = None
    limit: FloatArray | float = 0.0
    equal: bool = True
    products: Sequence[Products] = ()


SomeBlock = TypeVar("SomeBlock", bound=Block)


def spans(blocks: Sequence[SomeBlock]) -> Iterator[tuple[SomeBlock, slice]]:
    """Yield each block with the positions it takes."""
    first = 0
    for block in blocks:
        yield block, slice(first, first + len(block))
        first += len(block)


def selectors(columns: Sequence[Columns]) -> dict[str, Sparse]:
    """Return, for each block, the matrix that picks its variables from all.

    Formulations call this ``x``. A matrix with a column for each variable stands for a vector of
    linear expressions, so ``x["asks"]`` reads as the variables ``asks`` themselves.
    """
    width = sum(map(len, columns))
    x = {}
    for block, span in spans(columns):
        members = np.arange(len(block))
        x[block.name] = csr(1.0, members, span.start + members, (len(block), width))
    return x


def by_member(blocks: Sequence[Block], attribute: str) -> Any:
    """Return an attribute of the blocks as one array, with an entry for each member."""
    parts = [np.broadcast_to(getattr(block, attribute), len(block)) for block in blocks]
    return np.concatenate(parts)
