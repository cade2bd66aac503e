"""Copies of a model, and variables that are fixed as Pyomo's users fix them."""

import copy
import pickle

import cvxpy as cp
import pyomo.environ as pyo
import pytest

import toc_opt

COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
}


@pytest.fixture
def formulation(medical):
    return toc_opt.formulate(medical, 0.5)


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("solved", [False, True])
def test_a_copy_of_a_cvxpy_view_is_a_view_of_its_own(formulation, copier, solved):
    view = toc_opt.to_cvxpy(formulation)
    view.add(view.variable("asks", "high") <= 20, "early")
    before = toc_opt.solve(view).value
    if solved:
        view.problem.solve(solver="HIGHS")
    other = COPIERS[copier](view)
    other.add(other.variable("asks", "low") <= 5, "late")
    bare_problem = COPIERS[copier](other.problem)
    # CVXPY 1.9 itself aborts when it solves a deep copy of a solved problem.
    both = [*view.problem.constraints, view.variable("asks", "low") <= 5]
    expected = cp.Problem(view.problem.objective, both).solve(solver="HIGHS")
    assert expected < before - 0.1
    assert toc_opt.solve(other).value == pytest.approx(expected)
    assert toc_opt.solve(bare_problem).value == pytest.approx(expected)
    assert toc_opt.solution_from(formulation, other).value == pytest.approx(expected)
    assert toc_opt.solve(view).value == before


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_of_a_pyomo_model_keeps_what_was_added(formulation, copier):
    model = toc_opt.to_pyomo(formulation)
    model.mine = pyo.Constraint(expr=model.asks["low"] <= 5)
    other = COPIERS[copier](model)
    pyo.SolverFactory("highs").solve(model)
    assert toc_opt.solve(other).value == pytest.approx(pyo.value(model.objective))


def test_fix_with_no_value_keeps_the_value_of_the_last_solve(formulation):
    model = toc_opt.to_pyomo(formulation)
    model.mine = pyo.Constraint(expr=model.asks["low"] <= 5)
    pyo.SolverFactory("highs").solve(model)
    model.mine.deactivate()
    model.asks.fix()
    assert toc_opt.solve(model).value == pytest.approx(pyo.value(model.objective))


def test_fix_with_no_value_at_all_is_refused(formulation):
    model = toc_opt.to_pyomo(formulation)
    model.level = pyo.Var()
    model.mine = pyo.Constraint(expr=model.asks["low"] <= model.level)
    for variable in (model.asks["low"], model.level):
        variable.fix()
        with pytest.raises(toc_opt.InputError, match="fixed, but has no value"):
            toc_opt.solve(model)
        variable.fix(5)
    assert toc_opt.solve(model).status == "optimal"
