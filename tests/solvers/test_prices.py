"""A price is the optimum's slope to the right in one limit, however many multipliers there are."""

from copy import copy

import numpy as np
import pytest
from shared import MODELS
from wide_oracle import wide

import toc_opt
from toc_opt import synthetic
from toc_opt.solvers.priced import generation

STEP = 1e-5
SLACK = {"slack": {"table": [{"action": 0, "cost": 1.0}], "at_most": 2, "per_step": True}}
AWKWARD = [
    (0.9, "ties", ("total limit",), 0),
    (0.9, "ties", ("own budget", "group"), 0),
    (0.9, "plain", ("max_asks", "share limit"), 0.1),
    (0.9, "ties", ("horizon", "overrides", "own budget"), 0.1),
    (1, "ties", ("share limit", "group"), 0),
    (1, "loops", ("max_asks", "ask_cost"), 0),
    (None, "ties", ("own budget", "share limit"), 0),
]


def slope_of_lp(made, draw, budget, name):
    """Return the finite difference of an independent LP in one row's right-hand side."""
    kind, _, label = name.rstrip("]").partition("[")
    key = label + kind if kind in ("at_most", "at_least") else label or kind

    def amounts(*step):
        rows = made.amounts(*step)
        amount, limit = rows[key]
        return rows | {key: (amount, limit + STEP)}

    looser = copy(made)
    looser.amounts = amounts
    return (looser.fresh_optimum(budget, draw) - made.fresh_optimum(budget, draw)) / STEP


def assert_prices_are_slopes(made, draw, budget, backend):
    options = {"starts": 1} if backend == "local" else None
    solution = toc_opt.solve(made.problem(), budget, backend, options=options)
    slopes = {name: slope_of_lp(made, draw, budget, name) for name in solution.usage}
    assert solution.prices == pytest.approx(slopes, rel=1e-3, abs=2e-5)
    return solution


@pytest.mark.parametrize("backend", ["dp", "highs"])
@pytest.mark.parametrize(("discount", "family", "names", "budget"), AWKWARD)
def test_prices_are_the_slopes_of_an_independent_lp(backend, discount, family, names, budget):
    made, draw = wide(1, "fresh", discount, names, family, states=3)
    assert_prices_are_slopes(made, draw, budget, backend)


@pytest.mark.parametrize("backend", ["dp", "scip", "local", "pyomo:highs", "cvxpy:CLARABEL"])
def test_the_price_at_a_kink_is_the_slope_beyond_it(backend):
    made, draw = wide(1, "fresh", states=8)
    corners = toc_opt.frontier(made.problem()).points
    made.options["limits"] = SLACK
    solution = assert_prices_are_slopes(made, draw, corners[1].budget, backend)
    assert 0 < solution.price < 0.99 * corners[0].price


@pytest.mark.parametrize("backend", ["dp", "highs"])
def test_two_limits_that_say_the_same_are_worthless_alone_but_share_a_multiplier(medical, backend):
    alone = toc_opt.solve(medical, 0.25)
    twice = toc_opt.with_rules(medical, max_asks=0.25 * alone.evaluation.steps)
    solution = toc_opt.solve(twice, 0.25, backend)
    assert solution.prices == pytest.approx({"budget": 0, "max_asks": 0}, abs=1e-9)
    assert sum(solution.multipliers.values()) == pytest.approx(alone.price)


def test_each_point_of_a_frontier_has_the_slope_to_its_right():
    made, draw = wide(1, "fresh", 0.9, ("group", "total limit"), states=3)
    for point in toc_opt.frontier(made.problem(), [0, 0.1]).points:
        slope = slope_of_lp(made, draw, point.budget, "budget")
        assert point.price == pytest.approx(slope, rel=1e-3)


def test_unique_multipliers_take_no_further_solves(monkeypatch, medical):
    monkeypatch.setattr(generation, "right_slopes", None)
    problem = toc_opt.with_rules(medical, max_asks=1e3)
    for backend in ("dp", "highs"):
        price = toc_opt.solve(problem, 0.25, backend).price
        assert price == pytest.approx(toc_opt.solve(medical, 0.25).price)


@pytest.mark.parametrize("backend", ["global", "local"])
@pytest.mark.parametrize(("kind", "discount"), [("hidden", 0.9), ("advice", None)])
def test_a_nonconvex_problem_prices_its_first_ask(backend, kind, discount):
    problem = toc_opt.with_rules(wide(2, kind, discount)[0].problem(), limits=SLACK)
    none, some = (toc_opt.solve(problem, x, backend, options={"starts": 2}) for x in (0, 1e-4))
    gain = (some.value - none.value) / some.evaluation.asks
    assert none.prices == pytest.approx({"budget": gain, "at_most[slack]": 0}, rel=1e-2)


def test_a_policy_with_memory_prices_its_first_ask():
    problem = toc_opt.with_rules(wide(2, "hidden")[0].problem(), limits=SLACK, memory=True)
    none, some = (toc_opt.solve(problem, x, gap=1e-6) for x in (0, 1e-2))
    gain = (some.value - none.value) / some.evaluation.asks
    assert none.prices == pytest.approx({"budget": gain, "at_most[slack]": 0}, rel=1e-2)


def test_the_first_inspection_is_priced_though_it_comes_after_a_long_wait():
    bridge = toc_opt.load(MODELS / "bridge.toml")
    none, some = (toc_opt.solve(bridge, x, gap=1e-4) for x in (0, 1e-3))
    assert none.price == pytest.approx((none.value - some.value) / some.evaluation.asks, rel=1e-2)


@pytest.mark.parametrize("budget", [0.0007, 0.007])
def test_the_default_price_of_a_large_problem_is_within_one_per_cent(budget):
    problem = synthetic.queue(1000)
    exact = toc_opt.solve(problem, budget, gap=1e-9)
    assert toc_opt.solve(problem, budget).price == pytest.approx(exact.price, rel=0.01)


@pytest.mark.parametrize("budget", [0, 0.1])
def test_so_are_its_prices_under_several_limits(budget):
    problem = synthetic.fresh(400)
    group = {"states": list(problem.states)[:130], "budget": 0.03}
    problem = toc_opt.with_rules(problem, groups={"some": group})
    exact = toc_opt.solve(problem, budget, gap=1e-9)
    assert np.any(list(exact.prices.values()))
    assert toc_opt.solve(problem, budget).prices == pytest.approx(exact.prices, rel=0.01)
