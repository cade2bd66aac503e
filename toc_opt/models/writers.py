"""Programs as MPS, LP, NL and SDPA files. Lines are made in bulk, by Arrow.

Some numbers are written as ``0.0 - x`` or ``x + 0.0``, which never give a negative zero.
"""

from dataclasses import dataclass
from math import isqrt
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from toc_opt.models.names import Texts, joined, names
from toc_opt.models.program import Program, spans
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, entry_rows

_LINES_AT_ONCE = 1 << 20
_LP_ROWS_AT_ONCE = 100_000
"""These bound the memory that text takes before it is written. An LP row has a line per term."""


@dataclass(frozen=True, eq=False)
class _Lookup:
    """``texts[positions]``, which is spelled out only a slice at a time."""

    texts: Texts
    positions: IntArray

    def __len__(self) -> int:
        return len(self.positions)


def _either(condition: BoolArray, if_true: str, if_false: str) -> _Lookup:
    return _Lookup(pa.array([if_false, if_true]), condition.astype(np.int8))


def _part_of(field: Any, part: slice) -> Any:
    if isinstance(field, str):
        return field
    if isinstance(field, _Lookup):
        return field.texts.take(field.positions[part])
    return pa.array(field[part])


def _write_lines(file: BinaryIO, *fields: Any) -> None:
    """Write a line for each element. A field is an array, a `_Lookup`, or one text for all."""
    count = next(len(field) for field in fields if not isinstance(field, str))
    for first in range(0, count, _LINES_AT_ONCE):
        part = slice(first, first + _LINES_AT_ONCE)
        lines = joined(*(_part_of(field, part) for field in fields), "\n")
        # Arrow keeps the texts end to end in its last buffer, which may be longer than they are.
        size = pc.sum(pc.binary_length(lines)).as_py()
        file.write(lines.buffers()[-1][:size])


def write_mps(program: Program, path: Path, title: str) -> None:
    """Write free MPS that minimises minus the objective, with QCMATRIX for products."""
    columns = names(program.columns)
    objective_name = pa.array(["minus_value"], pa.large_string())
    objective_and_rows = pa.concat_arrays([objective_name, names(program.rows)])
    rows = objective_and_rows[1:]
    with path.open("wb") as file:
        file.write(f"NAME {title} FREE\nROWS\n N minus_value\n".encode())
        _write_lines(file, " ", _either(program.equal, "E", "L"), " ", rows)

        file.write(b"COLUMNS\n")
        _write_mps_columns(file, program, columns, objective_and_rows)

        file.write(b"RHS\n")
        nonzero = np.flatnonzero(program.limit)
        _write_lines(file, " RHS ", _Lookup(rows, nonzero), " ", program.limit[nonzero])

        file.write(b"BOUNDS\n")
        capped = np.flatnonzero(np.isfinite(program.upper))
        upper = program.upper[capped]
        kind = _either(upper == 0, "FX", "UP")
        _write_lines(file, " ", kind, " BOUND ", _Lookup(columns, capped), " ", upper)

        if program.nonconvex:
            _write_mps_products(file, program, columns, rows)
        file.write(b"ENDATA\n")


def _write_mps_columns(file: BinaryIO, program: Program, columns: Texts, rows: Texts) -> None:
    """Write ``column row coefficient`` for each entry. The first of `rows` is the objective."""
    width = len(program.objective)
    every_column = np.arange(width)
    # Zeros of the objective are kept: a column with no entry would be unknown to BOUNDS.
    objective = sparse.csr_array((0.0 - program.objective, every_column, [0, width]))
    matrix = sparse.vstack([objective, program.matrix], format="csr").tocsc()
    for block, span in spans(program.columns):
        entries = slice(matrix.indptr[span.start], matrix.indptr[span.stop])
        counts = np.diff(matrix.indptr)[span]
        column = _Lookup(columns, np.repeat(every_column[span].astype(np.int32), counts))
        row = _Lookup(rows, matrix.indices[entries])
        if block.integer:
            file.write(b" MARKER 'MARKER' 'INTORG'\n")
        _write_lines(file, " ", column, " ", row, " ", matrix.data[entries])
        if block.integer:
            file.write(b" MARKER 'MARKER' 'INTEND'\n")


def _write_mps_products(file: BinaryIO, program: Program, columns: Texts, rows: Texts) -> None:
    """Write a QCMATRIX section for each row with products. It holds both symmetric halves."""
    terms = program.products
    left = columns.take(terms.left)
    right = columns.take(terms.right)
    is_square = terms.left == terms.right
    value = pa.array(np.where(is_square, terms.coefficient, terms.coefficient / 2))
    begins_row = np.diff(terms.row, prepend=-1) > 0
    heading = pc.if_else(begins_row, joined("QCMATRIX ", rows.take(terms.row), "\n"), "")
    other_half = pc.if_else(is_square, "", joined("\n ", right, " ", left, " ", value))
    _write_lines(file, heading, " ", left, " ", right, " ", value, other_half)


def write_lp(program: Program, path: Path, title: str) -> None:
    """Write CPLEX's LP format, which maximises the objective."""
    columns = names(program.columns, brackets="()")
    with path.open("wb") as file:
        file.write(f"\\ {title}\nMaximize\n value:\n".encode())
        _write_lines(file, _signed(program.objective), columns)

        file.write(b"Subject To\n")
        _write_lp_rows(file, program, columns)

        file.write(b"Bounds\n")
        capped = np.flatnonzero(np.isfinite(program.upper))
        _write_lines(file, " 0 <= ", _Lookup(columns, capped), " <= ", program.upper[capped])

        if program.integer.any():
            file.write(b"General\n")
            _write_lines(file, " ", _Lookup(columns, np.flatnonzero(program.integer)))
        file.write(b"End\n")


def _write_lp_rows(file: BinaryIO, program: Program, columns: Texts) -> None:
    """Write ``name: linear terms + [ products ] <= limit`` for each row, with a term to a line."""
    rows = names(program.rows, brackets="()")
    terms = program.products
    products = joined(
        _signed(terms.coefficient), columns.take(terms.left), " * ", columns.take(terms.right)
    )
    for first in range(0, len(rows), _LP_ROWS_AT_ONCE):
        part = slice(first, first + _LP_ROWS_AT_ONCE)
        linear = _linear_terms(program.matrix[part], columns)
        starts = program.first_product[part.start : part.stop + 1]
        has_products = np.diff(starts) > 0
        quadratic = pc.if_else(has_products, joined("\n + [", _by_row(products, starts), " ]"), "")
        sense = _either(program.equal[part], "\n = ", "\n <= ")
        limit = program.limit[part] + 0.0
        _write_lines(file, " ", rows[part], ":\n", linear, quadratic, sense, limit)


def _linear_terms(matrix: Sparse, columns: Texts) -> Texts:
    """Return each row as text. The format has no empty sum, so that is zero times a variable."""
    sums = _by_row(joined(_signed(matrix.data), columns.take(matrix.indices)), matrix.indptr)
    return pc.if_else(np.diff(matrix.indptr) > 0, sums, f" 0 {columns[0]}")


def _signed(coefficients: FloatArray) -> Texts:
    """Return each coefficient as `` + 2 `` or `` - 2 ``."""
    signs = pa.array([" + ", " - "]).take((coefficients < 0).astype(np.int8))
    return joined(signs, pa.array(np.abs(coefficients)), " ")


def _by_row(terms: Texts, starts: IntArray) -> Texts:
    """Return the terms from each start to the next as one text, with a term to a line."""
    lists = pa.LargeListArray.from_arrays(pa.array(starts, pa.int64()), terms)
    return pc.binary_join(lists, pa.scalar("\n", pa.large_string()))


def write_nl(program: Program, path: Path, title: str) -> list[str]:
    """Write AMPL's NL format through Pyomo, and return the names of its variables in order."""
    from pyomo.repn.plugins.nl_writer import NLWriter

    from toc_opt.models.views.pyomo_model import pyomo_model, variables_of

    model = pyomo_model(program, title)
    with path.open("w", encoding="utf-8", newline="") as file:
        written = NLWriter().write(model, file, linear_presolve=False, scale_model=False)
    variable_ids = map(id, variables_of(model, program))
    name_of = dict(zip(variable_ids, names(program.columns).to_pylist(), strict=True))
    return [name_of[id(variable)] for variable in written.variables]


def write_sdpa(program: Program, path: Path, title: str) -> None:
    """Write SDPA's sparse format: minimise c'x such that sum(x[i] F[i]) - F[0] is semidefinite.

    Each cone is a block of the matrices F. The last block is diagonal and holds the linear rows.
    """
    width = len(program.objective)
    linear, least = _as_inequalities(program)
    sides = [isqrt(cone.shape[0]) for cone in program.cones]
    block_sizes = [*sides, -len(least)]  # a negative size marks a diagonal block
    with path.open("wb") as file:
        file.write(f"* {title}: minimises minus the value\n{width}\n{len(block_sizes)}\n".encode())
        file.write(" ".join(map(str, block_sizes)).encode() + b"\n")
        file.write(" ".join(map(repr, (0.0 - program.objective).tolist())).encode() + b"\n")
        for block, (cone, side) in enumerate(zip(program.cones, sides, strict=True), start=1):
            entries = _with_constant(np.zeros(side * side), cone)
            row, column = np.divmod(entry_rows(entries), side)
            _write_sdpa_block(file, block, entries, row, column)
        entries = _with_constant(least, linear)
        diagonal = entry_rows(entries)
        _write_sdpa_block(file, len(block_sizes), entries, diagonal, diagonal)


def _as_inequalities(program: Program) -> tuple[Sparse, FloatArray]:
    """Return A and b such that ``A @ x >= b`` states the rows and bounds. An equation takes two."""
    width = len(program.objective)
    identity = sparse.eye_array(width, format="csr")
    capped = np.isfinite(program.upper)
    matrices = [-program.matrix, program.matrix[program.equal], identity, -identity[capped]]
    limits = [-program.limit, program.limit[program.equal], np.zeros(width), -program.upper[capped]]
    return sparse.vstack(matrices, format="csr"), np.concatenate(limits)


def _with_constant(constant: FloatArray, matrix: Sparse) -> Sparse:
    """Return the matrix whose column i holds the entries of F[i], from F[0] on."""
    return sparse.hstack([sparse.csr_array(constant[:, None]), matrix], format="csr")


def _write_sdpa_block(
    file: BinaryIO, block: int, entries: Sparse, row: IntArray, column: IntArray
) -> None:
    """Write ``i block row column value`` for each entry of an upper triangle, counting from one."""
    upper = row <= column
    place = (row[upper] + 1, " ", column[upper] + 1)
    _write_lines(file, entries.indices[upper], f" {block} ", *place, " ", entries.data[upper])
