"""The search over sites and the tightening of big-M rows, against enumeration and HiGHS."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest

import toc_opt
from toc_opt import synthetic
from toc_opt.deadline import Deadline
from toc_opt.models.views.reading import read_model
from toc_opt.solvers.extended import site_search
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.solvers.extended.links import Links, tightened
from toc_opt.solvers.extended.routes import solve_extended
from toc_opt.solvers.extended.site_bounds import SiteBounds
from toc_opt.solvers.extended.sites import Choice, Sites
from toc_opt.solvers.settings import Settings

SITES = range(5)
RULES = {
    "at most": lambda z: [sum(z) <= 2],
    "exactly": lambda z: [sum(z) == 3],
    "knapsack": lambda z: [0.1 * z[0] + 0.2 * z[1] + 0.25 * z[2] + 0.3 * z[3] + 0.1 * z[4] <= 0.3],
    "logic": lambda z: [z[0] <= z[1], z[2] + z[3] >= 1, z[1] + z[2] + z[4] <= 1],
    "none": lambda z: [],
}


def staffed(problem, budget, rule="at most", *, size=1000, cost=0.0, overlap=False):
    """Each state is covered by one of five sites, or with `overlap` by the next one too."""
    model = toc_opt.to_pyomo(toc_opt.formulate(problem, budget))
    totals = toc_opt.totals(model)
    model.open = pyo.Var(SITES, domain=pyo.Binary)
    model.rows = pyo.ConstraintList()
    for at, state in enumerate(problem.states):
        near = model.open[at % 5] + int(overlap) * model.open[(at + 1) % 5]
        model.rows.add(totals.asks(state=state) <= size * near)
    for row in RULES[rule](list(model.open.values())):
        model.rows.add(row)
    if cost:
        model.objective.deactivate()
        model.net = pyo.Objective(expr=cost * sum(model.open.values()) - totals.reward + 3)
    return model


def task_of(model, problem, budget):
    formulation = toc_opt.formulate(problem, budget)
    return ExtendedTask(formulation, read_model(model).extension, Settings(Deadline()))


def by_highs(model):
    pyo.SolverFactory("highs").solve(model, options={"mip_rel_gap": 1e-8})
    objective = next(model.component_data_objects(pyo.Objective, active=True))
    return -objective.sense * pyo.value(objective)


@pytest.mark.parametrize(
    ("rule", "budget", "changes"),
    [
        ("at most", 0.5, {}),
        ("at most", 0.1, {"overlap": True}),
        ("exactly", 0.2, {"cost": 0.3}),
        ("knapsack", 0.5, {}),
        ("logic", 0.15, {}),
        ("none", 0.3, {"cost": 0.5}),
    ],
)
def test_the_search_proves_the_optimum_of_highs(rule, budget, changes, monkeypatch):
    monkeypatch.setattr(site_search, "_SOLVES_PER_SQUARED_STATE", np.inf)
    problem = synthetic.fresh(10, successors=2, discount=0.95, seed=len(rule))
    model = staffed(problem, budget, rule, **changes)
    answer = site_search.search_sites(task_of(model, problem, budget))
    right = by_highs(model)
    assert answer.stop == "converged"
    assert answer.best.score == pytest.approx(right, rel=1e-4)
    assert answer.bound >= right - 1e-7


@pytest.mark.parametrize(("price", "overlap"), [(0.0, False), (0.1, True)])
def test_a_cut_covers_every_choice_of_sites(price, overlap):
    problem = synthetic.fresh(10, successors=1, discount=0.9, seed=1)
    task = task_of(staffed(problem, 0.2, "exactly", overlap=overlap), problem, 0.2)
    sites = Sites.of(task)
    bounds = SiteBounds(task.formulation.core, sites, task.settings)
    bounds.set_prices(np.array([price]))
    cut = bounds.cut(sites.given.fixed(0, is_open=True))
    for others in itertools.combinations(SITES[1:], 2):
        opened = np.isin(SITES, (0, *others))
        covered = opened | (overlap & np.roll(opened, -1))
        closed = [state for at, state in enumerate(problem.states) if not covered[at % 5]]
        value = toc_opt.solve(toc_opt.with_rules(problem, never_ask=closed), 0.2).value
        assert cut.constant + cut.slopes @ opened >= value - 1e-9
        assert bounds.with_all_open(Choice(opened, opened)) >= value - 1e-9


def test_a_link_that_binds_is_left_to_highs():
    problem = synthetic.fresh(10, discount=0.95)
    model = staffed(problem, 0.5, size=0.5)
    answer = solve_extended("auto", task_of(model, problem, 0.5))
    assert (answer.stop, answer.backend) == ("converged", "highs")
    assert answer.best.score == pytest.approx(by_highs(model), rel=1e-4)


def test_a_link_is_lowered_to_the_most_that_its_state_can_be_visited():
    problem = synthetic.fresh(5, discount=0.9)
    model = staffed(problem, 1, "none")
    sizes = Links.of(tightened(task_of(model, problem, 1))).sizes.diagonal()
    for state, size in zip(problem.states, sizes, strict=True):
        model.objective.expr = model.asks[state]
        most = by_highs(model)
        assert most <= size <= 1.01 * most


def test_staffing_under_a_horizon_has_the_optimum_of_highs():
    problem = toc_opt.with_rules(synthetic.fresh(5, seed=2), horizon=4)
    model = staffed(problem, 0.3)
    answer = solve_extended("auto", task_of(model, problem, 0.3))
    assert (answer.stop, answer.backend) == ("converged", "dp")
    assert answer.best.score == pytest.approx(by_highs(model), rel=1e-4)
