"""A convex or mixed-integer program as a CVXPY problem."""

from dataclasses import dataclass
from itertools import groupby
from math import isqrt
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from toc_opt.errors import InputError, UnsuitableError, unknown
from toc_opt.models.blocks import spans
from toc_opt.models.cones import Cones
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.models.quadratic_program import QuadraticProgram
from toc_opt.models.views.additions import ModelSource
from toc_opt.support.arrays import FloatArray
from toc_opt.tables.labels import label


@dataclass(eq=False)
class CvxpyModel:
    """A CVXPY problem with its parts by name.

    `add` constraints and pass it to `toc_opt.solve`, or solve `problem` yourself and pass
    this view to `toc_opt.solution_from`.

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

    def variable(self, name: str, *values: Any) -> Any:
        """Return one variable by its labels, such as ``variable("alone", "low", "wait")``."""
        block = next((block for block in self.program.columns if block.name == name), None)
        if block is None:
            raise unknown("variable", name, list(self.variables))
        members = block.members()
        labels = tuple(map(label, values))
        if labels not in members:
            raise InputError(f"{name} is indexed by {', '.join(block.index)}, and has no {labels}")
        return self.variables[name][members.index(labels)]

    def add(self, constraint: Any, name: str | None = None) -> None:
        """Add a constraint to `problem`, and under its name to `constraints`."""
        added_so_far = len(self.constraints) - len(self.program.rows)
        name = name or f"added_{added_so_far + 1}"
        if name in self.constraints:
            raise InputError(f"the model already has a constraint {name!r}")
        constraint.label = name  # which it keeps in a problem that is made anew from these parts
        self.problem = cp.Problem(self.problem.objective, [*self.problem.constraints, constraint])
        self.constraints = {**self.constraints, name: constraint}  # a copy may share the old one

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out what the last solver kept, some of which cannot be copied."""
        unsolved = cp.Problem(self.problem.objective, self.problem.constraints)
        return self.__dict__ | {"problem": unsolved}

    def point(self) -> FloatArray:
        """Return the values of the variables after a solve."""
        if any(variable.value is None for variable in self.variables.values()):
            raise InputError("the model holds no solution; solve it first")
        return np.concatenate([variable.value for variable in self.variables.values()])


@dataclass(frozen=True, eq=False)
class OriginalView:
    """A view before any change: its variables in order, and its constraints with their names.

    It holds the objects and not CVXPY's ids, which change in a deep copy.
    """

    source: ModelSource | None
    variables: list[Any]
    constraints: list[tuple[str, Any]]


def cvxpy_view(formulation: Formulation) -> CvxpyModel:
    """Return a formulation as a CVXPY problem that remembers what it was made from."""
    view = cvxpy_model(formulation.program)
    block_names = {row.id: name for name, row in view.constraints.items()}
    rows = [(block_names.get(row.id, "x >= 0"), row) for row in view.problem.constraints]
    original = OriginalView(ModelSource.of(formulation), list(view.variables.values()), rows)
    # A CVXPY problem that is made anew from the view's parts still leads back through these.
    for variable in original.variables:
        variable._original_view = original
    return view


def cvxpy_model(program: Program) -> CvxpyModel:
    """Return any program without products as a CVXPY problem."""
    if program.nonconvex:
        raise UnsuitableError(
            "CVXPY takes only convex programs, and this formulation is not; use Pyomo, or one of "
            "the relaxations rlt and sdp"
        )
    variables = {
        block.name: cp.Variable(len(block), name=block.name, integer=bool(np.all(block.integer)))
        for block in program.columns
    }
    x = cp.hstack(list(variables.values()))

    constraints = {}
    for block, span in spans(program.rows):
        body = program.matrix[span] @ x
        limit = program.limit[span]
        constraints[block.name] = body == limit if block.equal else body <= limit
    domain = [*_bounds(program, x), *_whole_members(program, variables)]
    domain += [_vector_cones(batch, x) for batch in program.vector_cones]
    cones = _cone_batches(program, x)

    objective = cp.Maximize(_objective(program, x))
    problem = cp.Problem(objective, [*constraints.values(), *domain, *cones])
    return CvxpyModel(problem, variables, constraints, cones, program)


def _objective(program: Program, x: Any) -> Any:
    linear = program.objective @ x
    if not isinstance(program, QuadraticProgram):
        return linear
    curved = np.unique(program.quadratic.indices)
    penalty = -program.quadratic[curved][:, curved] / 2
    return linear - cp.quad_form(x[curved], penalty, assume_PSD=True)


def _bounds(program: Program, x: Any) -> list[Any]:
    floored = np.flatnonzero(np.isfinite(program.lower))
    bounds = [x[floored] >= program.lower[floored] if program.lower.any() else x >= 0]
    capped = np.flatnonzero(np.isfinite(program.upper))
    if len(capped):
        bounds.append(x[capped] <= program.upper[capped])
    return bounds


def _whole_members(program: Program, variables: dict[str, Any]) -> list[Any]:
    """Return equations with whole variables, for the blocks in which only some members are."""
    equations = []
    for block, span in spans(program.columns):
        whole = np.flatnonzero(program.integer[span])
        if 0 < len(whole) < len(block):
            equations.append(variables[block.name][whole] == cp.Variable(len(whole), integer=True))
    return equations


def _vector_cones(batch: Cones, x: Any) -> Any:
    columns = batch.columns
    if batch.kind == "second-order":
        inner = columns[:, 1:]
        return cp.SOC(
            x[columns[:, 0]], cp.reshape(x[inner.ravel()], inner.shape, order="C"), axis=1
        )
    entries = [x[column] for column in columns.T]
    if batch.kind == "exponential":
        return cp.ExpCone(*entries)
    return cp.PowCone3D(*entries, np.array(batch.powers))


def _cone_batches(program: Program, x: Any) -> list[Any]:
    """Return one semidefinite constraint for each run of cones of the same size."""
    batches = []
    for entries, cones in groupby(program.cones, key=lambda cone: cone.shape[0]):
        stacked = sparse.vstack(list(cones), format="csr")
        side = isqrt(entries)
        count = stacked.shape[0] // entries
        matrices = cp.reshape(stacked @ x, (count, side, side), order="C")
        batches.append(cp.PSD(matrices))
    return batches
