"""A program as a Pyomo model, indexed by the user's labels."""

import re
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.blocks import Block, spans
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.models.views.additions import ModelSource
from toc_opt.support.arrays import FloatArray, IntArray


def pyomo_view(formulation: Formulation) -> Any:
    """Return a formulation as a Pyomo model that remembers what it was made from."""
    source = ModelSource.of(formulation)
    model = pyomo_model(formulation.program, name=source.problem.name if source else "")
    model._source = source
    return model


def pyomo_model(program: Program, name: str = "toc_opt") -> Any:
    """Return any program without semidefinite cones as a Pyomo model."""
    if program.cones:
        raise UnsuitableError("Pyomo has no semidefinite constraints; use CVXPY or SDPA's format")
    model = pyo.ConcreteModel(name=re.sub("[^A-Za-z0-9]", "_", name))
    for columns in program.columns:
        model.add_component(columns.name, pyo.Var(keys_of(columns), domain=pyo.NonNegativeReals))
    x = variables_of(model, program)
    for column in np.flatnonzero(program.integer):
        x[column].domain = pyo.NonNegativeIntegers
    for column in np.flatnonzero(program.lower):
        x[column].domain = pyo.Integers if program.integer[column] else pyo.Reals
        x[column].setlb(float(program.lower[column]))
    for column in np.flatnonzero(np.isfinite(program.upper)):
        x[column].setub(float(program.upper[column]))

    reward = _linear(x, np.arange(len(x)), program.objective)
    model.objective = pyo.Objective(expr=reward, sense=pyo.maximize)
    for block, span in spans(program.rows):
        relations = [_relation(x, program, row) for row in range(span.start, span.stop)]
        if block.index:
            keys = keys_of(block)
            constraint = pyo.Constraint(keys, rule=dict(zip(keys, relations, strict=True)))
        else:
            constraint = pyo.Constraint(expr=relations[0])
        model.add_component(block.name, constraint)
    if program.vector_cones:
        model.cone = pyo.ConstraintList()
        for batch in program.vector_cones:
            for relation in batch.relations(x, pyo.log):
                model.cone.add(relation)
    return model


def _linear(x: list[Any], columns: IntArray, coefficients: FloatArray) -> Any:
    """Return ``coefficients @ x[columns]``."""
    terms = zip(coefficients.tolist(), columns.tolist(), strict=True)
    return LinearExpression([MonomialTermExpression((factor, x[at])) for factor, at in terms])


def _relation(x: list[Any], program: Program, row: int) -> Any:
    """Return one row of the program as an equation or an inequality."""
    matrix = program.matrix
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    body = _linear(x, matrix.indices[entries], matrix.data[entries])
    own_products = range(program.first_product[row], program.first_product[row + 1])
    if own_products:
        terms = program.products
        body += sum(
            float(terms.coefficient[at]) * x[terms.left[at]] * x[terms.right[at]]
            for at in own_products
        )
    elif entries.start == entries.stop:  # an empty row becomes 0 * x[0], so that it has a variable
        body = _linear(x, np.zeros(1, dtype=int), np.zeros(1))
    limit = float(program.limit[row])
    return body == limit if program.equal[row] else body <= limit


def keys_of(block: Block) -> list[Any]:
    """Return Pyomo's key for each member: None without labels, one label bare, or else a tuple."""
    if not block.index:
        return [None]
    if len(block.index) == 1:
        return [label for (label,) in block.members()]
    return block.members()


def variables_of(model: Any, program: Program) -> list[Any]:
    """Return the model's variables in the program's order."""
    return [model.component(block.name)[key] for block in program.columns for key in keys_of(block)]


def rows_of(model: Any, program: Program) -> list[Any]:
    """Return the model's constraints in the program's order."""
    return [model.component(block.name)[key] for block in program.rows for key in keys_of(block)]


def point_of(model: Any, program: Program) -> FloatArray:
    """Return the values of a solved model's variables. One that was given no value is zero."""
    values = [variable.value for variable in variables_of(model, program)]
    if all(value is None for value in values):
        raise InputError("the model holds no solution; solve it first")
    return np.array([value or 0.0 for value in values], dtype=float)
