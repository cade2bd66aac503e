"""Programs as MPS, LP, NL and SDPA files.

Some numbers are written as ``0.0 - x`` or ``x + 0.0``, which never give a negative zero.
"""

from itertools import pairwise
from math import isqrt
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from toc_opt.models.file_program import FileProgram
from toc_opt.models.names import Texts, joined
from toc_opt.models.program import Program
from toc_opt.models.text_lines import Lookup, either, write_lines
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows

_LP_ROWS_AT_ONCE = 100_000
"""This bounds the memory that text takes before it is written. An LP row has a line per term."""


def write_mps(stated: FileProgram, path: Path, title: str) -> None:
    """Write free MPS, which minimises, with QUADOBJ and QCMATRIX for quadratic terms."""
    program = stated.program
    rows = stated.rows
    limit = stated.limit
    upper_side, lower_side = stated.ranged.T
    kept = np.delete(np.arange(len(rows)), lower_side)  # RANGES states those
    with path.open("wb") as file:
        file.write(f"NAME {title} FREE\nROWS\n N {stated.objective}\n".encode())
        write_lines(file, " ", _senses(stated, kept, "L", "G", "E"), " ", Lookup(rows, kept))

        file.write(b"COLUMNS\n")
        _write_mps_columns(file, stated, kept)

        file.write(b"RHS\n")
        nonzero = kept[limit[kept] != 0]
        write_lines(file, " RHS ", Lookup(rows, nonzero), " ", limit[nonzero])

        if len(upper_side):
            file.write(b"RANGES\n")
            widths = limit[upper_side] - limit[lower_side]
            write_lines(file, " RANGE ", Lookup(rows, upper_side), " ", widths)

        file.write(b"BOUNDS\n")
        _write_mps_bounds(file, program, stated.columns)

        if stated.quadratic is not None:
            file.write(b"QUADOBJ\n")
            left, right, entries = _triangle(stated)
            write_lines(file, " ", left, " ", right, " ", entries)
        if program.nonconvex:
            _write_mps_products(file, program, stated.columns, rows)
        file.write(b"ENDATA\n")


def _senses(stated: FileProgram, rows: Any, at_most: str, at_least: str, equal: str) -> Lookup:
    """Return the word for the sense of each of some rows."""
    sense = np.where(stated.program.equal[rows], 2, stated.at_least[rows])
    return Lookup(pa.array([at_most, at_least, equal]), sense.astype(np.int8))


def _slopes(stated: FileProgram) -> FloatArray:
    """Return the linear part of the file's objective."""
    return stated.sign * stated.program.objective + 0.0


def _triangle(stated: FileProgram) -> tuple[Texts, Texts, FloatArray]:
    """Return the variables and entries of a triangle of Q, where the objective has ``x'Qx / 2``."""
    assert stated.quadratic is not None
    terms = sparse.triu((stated.quadratic + stated.quadratic.T) / 2, format="csr").tocoo()
    return stated.columns.take(terms.row), stated.columns.take(terms.col), stated.sign * terms.data


def _write_mps_columns(file: BinaryIO, stated: FileProgram, kept: IntArray) -> None:
    """Write ``column row coefficient`` for each entry of the objective and the kept rows."""
    integer = stated.program.integer
    width = len(integer)
    every_column = np.arange(width)
    # Zeros of the objective are kept: a column with no entry would be unknown to BOUNDS.
    objective = sparse.csr_array((_slopes(stated), every_column, [0, width]))
    constraints = stated.matrix[kept] if len(stated.ranged) else stated.matrix
    matrix = sparse.vstack([objective, constraints], format="csr").tocsc()
    objective_name = pa.array([stated.objective], pa.large_string())
    rows = pa.concat_arrays([objective_name, stated.rows.take(kept)])
    counts = np.diff(matrix.indptr)
    changes = np.flatnonzero(np.diff(integer)) + 1
    for first, end in pairwise([0, *changes, width]):
        entries = slice(matrix.indptr[first], matrix.indptr[end])
        positions = np.repeat(every_column[first:end].astype(np.int32), counts[first:end])
        column = Lookup(stated.columns, positions)
        row = Lookup(rows, matrix.indices[entries])
        if integer[first]:
            file.write(b" MARKER 'MARKER' 'INTORG'\n")
        write_lines(file, " ", column, " ", row, " ", matrix.data[entries])
        if integer[first]:
            file.write(b" MARKER 'MARKER' 'INTEND'\n")


def _write_mps_bounds(file: BinaryIO, program: Program, columns: Texts) -> None:
    """Write each bound but ``x >= 0``. Without one, a reader may take an integer for binary."""
    lower = program.lower
    upper = program.upper
    without_number = {
        "FR": np.isinf(lower) & np.isinf(upper),
        "MI": np.isinf(lower) & np.isfinite(upper),
        "PL": np.isfinite(lower) & np.isinf(upper) & program.integer,
    }
    for kind, applies in without_number.items():
        write_lines(file, f" {kind} BOUND ", Lookup(columns, np.flatnonzero(applies)))
    floored = np.flatnonzero(np.isfinite(lower) & (lower != 0) & program.varies)
    write_lines(file, " LO BOUND ", Lookup(columns, floored), " ", lower[floored])
    capped = np.flatnonzero(np.isfinite(upper))
    kinds = either(program.varies[capped], "UP", "FX")
    write_lines(file, " ", kinds, " BOUND ", Lookup(columns, capped), " ", upper[capped] + 0.0)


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
    write_lines(file, heading, " ", left, " ", right, " ", value, other_half)


def write_lp(stated: FileProgram, path: Path, title: str) -> None:
    """Write CPLEX's LP format."""
    program = stated.program
    columns = stated.columns
    sense = "Maximize" if stated.sign > 0 else "Minimize"
    with path.open("wb") as file:
        file.write(f"\\ {title}\n{sense}\n {stated.objective}:\n".encode())
        write_lines(file, _signed(_slopes(stated)), columns)
        if stated.quadratic is not None:
            left, right, entries = _triangle(stated)
            off_diagonal = np.asarray(pc.not_equal(left, right))
            file.write(b" + [\n")
            write_lines(file, _signed(entries * (1 + off_diagonal)), left, " * ", right)
            file.write(b" ] / 2\n")

        file.write(b"Subject To\n")
        _write_lp_rows(file, stated)

        file.write(b"Bounds\n")
        bounded = np.flatnonzero(np.isfinite(program.upper) | (program.lower != 0))
        lower = program.lower[bounded] + 0.0
        upper = program.upper[bounded] + 0.0
        at_most = either(np.isinf(upper), " <= +", " <= ")  # GLPK wants a sign on infinity
        write_lines(file, " ", lower, " <= ", Lookup(columns, bounded), at_most, upper)

        if program.integer.any():
            file.write(b"General\n")
            write_lines(file, " ", Lookup(columns, np.flatnonzero(program.integer)))
        file.write(b"End\n")


def _write_lp_rows(file: BinaryIO, stated: FileProgram) -> None:
    """Write ``name: linear terms + [ products ] <= limit`` for each row, with a term to a line."""
    program = stated.program
    columns = stated.columns
    rows = stated.rows
    matrix = stated.matrix
    limit = stated.limit
    terms = program.products
    products = joined(
        _signed(terms.coefficient), columns.take(terms.left), " * ", columns.take(terms.right)
    )
    for first in range(0, len(rows), _LP_ROWS_AT_ONCE):
        part = slice(first, first + _LP_ROWS_AT_ONCE)
        linear = _linear_terms(matrix[part], columns)
        starts = program.first_product[part.start : part.stop + 1]
        has_products = np.diff(starts) > 0
        quadratic = pc.if_else(has_products, joined("\n + [", _by_row(products, starts), " ]"), "")
        sense = _senses(stated, part, "\n <= ", "\n >= ", "\n = ")
        write_lines(file, " ", rows[part], ":\n", linear, quadratic, sense, limit[part])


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


def write_nl(stated: FileProgram, path: Path, title: str) -> dict[str, list[str]]:
    """Write AMPL's NL format through Pyomo. Return its names in order, by the suffix for each list.

    The names of the rows, which end with the objective's, are listed only if some are a user's.
    """
    import pyomo.environ as pyo
    from pyomo.repn.plugins.nl_writer import NLWriter

    from toc_opt.models.views.pyomo_model import pyomo_model, rows_of, variables_of

    program = stated.program
    model = pyomo_model(program, title)
    x = variables_of(model, program)
    if stated.quadratic is not None:
        terms = stated.quadratic.tocoo()
        entries = zip(terms.data.tolist(), terms.row, terms.col, strict=True)
        model.objective.expr += sum(entry / 2 * x[i] * x[j] for entry, i, j in entries)
    if stated.sign < 0:
        model.objective.expr = -model.objective.expr
        model.objective.sense = pyo.minimize
    with path.open("w", encoding="utf-8", newline="") as file:
        written = NLWriter().write(model, file, linear_presolve=False, scale_model=False)
    listed = {".col": _names_in_order(written.variables, x, stated.columns)}
    if program.extended:
        rows = _names_in_order(written.constraints, rows_of(model, program), stated.rows)
        listed[".row"] = [*rows, stated.objective]
    return listed


def _names_in_order(written: list[Any], components: list[Any], texts: Texts) -> list[str]:
    """Return our name for each component that Pyomo wrote. A cone's row has only Pyomo's."""
    name_of = dict(zip(map(id, components), texts.to_pylist(), strict=True))
    return [name_of.get(id(component)) or component.name for component in written]


def write_sdpa(stated: FileProgram, path: Path, title: str) -> None:
    """Write SDPA's sparse format: minimise c'x such that sum(x[i] F[i]) - F[0] is semidefinite.

    Each cone is a block of the matrices F. The last block is diagonal and holds the linear rows.
    """
    program = stated.program
    width = len(program.objective)
    linear, least = _as_inequalities(program)
    arrows = [_arrow(cone, width) for batch in program.vector_cones for cone in batch.columns]
    cones = [*program.cones, *arrows]
    sides = [isqrt(cone.shape[0]) for cone in cones]
    block_sizes = [*sides, -len(least)]  # a negative size marks a diagonal block
    goal = stated.objective if program.extended else "minus the value"
    with path.open("wb") as file:
        file.write(f"* {title}: minimises {goal}\n{width}\n{len(block_sizes)}\n".encode())
        file.write(" ".join(map(str, block_sizes)).encode() + b"\n")
        file.write(" ".join(map(repr, _slopes(stated).tolist())).encode() + b"\n")
        for block, (cone, side) in enumerate(zip(cones, sides, strict=True), start=1):
            entries = _with_constant(np.zeros(side * side), cone)
            row, column = np.divmod(entry_rows(entries), side)
            _write_sdpa_block(file, block, entries, row, column)
        entries = _with_constant(least, linear)
        diagonal = entry_rows(entries)
        _write_sdpa_block(file, len(block_sizes), entries, diagonal, diagonal)


def _arrow(cone: IntArray, width: int) -> Sparse:
    """Return the map to ``[[t, u'], [u, t I]]``, which is semidefinite just where ``|u| <= t``."""
    side = len(cone)
    others = np.arange(1, side)
    entries = np.concatenate([np.arange(side) * (side + 1), others, others * side])
    variables = np.concatenate([np.full(side, cone[0]), cone[1:], cone[1:]])
    return csr(1.0, entries, variables, (side * side, width))


def _as_inequalities(program: Program) -> tuple[Sparse, FloatArray]:
    """Return A and b such that ``A @ x >= b`` states the rows and bounds. An equation takes two."""
    width = len(program.objective)
    identity = sparse.eye_array(width, format="csr")
    capped = np.isfinite(program.upper)
    floored = np.isfinite(program.lower)
    equal = program.equal
    matrices = [-program.matrix, program.matrix[equal], identity[floored], -identity[capped]]
    limits = [-program.limit, program.limit[equal], program.lower[floored], -program.upper[capped]]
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
    write_lines(file, entries.indices[upper], f" {block} ", *place, " ", entries.data[upper])
