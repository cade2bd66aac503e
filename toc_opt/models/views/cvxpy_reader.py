"""Transcribing what a user changed in a CVXPY model, and loading a point into one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap
from cvxpy.atoms.atom import Atom
from scipy import sparse

from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.extension import Objective, UserRows
from toc_opt.models.views.additions import ModelSource, unreadable
from toc_opt.models.views.changes import Changes, index_of, unused_name
from toc_opt.models.views.convex import ConvexRows, ConvexTerm, CvxpyPart, PointVariables, dense
from toc_opt.models.views.cvxpy_model import CvxpyModel, OriginalView
from toc_opt.models.views.cvxpy_variables import member_names, positions_in, user_variables
from toc_opt.support.arrays import FloatArray

_Relation = tuple[str, Any, Any, bool]
"""A constraint's name, its lesser and its greater side, and whether they must be equal."""


def source_of(model: Any) -> ModelSource:
    """Return what a view, or a problem over its variables, was made from."""
    source = _original_view(_problem_of(model)).source
    assert source is not None
    return source


def original_variables(model: Any) -> list[Any]:
    """Return the formulation's own variables, in its order."""
    return _original_view(_problem_of(model)).variables


def changes_to(model: Any) -> Changes:
    """Return the user's variables, constraints and objective."""
    problem = _problem_of(model)
    original = _original_view(problem)
    # CVXPY's own ids can repeat, once a model is unpickled in another process.
    present = {id(row) for row in problem.constraints}
    missing = [name for name, row in original.constraints if id(row) not in present]
    added = _added_constraints(model, original)
    named = _named_variables(problem, added, original)
    variables = [user_variables(name, variable) for name, variable in named.items()]

    copier = _Copier([*original.variables, *named.values()])
    relations = [copier.relation(name, row) for name, row in added.items() if row.size]
    for name, variable in named.items():
        if variable.attributes["symmetric"]:
            relations.append(copier.relation(f"{name}_symmetric", variable == variable.T))
    linear = []
    convex = []
    for relation in relations:
        name, lesser, greater, equal = relation
        if _is_linear(lesser) and _is_linear(greater):
            linear.append(relation)
            continue
        names = member_names(name, np.broadcast_shapes(lesser.shape, greater.shape))
        convex.append(ConvexRows(names, lesser, greater))
        if equal:
            convex.append(ConvexRows(names, greater, lesser))

    objective, term = _objective(problem.objective, copier)
    return Changes(
        source=source_of(model),
        missing=missing,
        variables=variables,
        rows=list(_linear_rows(linear, copier.point)),
        objective=objective,
        convex=CvxpyPart.of(copier.point, term, convex),
    )


def load(model: Any, x: FloatArray, variables: Mapping[str, float]) -> None:
    """Give values to the formulation's variables and, by name, to the user's."""
    problem = _problem_of(model)
    original = _original_view(problem)
    ends = np.cumsum([variable.size for variable in original.variables])
    for variable, values in zip(original.variables, np.split(x.copy(), ends[:-1]), strict=True):
        variable.save_value(values)
    named = _named_variables(problem, _added_constraints(model, original), original)
    for name, variable in named.items():
        entries = [variables[member] for member in member_names(name, variable.shape)]
        variable.save_value(np.reshape(entries, variable.shape, order="F"))


def own_values(model: Any) -> FloatArray:
    """Return the values of the formulation's variables after a solve."""
    variables = _original_view(_problem_of(model)).variables
    if any(variable.value is None for variable in variables):
        raise InputError("the model holds no solution; solve it first")
    return np.concatenate([variable.value for variable in variables])


def user_values(model: Any) -> dict[str, float]:
    """Return the present values of those of the user's variables that have any, by name."""
    problem = _problem_of(model)
    original = _original_view(problem)
    named = _named_variables(problem, _added_constraints(model, original), original)
    values: dict[str, float] = {}
    for name, variable in named.items():
        if variable.value is not None:
            entries = dense(variable.value).ravel(order="F").tolist()
            values.update(zip(member_names(name, variable.shape), entries, strict=True))
    return values


def _problem_of(model: Any) -> Any:
    return model.problem if isinstance(model, CvxpyModel) else model


def _original_view(problem: Any) -> OriginalView:
    views = [getattr(variable, "_original_view", None) for variable in problem.variables()]
    found: list[OriginalView] = list(dict.fromkeys(view for view in views if view is not None))
    if len(found) > 1:
        raise UnsuitableError("this CVXPY problem mixes the variables of several views; use one")
    if not found or found[0].source is None:
        raise InputError("this CVXPY problem was not made by to_cvxpy from a problem")
    return found[0]


def _added_constraints(model: Any, original: OriginalView) -> dict[str, Any]:
    """Return the user's constraints by name: that in the view, or a label, or ``added_1``."""
    in_view = model.constraints if isinstance(model, CvxpyModel) else {}
    name_of = {id(row): name for name, row in in_view.items()}
    rows = {id(row): row for row in (*_problem_of(model).constraints, *in_view.values())}
    own = {id(row) for _, row in original.constraints}
    added = [row for row in rows.values() if id(row) not in own]
    taken = set(name_of.values())
    return {
        name_of.get(id(row)) or unused_name(row.label or f"added_{number}", taken): row
        for number, row in enumerate(added, start=1)
    }


def _named_variables(
    problem: Any, added: Mapping[str, Any], original: OriginalView
) -> dict[str, Any]:
    """Return the user's variables by name. The second of one name is ``name_2``."""
    parts = [problem.objective, *added.values()]
    found = {id(variable): variable for part in parts for variable in part.variables()}
    own = set(map(id, original.variables))
    users = [variable for key, variable in found.items() if key not in own]
    users.sort(key=lambda variable: variable.id)  # as they were made
    taken = {variable.name() for variable in original.variables}
    return {unused_name(variable.name(), taken): variable for variable in users}


class _Copier:
    """Copies expressions onto private variables, with each parameter at its present value."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self.point = PointVariables([variable.shape for variable in variables])
        self._stand_in = {}
        for variable, private in zip(variables, self.point.variables, strict=True):
            # The sign of an argument can decide whether an expression is known to be convex.
            if variable.is_nonneg():
                self._stand_in[id(variable)] = nonneg_wrap(private)
            elif variable.is_nonpos():
                self._stand_in[id(variable)] = nonpos_wrap(private)
            else:
                self._stand_in[id(variable)] = private

    def copy(self, what: str, expression: Any) -> Any:
        """Return the copy of an expression that is part of `what`."""
        for parameter in expression.parameters():
            if parameter.value is None:
                raise UnsuitableError(f"the parameter {parameter.name()!r} in {what} has no value")
            self._stand_in.setdefault(id(parameter), cp.Constant(parameter.value))
        if expression.is_complex():
            raise unreadable(what, "it is complex")
        try:
            return self._copied(expression)
        except (TypeError, ValueError):  # as from the atoms of logic, which want booleans
            raise unreadable(what, "it is not made of linear and convex atoms") from None

    def _copied(self, node: Any) -> Any:
        if not node.args:
            return self._stand_in.get(id(node), node)
        arguments = list(map(self._copied, node.args))
        if isinstance(node, cp.cumsum) and arguments[0].ndim in (1, 2):
            return _running_sum(arguments[0], node.axis)
        if isinstance(node, cp.logic.Not):
            return 1 - arguments[0]
        return node.copy(arguments)

    def relation(self, name: str, row: Any) -> _Relation:
        """Return a constraint as a comparison of two copied sides."""
        what = f"the constraint {name!r}"
        lesser, greater = _sides(what, row)
        equal = isinstance(row, cp.constraints.Equality | cp.constraints.Zero)
        return name, self.copy(what, lesser), self.copy(what, greater), equal


def _running_sum(array: Any, axis: int | None) -> Any:
    """Return ``cumsum`` as a product with a matrix, where CVXPY would bring in new variables."""
    if axis is None:
        return _running_sum(cp.vec(array, order="C"), 0)
    so_far = sparse.csr_array(np.tri(array.shape[axis]))
    return so_far @ array if axis % array.ndim == 0 else array @ so_far.T


def _sides(what: str, row: Any) -> tuple[Any, Any]:
    """Return the lesser and the greater side of a constraint, which may be a cone."""
    kinds = cp.constraints
    zero = cp.Constant(0.0)
    if isinstance(row, kinds.Equality | kinds.Inequality):
        return row.args[0], row.args[1]
    if isinstance(row, kinds.Zero | kinds.NonPos):
        return row.args[0], zero
    if isinstance(row, kinds.NonNeg):
        return zero, row.args[0]
    if isinstance(row, kinds.SOC):
        radius, vectors = row.args
        return cp.norm(vectors, 2, axis=row.axis if vectors.ndim > 1 else None), radius
    if isinstance(row, kinds.ExpCone):
        x, y, z = row.args  # y * exp(x / y) <= z
        return cp.rel_entr(y, z), -x
    raise unreadable(what, f"it is a {type(row).__name__}, and not made with <=, >= or ==")


def _is_linear(expression: Any) -> bool:
    """Return whether each step of an expression is a matrix, as that of ``power(x, 1)`` is not."""
    if expression.is_constant() or isinstance(expression, cp.Variable):
        return True
    if not isinstance(expression, AffAtom) or not expression.is_affine():
        return False
    has_matrix = type(expression).graph_implementation is not Atom.graph_implementation
    return has_matrix and all(map(_is_linear, expression.args))


def _linear_rows(relations: Sequence[_Relation], point: PointVariables) -> Iterator[UserRows]:
    """Yield the rows of linear constraints.

    CVXPY keeps ``x >= 5`` as ``5 <= x``. It is turned back, so that its dual is that of the 5.
    """
    turned = [lesser.is_constant() for _, lesser, _, _ in relations]
    bodies = [
        greater - lesser if is_turned else lesser - greater
        for (_, lesser, greater, _), is_turned in zip(relations, turned, strict=True)
    ]
    matrix, constants = point.affine(bodies)
    levels = 0.0 - constants  # unlike -constants, this gives no negative zero
    span = slice(0, 0)
    for (name, _, _, equal), body, is_turned in zip(relations, bodies, turned, strict=True):
        span = slice(span.stop, span.stop + body.size)
        shape = body.shape if body.size > 1 else ()
        level = levels[span]
        yield UserRows(
            name,
            index_of(name, positions_in(shape)),
            names=member_names(name, shape),
            matrix=matrix[span],
            low=level if equal or is_turned else np.full(body.size, -np.inf),
            high=level if equal or not is_turned else np.full(body.size, np.inf),
        )


def _objective(goal: Any, copier: _Copier) -> tuple[Objective, ConvexTerm | None]:
    """Return the linear terms of an objective, and the sum of any others."""
    sign = 1.0 if isinstance(goal, cp.Maximize) else -1.0
    whole = copier.copy("the objective", goal.expr)
    terms = whole.args if isinstance(whole, cp.atoms.AddExpression) else [whole]
    linear = sum(filter(_is_linear, terms), start=cp.Constant(0.0))
    others = [term for term in terms if not _is_linear(term)]
    slopes, constant = copier.point.affine([linear])
    objective = Objective("objective", sign, slopes.toarray()[0], float(constant[0]))
    return objective, ConvexTerm("objective", sign, sum(others)) if others else None
