"""Programs as MPS, LP, NL and SDPA files. Lines are made in bulk, by Arrow."""

from math import isqrt
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from toc_opt.models.names import joined, names
from toc_opt.models.program import Program, spans
from toc_opt.support.arrays import Sparse, entry_rows

_LINES_AT_ONCE = 1 << 20


def _write(file: BinaryIO, *fields: Any) -> None:
    """Write one line per element. A field is a text, an array, or (names, positions)."""
    count = next(len(f[1] if isinstance(f, tuple) else f) for f in fields if not isinstance(f, str))
    for first in range(0, count, _LINES_AT_ONCE):
        part = slice(first, first + _LINES_AT_ONCE)
        columns = [
            f
            if isinstance(f, str)
            else f[0].take(f[1][part])
            if isinstance(f, tuple)
            else pa.array(f[part])
            for f in fields
        ]
        lines = joined(*columns, "\n")
        file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def write_mps(program: Program, path: Path, title: str) -> None:
    """Write free MPS that minimises minus the objective, with QCMATRIX for products."""
    columns, rows = (
        names(program.columns),
        pa.concat_arrays([pa.array(["minus_value"], pa.large_string()), names(program.rows)]),
    )
    every = np.arange(len(program.objective))
    # A column with no entry at all would be unknown to the BOUNDS section.
    objective = sparse.csr_array((0.0 - program.objective, every, [0, len(every)]))
    matrix = sparse.vstack([objective, program.matrix], format="csr").tocsc()
    with path.open("wb") as file:
        file.write(f"NAME {title} FREE\nROWS\n N minus_value\n".encode())
        _write(file, " ", (pa.array(["L", "E"]), program.equal.astype(np.int8)), " ", rows[1:])
        file.write(b"COLUMNS\n")
        for block, span in spans(program.columns):
            entries = slice(matrix.indptr[span.start], matrix.indptr[span.stop])
            column = np.repeat(every[span].astype(np.int32), np.diff(matrix.indptr)[span])
            file.write(b" MARKER 'MARKER' 'INTORG'\n" * block.integer)
            _write(
                file,
                " ",
                (columns, column),
                " ",
                (rows, matrix.indices[entries]),
                " ",
                matrix.data[entries],
            )
            file.write(b" MARKER 'MARKER' 'INTEND'\n" * block.integer)
        file.write(b"RHS\n")
        limited = np.flatnonzero(program.limit)
        _write(file, " RHS ", (rows, limited + 1), " ", program.limit[limited])
        file.write(b"BOUNDS\n")
        capped = np.flatnonzero(np.isfinite(program.upper))
        kinds = (pa.array(["UP", "FX"]), (program.upper[capped] == 0).astype(np.int8))
        _write(file, " ", kinds, " BOUND ", (columns, capped), " ", program.upper[capped])
        _write_products(file, program, columns, rows[1:])
        file.write(b"ENDATA\n")


def _write_products(file: BinaryIO, program: Program, columns: Any, rows: Any) -> None:
    terms = program.products
    if not len(terms.row):
        return
    left, right = columns.take(terms.left), columns.take(terms.right)
    square = terms.left == terms.right
    value = pa.array(np.where(square, terms.coefficient, terms.coefficient / 2))
    heading = pc.if_else(
        np.diff(terms.row, prepend=-1) > 0, joined("QCMATRIX ", rows.take(terms.row), "\n"), ""
    )
    mirror = pc.if_else(square, "", joined("\n ", right, " ", left, " ", value))
    _write(file, heading, " ", left, " ", right, " ", value, mirror)


def write_lp(program: Program, path: Path, title: str) -> None:
    """Write CPLEX's LP format, which maximises the objective."""
    columns, rows, terms = names(program.columns, "()"), names(program.rows, "()"), program.products
    signs, matrix, count = pa.array([" + ", " - "]), program.matrix, len(program.limit)

    def signed(values: Any) -> Any:
        return joined(signs.take((values < 0).astype(np.int8)), pa.array(np.abs(values)), " ")

    def by_row(texts: Any, first: Any) -> Any:
        lists = pa.LargeListArray.from_arrays(pa.array(first, pa.int64()), texts)
        return pc.binary_join(lists, pa.scalar("\n", pa.large_string()))

    with path.open("wb") as file:
        file.write(f"\\ {title}\nMaximize\n value:\n".encode())
        _write(file, signed(program.objective), columns)
        file.write(b"Subject To\n")
        products = joined(
            signed(terms.coefficient), columns.take(terms.left), " * ", columns.take(terms.right)
        )
        first_product = np.searchsorted(terms.row, np.arange(count + 1))
        for first in range(0, count, 100_000):
            part = slice(first, first + 100_000)
            block, ends = matrix[part], first_product[first : first + 100_001]
            linear = by_row(joined(signed(block.data), columns.take(block.indices)), block.indptr)
            linear = pc.if_else(np.diff(block.indptr) > 0, linear, f" 0 {columns[0]}")
            quadratic = pc.if_else(
                np.diff(ends) > 0, joined("\n + [", by_row(products, ends), " ]"), ""
            )
            sense = (pa.array(["\n <= ", "\n = "]), program.equal[part].astype(np.int8))
            _write(
                file, " ", rows[part], ":\n", linear, quadratic, sense, program.limit[part] + 0.0
            )
        file.write(b"Bounds\n")
        capped = np.flatnonzero(np.isfinite(program.upper))
        _write(file, " 0 <= ", (columns, capped), " <= ", program.upper[capped])
        if program.integer.any():
            file.write(b"General\n")
            _write(file, " ", (columns, np.flatnonzero(program.integer)))
        file.write(b"End\n")


def write_nl(program: Program, path: Path, title: str) -> list[str]:
    """Write AMPL's NL format through Pyomo, and return the names of its variables in order."""
    from pyomo.repn.plugins.nl_writer import NLWriter

    from toc_opt.models.views.pyomo_model import pyomo_model, variables_of

    model = pyomo_model(program, title)
    with path.open("w", encoding="utf-8", newline="") as file:
        info = NLWriter().write(model, file, linear_presolve=False, scale_model=False)
    name = dict(
        zip(map(id, variables_of(model, program)), names(program.columns).to_pylist(), strict=True)
    )
    return [name[id(variable)] for variable in info.variables]


def write_sdpa(program: Program, path: Path, title: str) -> None:
    """Write SDPA's sparse format: minimise c'x such that sum(x[i] F[i]) - F[0] is semidefinite.

    The last block is diagonal and holds the linear rows; an equation is two inequalities.
    """
    width, capped = len(program.objective), np.isfinite(program.upper)
    identity = sparse.eye_array(width, format="csr")
    linear = sparse.vstack(
        [-program.matrix, program.matrix[program.equal], identity, -identity[capped]], format="csr"
    )
    constant = np.concatenate(
        [-program.limit, program.limit[program.equal], np.zeros(width), -program.upper[capped]]
    )
    sides = [isqrt(cone.shape[0]) for cone in program.cones]
    with path.open("wb") as file:

        def entries(block: int, matrix: Sparse, row: Any, column: Any) -> None:
            kept = row <= column
            _write(
                file,
                matrix.indices[kept],
                f" {block} ",
                row[kept] + 1,
                " ",
                column[kept] + 1,
                " ",
                matrix.data[kept],
            )

        def shifted(first: Any, matrix: Sparse) -> Sparse:
            return sparse.hstack([sparse.csr_array(first[:, None]), matrix], format="csr")

        file.write(f"* {title}: minimises minus the value\n{width}\n{len(sides) + 1}\n".encode())
        file.write(" ".join(map(str, [*sides, -len(constant)])).encode() + b"\n")
        file.write(" ".join(map(repr, (0.0 - program.objective).tolist())).encode() + b"\n")
        for block, (cone, side) in enumerate(zip(program.cones, sides, strict=True), 1):
            matrix = shifted(np.zeros(side * side), cone)
            entries(block, matrix, *np.divmod(entry_rows(matrix), side))
        matrix = shifted(constant, linear)
        entries(len(sides) + 1, matrix, entry_rows(matrix), entry_rows(matrix))
