"""A program as a Pyomo model, indexed by the user's labels."""

from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from toc_opt.arrays import FloatArray
from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Block, Program, spans


def to_pyomo(formulation: Formulation) -> Any:
    """Return the formulation as a ``ConcreteModel`` that maximises ``objective``.

    Variables and constraints are indexed by labels: ``model.asks["low"]``, ``model.flow["low"]``,
    ``model.budget``. Add to it, solve it, and pass it to `toc_opt.solution_from`.
    """
    return pyomo_model(formulation.program, formulation.problem.name if formulation.problem else "")


def _keys(block: Block) -> list[Any]:
    return [key[0] if len(key) == 1 else key or None for key in block.members()]


def variables_of(model: Any, program: Program) -> list[Any]:
    """Return the model's variables in the program's order."""
    return [model.component(block.name)[key] for block in program.columns for key in _keys(block)]


def rows_of(model: Any, program: Program) -> list[Any]:
    """Return the model's constraints in the program's order."""
    return [model.component(block.name)[key] for block in program.rows for key in _keys(block)]


def pyomo_model(program: Program, name: str = "toc_opt") -> Any:
    """Return any program without cones as a Pyomo model."""
    if program.cones:
        raise UnsuitableError("Pyomo has no semidefinite constraints; use CVXPY or SDPA's format")
    model = pyo.ConcreteModel(name="".join(c if c.isascii() and c.isalnum() else "_" for c in name))
    for block in program.columns:
        domain = pyo.NonNegativeIntegers if block.integer else pyo.NonNegativeReals
        model.add_component(block.name, pyo.Var(_keys(block), domain=domain))
    x = variables_of(model, program)
    for column in np.flatnonzero(np.isfinite(program.upper)):
        x[column].setub(float(program.upper[column]))

    def linear(columns: Any, values: Any) -> Any:
        terms = zip(values.tolist(), columns.tolist(), strict=True)
        return LinearExpression([MonomialTermExpression((value, x[at])) for value, at in terms])

    matrix, terms = program.matrix, program.products
    quadratic = np.searchsorted(terms.row, np.arange(len(program.limit) + 1))

    def row(at: int) -> Any:
        entries, products = slice(*matrix.indptr[at : at + 2]), range(*quadratic[at : at + 2])
        body = linear(matrix.indices[entries], matrix.data[entries])
        if products:
            body += sum(
                float(terms.coefficient[t]) * x[terms.left[t]] * x[terms.right[t]] for t in products
            )
        elif entries.start == entries.stop:
            body = linear(np.zeros(1, dtype=int), np.zeros(1))
        limit = float(program.limit[at])
        return body == limit if program.equal[at] else body <= limit

    model.objective = pyo.Objective(
        expr=linear(np.arange(len(x)), program.objective), sense=pyo.maximize
    )
    for block, span in spans(program.rows):
        rows = [row(at) for at in range(span.start, span.stop)]
        keys = _keys(block)
        constraint = (
            pyo.Constraint(keys, rule=dict(zip(keys, rows, strict=True)))
            if block.index
            else pyo.Constraint(expr=rows[0])
        )
        model.add_component(block.name, constraint)
    return model


def point_of(model: Any, program: Program) -> FloatArray:
    """Return the values of a solved model's variables."""
    values = [variable.value for variable in variables_of(model, program)]
    if all(value is None for value in values):
        raise InputError("the model holds no solution; solve it first")
    return np.array([value or 0.0 for value in values], dtype=float)
