"""A convex or mixed-integer program as a CVXPY problem."""

from dataclasses import dataclass
from itertools import groupby
from math import isqrt
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray
from toc_opt.errors import InputError, UnsuitableError, unknown
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program, spans


@dataclass(frozen=True, eq=False)
class CvxpyModel:
    """A CVXPY problem with its parts by name.

    To add a constraint, solve ``cp.Problem(model.problem.objective, [*model.problem.constraints,
    yours])`` and pass this model to `toc_opt.solution_from`.

    Attributes
    ----------
    variables, constraints : dict
        A vector for each named block.
    cones : list
        The semidefinite constraints, in batches of one size.
    """

    problem: Any
    variables: dict[str, Any]
    constraints: dict[str, Any]
    cones: list[Any]
    program: Program

    def variable(self, name: str, *labels: str) -> Any:
        """Return one variable by its labels, such as ``variable("alone", "low", "wait")``."""
        block = next((block for block in self.program.columns if block.name == name), None)
        if block is None:
            raise unknown("variable", name, list(self.variables))
        if labels not in (members := block.members()):
            raise InputError(f"{name} is indexed by {', '.join(block.index)}, and has no {labels}")
        return self.variables[name][members.index(labels)]

    def point(self) -> FloatArray:
        """Return the values of the variables after a solve."""
        if any(variable.value is None for variable in self.variables.values()):
            raise InputError("the model holds no solution; solve it first")
        return np.concatenate([variable.value for variable in self.variables.values()])


def to_cvxpy(formulation: Formulation) -> CvxpyModel:
    """Return a convex or mixed-integer formulation as a CVXPY problem that maximises."""
    return cvxpy_model(formulation.program)


def cvxpy_model(program: Program) -> CvxpyModel:
    """Return any program without products as a CVXPY problem."""
    if program.nonconvex:
        raise UnsuitableError(
            "CVXPY takes only convex programs, and this formulation is not; use Pyomo, or one of "
            "the relaxations rlt and sdp"
        )
    variables = {
        block.name: cp.Variable(len(block), name=block.name, integer=block.integer)
        for block in program.columns
    }
    x = cp.hstack(list(variables.values()))
    constraints = {}
    for block, span in spans(program.rows):
        body, limit = program.matrix[span] @ x, program.limit[span]
        constraints[block.name] = body == limit if block.equal else body <= limit
    capped = np.flatnonzero(np.isfinite(program.upper))
    bounds = [x >= 0] + ([x[capped] <= program.upper[capped]] if len(capped) else [])
    cones = []
    for entries, batch in groupby(program.cones, lambda cone: cone.shape[0]):
        stacked, side = sparse.vstack(list(batch), format="csr"), isqrt(entries)
        cones.append(
            cp.PSD(cp.reshape(stacked @ x, (stacked.shape[0] // entries, side, side), order="C"))
        )
    problem = cp.Problem(
        cp.Maximize(program.objective @ x), [*constraints.values(), *bounds, *cones]
    )
    return CvxpyModel(problem, variables, constraints, cones, program)
