"""Convex terms, written in Pyomo or in CVXPY, against Clarabel on the CVXPY model."""

import pickle

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import toc_opt
from toc_opt.models.views.pyomo_model import variables_of
from toc_opt.models.views.reading import read_model

FORM = np.array([[2.0, -1.0], [-1.0, 3.0]])

# Convex functions of the asks in the two states: for Pyomo, and for CVXPY.
CONVEX = {
    "squares": (lambda a, b: (a - 3) ** 2 + b * b, lambda v: cp.sum_squares(v - [3, 0])),
    "form": (lambda a, b: 2 * a * a - 2 * a * b + 3 * b**2, lambda v: cp.quad_form(v, FORM)),
    "variance": (
        lambda a, b: a**2 + b**2 - (a + b) ** 2 / 2,
        lambda v: cp.square(v[0] - v[1]) / 2,
    ),
    "cancelled": (
        lambda a, b: a * b - b * a,
        lambda v: cp.Parameter(value=0, nonneg=True) * cp.sum_squares(v),
    ),
    "abs": (lambda a, b: 9 * abs(a - b - 1), lambda v: 9 * cp.abs(v[0] - v[1] - 1)),
    "norm": (
        lambda a, b: 5 * pyo.sqrt(4 * a**2 + b**2 + 1),
        lambda v: 5 * cp.norm(cp.hstack([2 * v[0], v[1], 1])),
    ),
    "root": (lambda a, b: a - 9 * pyo.sqrt(b), lambda v: v[0] - 9 * cp.sqrt(v[1])),
    "logs": (
        lambda a, b: -9 * (pyo.log(1 + a) + pyo.log10(1 + b)),
        lambda v: -9 * (cp.log1p(v[0]) + cp.log1p(v[1]) / np.log(10)),
    ),
    "exp": (
        lambda a, b: pyo.exp(a / 4) + 2 ** (b / 4),
        lambda v: cp.exp(v[0] / 4) + cp.exp(v[1] * np.log(2) / 4),
    ),
    "entropy": (
        lambda a, b: 2 * (a + 1) * pyo.log(a + 1) + b,
        lambda v: v[1] - 2 * cp.entr(v[0] + 1),
    ),
    "powers": (
        lambda a, b: (a / 4) ** 3 + (b / 4 - 1) ** 6 + a**1.5,
        lambda v: (v[0] / 4) ** 3 + cp.abs(v[1] / 4 - 1) ** 6 + v[0] ** 1.5,
    ),
    "ratios": (
        lambda a, b: 9 / (1 + a) + a**2 / (1 + b),
        lambda v: 9 * cp.inv_pos(1 + v[0]) + cp.quad_over_lin(v[0], 1 + v[1]),
    ),
}


@pytest.fixture
def formulation(medical):
    return toc_opt.formulate(medical, 0.5)


@pytest.mark.parametrize("name", CONVEX)
def test_a_penalty_has_one_optimum_in_both_libraries(formulation, name):
    in_pyomo, in_cvxpy = CONVEX[name]
    model = toc_opt.to_pyomo(formulation)
    model.objective.expr -= 0.05 * in_pyomo(*model.asks.values())
    view = toc_opt.to_cvxpy(formulation)
    goal = cp.Minimize(0.05 * in_cvxpy(view.variables["asks"]) - view.problem.objective.expr)
    problem = cp.Problem(goal, view.problem.constraints)
    least = problem.solve(cp.CLARABEL)
    for each, expected in ((model, -least), (problem, least)):
        solution = toc_opt.solve(each)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", CONVEX)
def test_a_translated_row_is_broken_exactly_where_pyomos_is(formulation, name):
    model = toc_opt.to_pyomo(formulation)
    body = CONVEX[name][0](*model.asks.values())
    x = variables_of(model, formulation.program)
    point = np.random.default_rng(0).uniform(1, 9, len(x))
    for variable, value in zip(x, point, strict=True):
        variable.value = value
    level = pyo.value(body)
    model.upper = pyo.Constraint([-1, 1], rule=lambda _, k: body <= level + k * 1e-6)
    model.lower = pyo.Constraint([-1, 1], rule=lambda _, k: -body >= -level - k * 1e-6)
    extension = pickle.loads(pickle.dumps(read_model(model).extension))
    excess = extension.convex.excess_at(point)
    assert {row for row in excess if excess[row] > 0} == {"upper[-1]", "lower[-1]"}
    rest = extension.convex.without(["upper[1]", "lower[-1]"]).excess_at(point)
    assert rest == pytest.approx({row: excess[row] for row in ("upper[-1]", "lower[1]")})


@pytest.mark.parametrize(
    "row",
    [
        lambda v: cp.norm(v) <= 9,
        lambda v: cp.power(v[0], 1) == 4,
        lambda v: cp.SOC(cp.Constant(9), v),
        lambda v: cp.ExpCone(v[0], cp.Constant(2), 30 - v[1]),
        lambda v: cp.square(cp.maximum(v, cp.Variable(nonneg=True))) <= np.array([9, 16]),
        lambda v: cp.geo_mean(v) >= 24.9,
    ],
)
def test_a_convex_row_binds_as_it_does_for_clarabel(formulation, row):
    view = toc_opt.to_cvxpy(formulation)
    free = view.problem.solve(cp.HIGHS)
    view.add(row(view.variables["asks"]))
    expected = view.problem.solve(cp.CLARABEL)
    assert expected < free - 1e-3
    assert toc_opt.solve(view).value == pytest.approx(expected, rel=1e-5)


NOT_CONVEX = {
    "product": lambda a, b: a * b,
    "concave": lambda a, b: pyo.log(1 + a),
    "odd power": lambda a, b: (a - 1) ** 3,
    "pole": lambda a, b: 1 / (a - 1),
    "ratio": lambda a, b: a / (1 + b),
    "sine": lambda a, b: pyo.sin(a),
    "exponent": lambda a, b: a**b,
    "choice": lambda a, b: pyo.Expr_if(a >= 1, b, 0),
}


@pytest.mark.parametrize("name", NOT_CONVEX)
def test_what_is_not_convex_is_refused_by_name(formulation, name):
    model = toc_opt.to_pyomo(formulation)
    a, b = model.asks.values()
    bodies = {"fine": a**2, "mine": NOT_CONVEX[name](a, b)}
    model.rows = pyo.Constraint(list(bodies), rule=lambda _, key: bodies[key] <= 4)
    with pytest.raises(toc_opt.UnsuitableError, match=r"'rows\[mine\]'.*convex"):
        toc_opt.solve(model)
    model.rows.deactivate()
    model.objective.deactivate()
    model.least = pyo.Objective(expr=bodies["mine"])
    with pytest.raises(toc_opt.UnsuitableError, match=r"'least'.*convex"):
        toc_opt.solve(model)


@pytest.mark.parametrize(
    "row, why",
    [
        (lambda v: cp.norm(v) >= 9, "convex"),
        (lambda v: cp.square(v[0]) == 9, "convex"),
        (lambda v: v[0] * v[1] <= 9, "convex"),
        (lambda v: cp.lambda_max(cp.diag(v)) <= 9, "semidefinite"),
    ],
)
def test_a_cvxpy_row_with_no_cones_is_refused_by_name(formulation, row, why):
    view = toc_opt.to_cvxpy(formulation)
    view.add(cp.norm(view.variables["asks"]) <= 20, "fine")
    view.add(row(view.variables["asks"]), "mine")
    with pytest.raises(toc_opt.UnsuitableError, match=f"'mine'.*{why}"):
        toc_opt.solve(view)
