"""A program as a model file states it: with a name for everything, and in the user's own sense."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from toc_opt.models.extended import ExtendedProgram
from toc_opt.models.extension import Extension
from toc_opt.models.names import Renamed, Texts, distinct_names, names, renamed
from toc_opt.models.program import Program
from toc_opt.models.quadratic_cones import with_cones_as_products
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse


@dataclass(frozen=True, eq=False, kw_only=True)
class FileProgram:
    """What a writer needs.

    Attributes
    ----------
    columns, rows : Texts
        The name of each of the program's.
    objective : str
        The name of what the file optimises, which is `sign` times what the program maximises.
    at_least : ndarray of shape (n_rows,)
        The rows that the user stated as lower limits, and that the program holds negated.
    ranged : ndarray of shape (n_ranges, 2)
        For each row of the user's with two sides, the rows of its upper and its lower one.
    quadratic : sparse matrix, optional
        ``x @ quadratic @ x / 2`` is maximised too.
    renamed : tuple
        The user's names that had to change.
    """

    program: Program
    columns: Texts
    rows: Texts
    objective: str
    sign: float
    at_least: BoolArray
    ranged: IntArray
    quadratic: Sparse | None = None
    renamed: tuple[Renamed, ...] = ()

    @property
    def matrix(self) -> Sparse:
        """The rows' coefficients as the user stated them."""
        if not self.at_least.any():
            return self.program.matrix
        matrix = self.program.matrix.copy()
        matrix.data[np.repeat(self.at_least, np.diff(matrix.indptr))] *= -1
        return matrix

    @property
    def limit(self) -> FloatArray:
        """The rows' right sides as the user stated them."""
        return np.where(self.at_least, -self.program.limit, self.program.limit) + 0.0


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """How a format states a program.

    Attributes
    ----------
    brackets : str
        The two that go round labels.
    minimises : bool
        Whether every file must.
    quadratic : bool
        Whether it has quadratic terms, which then state second-order cones.
    """

    brackets: str = "[]"
    minimises: bool = False
    quadratic: bool = True


def plain_file_program(program: Program, conventions: Conventions) -> FileProgram:
    """Return a program to which nothing was added."""
    return FileProgram(
        program=program,
        columns=names(program.columns, conventions.brackets),
        rows=names(program.rows, conventions.brackets),
        objective="minus_value" if conventions.minimises else "value",
        sign=-1.0 if conventions.minimises else 1.0,
        at_least=np.zeros(len(program.limit), dtype=bool),
        ranged=np.zeros((0, 2), dtype=np.int64),
    )


def extended_file_program(
    own: Program, extended: ExtendedProgram, extension: Extension, conventions: Conventions
) -> FileProgram:
    """Return an extended program with the user's names. `own` is the formulation's program."""
    brackets = conventions.brackets
    program = extended.program
    ranged = _ranged(extended)
    sign = -1.0 if conventions.minimises else extended.sign
    objective = extension.objective.name if extension.objective else "value"
    if sign != extended.sign:
        objective = f"minus_{objective}"

    auxiliary = len(program.objective) - extended.width
    wanted_columns = [*extension.variable_names, *_auxiliary_names(program, auxiliary)]
    wanted_rows = _added_row_names(extended, extension, ranged, first=len(own.limit))
    if conventions.quadratic:
        second_order = [batch for batch in program.vector_cones if batch.kind == "second-order"]
        wanted_rows += [batch.name for batch in second_order for _ in batch.columns]
        program = with_cones_as_products(program)

    own_columns = names(own.columns, brackets)
    own_rows = names(own.rows, brackets)
    columns = distinct_names(wanted_columns, own_columns, brackets)
    *rows, objective_name = distinct_names([*wanted_rows, objective], own_rows, brackets)
    at_least = np.zeros(len(program.limit), dtype=bool)
    at_least[: len(extended.side)] = extended.side < 0
    return FileProgram(
        program=program,
        columns=pa.concat_arrays([own_columns, pa.array(columns, pa.large_string())]),
        rows=pa.concat_arrays([own_rows, pa.array(rows, pa.large_string())]),
        objective=objective_name,
        sign=sign,
        at_least=at_least,
        ranged=ranged,
        quadratic=extended.quadratic,
        renamed=(
            *renamed("variable", wanted_columns, columns),
            *renamed("row", wanted_rows, rows),
            *renamed("objective", [objective], [objective_name]),
        ),
    )


def _ranged(extended: ExtendedProgram) -> IntArray:
    """Return the rows of the upper and the lower side of each user's row that has both."""
    upper = np.flatnonzero((extended.member >= 0) & (extended.side > 0))
    lower = np.flatnonzero(extended.side < 0)
    members = (extended.member[upper], extended.member[lower])
    _, in_upper, in_lower = np.intersect1d(*members, return_indices=True)
    return np.column_stack([upper[in_upper], lower[in_lower]])


def _auxiliary_names(program: Program, count: int) -> list[str]:
    wanted = [f"auxiliary[{at}]" for at in range(count)]
    if program.columns[-1].name == "constant":
        wanted[-1] = "constant"
    return wanted


def _added_row_names(
    extended: ExtendedProgram, extension: Extension, ranged: IntArray, first: int
) -> list[str]:
    """Return the name that is wanted for each row from `first` on."""
    of_member = [name for block in extension.rows for name in block.names]
    wanted = [of_member[member] for member in extended.member[extended.member >= 0]]
    for lower in ranged[:, 1]:
        wanted[lower - first] += ".lower"
    return wanted + list(extended.conic_rows)
