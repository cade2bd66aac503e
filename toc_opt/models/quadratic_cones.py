"""Second-order cones as quadratic rows, for solvers and files that know products but no cones."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.models.blocks import Products, Rows, numbered
from toc_opt.models.program import Program


def with_cones_as_products(program: Program) -> Program:
    """Return the program with a last row ``u'u - t**2 <= 0`` for each second-order cone (t, u)."""
    batches = [batch for batch in program.vector_cones if batch.kind == "second-order"]
    if not batches:
        return program
    squares = []
    count = 0
    for batch in batches:
        cones, size = batch.columns.shape
        row = np.repeat(count + np.arange(cones), size)
        signs = np.tile([-1.0] + [1.0] * (size - 1), cones)
        squares.append(Products(row, batch.columns.ravel(), batch.columns.ravel(), signs))
        count += cones
    nothing_linear = sparse.csr_array((count, len(program.objective)))
    rows = Rows("cone", numbered(count), nothing_linear, equal=False, products=squares)
    others = [batch for batch in program.vector_cones if batch.kind != "second-order"]
    return replace(program, rows=[*program.rows, rows], vector_cones=others)
