"""Models with a user's own variables, exported and solved again by other solvers."""

import subprocess

import cvxpy as cp
import pandas as pd
import pyomo.environ as pyo
import pytest
from file_solvers import by_cbc, by_glpk, by_highs, by_scip
from shared import MEDICAL, PUMP, tool

import toc_opt

PROBLEM = toc_opt.load(MEDICAL)


def by_pyomo(model):
    pyo.SolverFactory("highs").solve(model)
    return pyo.value(next(model.component_data_objects(pyo.Objective, active=True)))


def optimum_in(written, solver):
    return (-1 if written.negated else 1) * solver(written.files[0])


def with_every_kind_of_bound(sense):
    """Each bound and each side binds in one of the two senses."""
    model = toc_opt.to_pyomo(PROBLEM)
    model.staffed = pyo.Var(PROBLEM.states, domain=pyo.Binary)
    model.link = pyo.Constraint(PROBLEM.states, rule=lambda m, s: m.asks[s] <= 100 * m.staffed[s])
    model.one = pyo.Constraint(expr=sum(model.staffed.values()) == 1)
    model.level = pyo.Var()
    model.debt = pyo.Var(bounds=(None, -1))
    model.shift = pyo.Var(bounds=(-3, 4.5), domain=pyo.Integers)
    model.crews = pyo.Var(domain=pyo.NonNegativeIntegers)
    model.spare = pyo.Var(bounds=(2, None))
    model.band = pyo.Constraint(expr=(-70, model.level + model.asks["low"], -50))
    model.credit = pyo.Constraint(expr=model.debt >= -8)
    model.room = pyo.Constraint(expr=2 * model.crews + model.spare <= 9.5)
    own = model.level + model.debt + model.shift + 3 * model.crews + model.spare
    model.goal = pyo.Objective(expr=model.objective.expr + own + 1000, sense=sense)
    model.objective.deactivate()
    return model


@pytest.mark.parametrize("sense", [pyo.maximize, pyo.minimize])
@pytest.mark.parametrize(
    ("suffix", "solver"),
    [(suffix, by) for suffix in (".mps", ".lp") for by in (by_highs, by_scip, by_glpk, by_cbc)]
    + [(".nl", by_scip)],
)
def test_bounds_ranges_integers_and_a_constant_are_read_back(tmp_path, sense, suffix, solver):
    model = with_every_kind_of_bound(sense)
    written = toc_opt.export(model, tmp_path / f"model{suffix}")
    assert optimum_in(written, solver) == pytest.approx(by_pyomo(model), rel=1e-7)
    text = "".join(file.read_text() for file in written.files)
    assert all(name in text for name in ("staffed", "link", "band", "goal"))


@pytest.mark.parametrize("solver", [by_highs, by_scip, by_glpk, by_cbc])
@pytest.mark.parametrize("suffix", [".mps", ".lp"])
def test_names_that_clash_or_mislead_go_through_the_legend(tmp_path, suffix, solver):
    awkward = ["free", "inflow", "e1", "2nd", "a b", "été", "x" * 300, "asks[low]", "RHS", "end"]
    view = toc_opt.to_cvxpy(PROBLEM)
    variables = [cp.Variable(name=name) for name in awkward]
    for at, (name, variable) in enumerate(zip(awkward, variables, strict=True)):
        view.add(variable <= at, name.replace("asks", "flow"))
    model = cp.Problem(
        cp.Maximize(view.problem.objective.expr + sum(variables)), view.problem.constraints
    )
    view.problem = model
    written = toc_opt.export(view, tmp_path / f"model{suffix}")
    assert optimum_in(written, solver) == pytest.approx(model.solve(solver="HIGHS"), rel=1e-7)
    legend = pd.read_csv(written.files[-1])
    assert list(legend[legend.axis == "variable"].label) == awkward
    assert all(token in written.files[0].read_text() for token in legend.token)


def convex(kind):
    view = toc_opt.to_cvxpy(PROBLEM)
    asks = view.variables["asks"]
    reward = view.problem.objective.expr
    goal = cp.Maximize(reward)
    if kind == "quadratic":
        goal = cp.Minimize(
            0.02 * cp.sum_squares(asks - 1) + 0.01 * cp.square(cp.sum(asks)) - reward
        )
    elif kind == "concave":
        goal = cp.Maximize(reward - 0.02 * cp.sum_squares(asks - 1))
    elif kind == "least":
        goal = cp.Maximize(cp.min(asks))
    elif kind == "norm":
        view.add(cp.norm(asks - 1) <= 2, "spread")
    else:
        view.add(cp.sum(cp.exp(asks / 4)) <= 5, "strain")
    view.problem = cp.Problem(goal, view.problem.constraints)
    return view


def by_csdp(path):
    printed = subprocess.run([tool("csdp"), path], capture_output=True, text=True, check=False)
    return float(printed.stdout.partition("Dual objective value:")[2].split()[0])


@pytest.mark.parametrize(
    ("kind", "suffix", "solver"),
    [
        *[(kind, ".mps", by_highs) for kind in ("quadratic", "concave", "least")],
        *[(kind, ".lp", by_highs) for kind in ("quadratic", "concave")],
        *[(kind, end, by_scip) for kind in ("quadratic", "norm") for end in (".mps", ".lp", ".nl")],
        *[(kind, ".dat-s", by_csdp) for kind in ("concave", "least", "norm")],
        ("exp", ".nl", by_scip),
    ],
)
def test_convex_models_are_read_back(tmp_path, kind, suffix, solver):
    view = convex(kind)
    written = toc_opt.export(view, tmp_path / f"model{suffix}")
    right = view.problem.solve(solver="CLARABEL")
    assert optimum_in(written, solver) == pytest.approx(right, rel=2e-5)


def test_a_cone_keeps_the_name_of_its_row(tmp_path):
    written = toc_opt.export(convex("norm"), tmp_path / "model.mps")
    assert "QCMATRIX spread\n" in written.files[0].read_text()


def test_a_format_that_cannot_hold_a_component_names_it(tmp_path):
    with pytest.raises(toc_opt.UnsuitableError, match=r"strain.*exponential.*\.nl"):
        toc_opt.export(convex("exp"), tmp_path / "model.mps")
    with pytest.raises(toc_opt.UnsuitableError, match=r"staffed\[low\].*\.mps"):
        toc_opt.export(with_every_kind_of_bound(pyo.maximize), tmp_path / "model.dat-s")
    assert not list(tmp_path.iterdir())


def test_a_nonconvex_model_is_written_with_its_variables(tmp_path):
    problem = toc_opt.load(PUMP)
    model = toc_opt.to_pyomo(problem)
    model.bonus = pyo.Var(bounds=(-1, 2.5), domain=pyo.Integers)
    model.objective.expr += model.bonus
    written = toc_opt.export(model, tmp_path / "model.lp")
    plain = toc_opt.export(problem, tmp_path / "plain.lp")
    assert by_scip(written.files[0]) == pytest.approx(by_scip(plain.files[0]) + 2, rel=1e-4)


def test_a_formulation_keeps_what_was_added(tmp_path):
    model = with_every_kind_of_bound(pyo.maximize)
    formulation = toc_opt.formulate(model)
    written = toc_opt.export(formulation, tmp_path / "model.mps")
    assert optimum_in(written, by_highs) == pytest.approx(by_pyomo(model))
    with pytest.raises(toc_opt.UnsuitableError, match="of your own"):
        toc_opt.to_cvxpy(formulation)
