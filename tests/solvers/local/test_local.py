"""The ascent that large problems take, against exact optima and the ascent by LPs."""

import time

import numpy as np
import pytest
from shared import case

import toc_opt
from toc_opt import synthetic
from toc_opt.chains import resolvent
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.improvement import Improvement
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.starts import starting_table


def with_limits(problem):
    first = [{"action": problem.actions[0], "cost": 1}]
    heard = [{"human": "human", "advice": problem.advice[1], "cost": 1}]
    limits = {
        "first": {"table": first, "at_most": 0.2, "per_step": True},
        "heard": {"table": heard, "at_most": 0.05, "per_step": True},
    }
    return toc_opt.with_rules(problem, limits=limits)


@pytest.mark.parametrize(
    ("problem", "budget"),
    [
        (synthetic.fresh(60, discount=0.9), 0),
        (synthetic.fresh(60, discount=0.9), 0.3),
        (synthetic.fresh(60, discount=0.9), 1),
        (with_limits(synthetic.fresh(60, discount=0.9)), 0.3),
        (toc_opt.with_rules(synthetic.fresh(10), horizon=4, cap=2), 0.3),
        (case("team-6x3"), 0.3),
    ],
)
def test_damped_steps_reach_the_optimum_of_a_convex_problem(problem, budget):
    core = budgeted(problem.reduced.core, budget)
    damped = Improvement(core, Deadline())
    reached = Evaluation(core, damped.climb(starting_table(core), 1.0, 1e-7))
    assert damped.feasible
    assert all(reached.excess(constraint) <= 1e-9 for constraint in core.constraints)
    assert reached.value == pytest.approx(toc_opt.solve(problem, budget, "highs").value, rel=1e-4)


def test_linear_programming_finds_little_to_add_to_damped_steps():
    core = budgeted(synthetic.sticky(100).reduced.core, 0.3)
    damped = Improvement(core, Deadline())
    exact = Ascent(core, Deadline())
    table = damped.climb(starting_table(core), 1.0, 1e-7)
    polished = Evaluation(core, exact.climb(table, 1e-2))
    assert Evaluation(core, table).reward == pytest.approx(polished.reward, rel=1e-4)
    assert damped.prices == pytest.approx(exact.prices, rel=0.05)


def test_a_large_problem_is_climbed_to_its_optimum_within_its_limits():
    problem = with_limits(synthetic.fresh(500, discount=0.9))
    solution = toc_opt.solve(problem, 0.3, "local", options={"starts": 1})
    assert solution.ask_share <= 0.3
    assert solution.value == pytest.approx(toc_opt.solve(problem, 0.3).value, rel=1e-4)


def test_asks_that_vanish_do_not_bring_on_a_factorisation(monkeypatch):
    """This chain is random, so it mixes fast and its factors are dense."""
    monkeypatch.setattr(resolvent, "factors_for", lambda *_, **__: pytest.fail("factorised"))
    core = budgeted(synthetic.sticky(600).reduced.core, 0)
    even = starting_table(core)
    asking = PolicyTable.of(core, np.ones(even.ask.shape), even.act)
    damped = Improvement(core, Deadline())
    reached = damped.climb(asking, 1.0, 1e-3)
    assert damped.feasible
    assert Evaluation(core, reached).asks == 0


@pytest.mark.parametrize("states", [10, 600])
def test_a_table_far_outside_its_limits_is_repaired_however_fast_the_clock(states, monkeypatch):
    core = budgeted(with_limits(synthetic.fresh(states, discount=0.9)).reduced.core, 0.3)
    even = starting_table(core)
    assert max(map(Evaluation(core, even).excess, core.constraints)) > 0.1
    real_clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: 1e6 * real_clock())
    best = Incumbent(core)
    assert best.offer(even)
    assert max(map(best.evaluation.excess, core.constraints)) <= 1e-10
