"""Pyomo and CVXPY models, solved by the user's own solver."""

import cvxpy as cp
import pyomo.environ as pyo
import pytest

import toc_opt


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lp", 68.2963),
        ("autonomous", 53.8457),
        ("always-ask", 82.3023),
        ("belief", 68.2963),
        ("rlt", 68.2963),
    ],
)
def test_linear_forms_solve_alike_in_pyomo_and_cvxpy(medical, name, value):
    formulation = toc_opt.formulate(medical, name=name)
    model = toc_opt.to_pyomo(formulation)
    view = toc_opt.to_cvxpy(formulation)
    pyo.SolverFactory("highs").solve(model)
    assert view.problem.solve("HIGHS") == pytest.approx(value, abs=1e-4)
    for solved in (model, view):
        assert toc_opt.solution_from(formulation, solved).value == pytest.approx(value, abs=1e-4)


def test_a_users_constraint_acts_like_the_rule_it_states(medical):
    formulation = toc_opt.formulate(medical)
    model = toc_opt.to_pyomo(formulation)
    view = toc_opt.to_cvxpy(formulation)
    assert set(model.flow) == {"low", "high"}
    assert model.budget.ub == pytest.approx(50)
    model.quiet = pyo.Constraint(expr=model.asks["low"] <= 0)
    pyo.SolverFactory("highs").solve(model)
    cp.Problem(
        view.problem.objective, [*view.problem.constraints, view.variable("asks", "low") <= 0]
    ).solve("HIGHS")
    expected = toc_opt.solve(toc_opt.with_rules(medical, never_ask=["low"])).value
    for solved in (model, view):
        assert toc_opt.solution_from(formulation, solved).value == pytest.approx(expected)


def test_a_solvers_overshoot_is_repaired(medical):
    formulation = toc_opt.formulate(medical, 0.5)
    model = toc_opt.to_pyomo(toc_opt.formulate(medical, 0.50001))
    pyo.SolverFactory("highs").solve(model)
    solution = toc_opt.solution_from(formulation, model)
    assert 0.5 - 1e-9 < solution.ask_share <= 0.5
    assert solution.claimed > solution.value
