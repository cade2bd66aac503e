"""Our own backends on extended models, against enumeration and brute force."""

from functools import cache
from itertools import combinations, product

import numpy as np
import pyomo.environ as pyo
import pytest
from oracle import dense
from scipy.optimize import minimize

import toc_opt
from toc_opt import synthetic
from toc_opt.deadline import Deadline
from toc_opt.models.views.reading import read_model
from toc_opt.solvers.extended import own_search
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.solvers.extended.regions import Search
from toc_opt.solvers.extended.space import SearchSpace
from toc_opt.solvers.extended.tree import Tree
from toc_opt.solvers.settings import Settings

BUDGET = 0.4
GAP = 1e-4
SMALL = synthetic.sticky(3, 2, 2, seed=6)


def staffed(problem, *, most, wage=0.0, by_count=False):
    """Return the model in which only staffed states ask, and each of those costs a wage."""
    model = toc_opt.to_pyomo(toc_opt.formulate(problem, BUDGET))
    totals = toc_opt.totals(model)
    asks = totals.asks_by("state") if by_count else model.p_ask
    model.staffed = pyo.Var(problem.states, domain=pyo.Binary)
    model.link = pyo.Constraint(problem.states, rule=lambda m, s: asks[s] <= 100 * m.staffed[s])
    model.staff = pyo.Constraint(expr=sum(model.staffed.values()) <= most)
    if wage:
        model.objective.deactivate()
        net = totals.reward - wage * sum(model.staffed.values())
        model.net = pyo.Objective(expr=net, sense=pyo.maximize)
    return model


@cache
def best_staffing(problem, *, most, wage=0.0):
    def net(sites):
        others = [state for state in problem.states if state not in sites]
        closed = toc_opt.with_rules(problem, never_ask=others)
        return toc_opt.solve(closed, BUDGET).value

    choices = (combinations(problem.states, count) for count in range(most + 1))
    return max(net(sites) - wage * len(sites) for own in choices for sites in own)


def brute_force(made, score, slack=lambda value, asks, chances: 0.0):
    """Return the best score that SciPy's SLSQP finds over the oracle's own policies."""
    edges = np.cumsum([len(made.choices(state)) for state in range(len(made.start))])

    def judged(flat):
        rules = made.mixed(np.split(np.maximum(flat, 0) + 1e-14, edges[:-1]))
        value, _, own_slack = made.judge(rules, BUDGET)
        seen = (value, made.occupation(*rules)[1], rules[0])
        return score(*seen), np.append(own_slack[0], slack(*seen))

    scores = []
    for start in np.random.default_rng(0).random((2, edges[-1])):
        found = minimize(
            lambda x: -judged(x)[0],
            start,
            method="SLSQP",
            bounds=[(0, 1)] * len(start),
            constraints={"type": "ineq", "fun": lambda x: judged(x)[1]},
            options={"maxiter": 60, "ftol": 1e-9},
        )
        value, slacks = judged(found.x)
        scores += [value] * bool(slacks.min() >= -1e-7)
    return max(scores)


def task_of(model):
    extension = read_model(model).extension
    return ExtendedTask(toc_opt.formulate(SMALL, BUDGET), extension, Settings(Deadline()))


def assert_proved(solution, right):
    assert solution.status == "optimal"
    assert solution.score == pytest.approx(right, rel=2 * GAP)
    assert solution.score_bound >= right - 1e-6 * abs(right)


@pytest.mark.parametrize(
    ("problem", "most", "wage", "by_count"),
    [
        (SMALL, 1, 0.0, False),
        (SMALL, 2, 0.0, True),
        (synthetic.sticky(3, 2, 2, seed=3), 3, 0.05, True),
        (synthetic.latent(3, 2, 2, seed=4), 1, 0.0, True),
    ],
)
def test_staffing_matches_enumeration(problem, most, wage, by_count):
    model = staffed(problem, most=most, wage=wage, by_count=by_count)
    solution = toc_opt.solve(model)
    assert solution.backend == "global"
    assert_proved(solution, best_staffing(problem, most=most, wage=wage))
    for state, chance in zip(problem.states, solution.policy.ask, strict=True):
        assert chance <= model.staffed[state].value


def test_local_finds_the_best_sites_and_claims_no_bound():
    problem = synthetic.sticky(3, 2, 2, seed=3)
    model = staffed(problem, most=3, wage=0.05)
    solution = toc_opt.solve(model, backend="local", options={"starts": 2})
    assert solution.bound is None
    assert solution.objective == pytest.approx(best_staffing(problem, most=3, wage=0.05), rel=GAP)


def test_the_tree_alone_bounds_the_optimum_at_every_step():
    search = Search(SearchSpace(task_of(staffed(SMALL, most=1))))
    seen = [bound.value for bound in Tree(search, search.region(search.space.root)).bounds()]
    right = best_staffing(SMALL, most=1)
    assert min(seen) >= right - 1e-9
    assert seen[-1] <= search.cutoff
    assert search.score == pytest.approx(right, rel=GAP)


def test_the_fewest_sites_for_a_reward_are_proved():
    model = staffed(SMALL, most=3)
    floor = (best_staffing(SMALL, most=1) + best_staffing(SMALL, most=2)) / 2
    model.enough = pyo.Constraint(expr=model.objective.expr >= floor)
    model.objective.deactivate()
    model.few = pyo.Objective(expr=sum(model.staffed.values()))
    assert_proved(toc_opt.solve(model), -2)


def test_whole_numbers_of_staff_cap_the_asks():
    made = dense(1, "advice")
    model = toc_opt.to_pyomo(toc_opt.formulate(made.problem(), BUDGET))
    totals = toc_opt.totals(model)
    model.staff = pyo.Var(domain=pyo.NonNegativeIntegers)
    model.link = pyo.Constraint(expr=totals.asks() <= 1.5 * model.staff)
    model.objective.deactivate()
    model.net = pyo.Objective(expr=totals.reward - 0.1 * model.staff, sense=pyo.maximize)
    right = max(
        toc_opt.solve(made.problem(), min(0.15 * staff, BUDGET)).value - 0.1 * staff
        for staff in range(4)
    )
    assert_proved(toc_opt.solve(model), right)


@pytest.mark.parametrize(
    ("kind", "backend"), [("fresh", "dp"), ("advice", "auto"), ("hidden", "auto")]
)
def test_least_asking_for_a_reward_inverts_the_frontier(kind, backend):
    problem = {"fresh": synthetic.fresh, "advice": synthetic.sticky, "hidden": synthetic.latent}[
        kind
    ](3, seed=1)
    target = toc_opt.solve(problem, 0.05, gap=1e-7)
    model = toc_opt.to_pyomo(toc_opt.formulate(problem, 1))
    totals = toc_opt.totals(model)
    model.enough = pyo.Constraint(expr=totals.reward >= target.value)
    model.objective.deactivate()
    model.few = pyo.Objective(expr=totals.asks(), sense=pyo.minimize)
    solution = toc_opt.solve(model, backend=backend)
    assert_proved(solution, -target.evaluation.asks)
    asks_per_reward = 1 / target.prices["budget"]
    assert solution.duals["enough"] == pytest.approx(asks_per_reward, rel=1e-2)


def least(model, asks):
    model.least = pyo.Var()
    model.under = pyo.Constraint(range(len(asks)), rule=lambda m, at: m.least <= asks[at])
    return model.least


CONCAVE = {
    "max-min": (least, np.min),
    "squares": (lambda _, asks: -0.05 * sum(asks**2), lambda asks: -0.05 * asks @ asks),
    "logarithms": (
        lambda _, asks: sum(pyo.log(1 + own) for own in asks),
        lambda asks: np.log1p(asks).sum(),
    ),
    "powers": (
        lambda _, asks: sum((1 + own) ** 0.3 for own in asks),
        lambda asks: ((1 + asks) ** 0.3).sum(),
    ),
}


@pytest.mark.parametrize(("kind", "name"), [*product(["advice"], CONCAVE), ("hidden", "max-min")])
def test_a_concave_objective_is_proved_without_scip(kind, name, monkeypatch):
    monkeypatch.setattr("toc_opt.solvers.extended.own_search._with_scip", None)
    made = dense(2, kind)
    model = toc_opt.to_pyomo(toc_opt.formulate(made.problem(), BUDGET))
    totals = toc_opt.totals(model)
    written, term = CONCAVE[name]
    model.objective.deactivate()
    goal = totals.reward + written(model, totals.asks_by("state").vector)
    model.goal = pyo.Objective(expr=goal, sense=pyo.maximize)
    right = brute_force(made, lambda value, asks, chances: value + term(asks))
    assert_proved(toc_opt.solve(model), right)


def test_a_row_that_ties_two_states_probabilities_is_kept_and_proved():
    made = dense(2, "advice")
    model = toc_opt.to_pyomo(toc_opt.formulate(made.problem(), BUDGET))
    model.alike = pyo.Constraint(expr=model.p_ask["0"] == model.p_ask["1"])
    solution = toc_opt.solve(model)
    right = brute_force(
        made,
        lambda value, asks, chances: value,
        lambda value, asks, chances: [chances[0] - chances[1], chances[1] - chances[0]],
    )
    assert_proved(solution, right)
    assert np.ptp(solution.policy.ask) <= 1e-6


def test_an_objective_that_depends_on_the_advice_heard_is_bounded():
    made = dense(2, "hidden")
    model = toc_opt.to_pyomo(toc_opt.formulate(made.problem(), BUDGET))
    overruled = sum(own for key, own in model.advised.items() if key[-1] != key[-2])
    model.objective.deactivate()
    model.net = pyo.Objective(expr=model.objective.expr - 0.01 * overruled, sense=pyo.maximize)
    by_scip = toc_opt.solve(model, backend="scip")
    assert_proved(toc_opt.solve(model), by_scip.objective)


def test_a_reward_that_no_staffing_reaches_is_proved_infeasible():
    model = staffed(SMALL, most=1)
    floor = best_staffing(SMALL, most=1) + 0.01
    model.enough = pyo.Constraint(expr=model.objective.expr >= floor)
    assert own_search.solve(task_of(model), "global").bound == -np.inf


def test_max_min_under_the_long_run_average_matches_scip():
    problem = toc_opt.with_rules(dense(2, "advice").problem(), average=True)
    model = toc_opt.to_pyomo(toc_opt.formulate(problem, BUDGET))
    totals = toc_opt.totals(model)
    model.objective.deactivate()
    goal = totals.reward + least(model, totals.asks_by("state").vector)
    model.goal = pyo.Objective(expr=goal, sense=pyo.maximize)
    assert_proved(toc_opt.solve(model), toc_opt.solve(model, backend="scip").objective)


def test_dp_refuses_new_variables():
    model = staffed(synthetic.fresh(3, seed=1), most=1, by_count=True)
    with pytest.raises(toc_opt.UnsuitableError, match="no new variables"):
        toc_opt.solve(model, backend="dp")
