"""The ascent that large problems take, against exact optima and the ascent by LPs."""

import pytest
from shared import case

import toc_opt
from toc_opt import synthetic
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.improvement import Improvement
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
    damped, exact = Improvement(core, Deadline()), Ascent(core, Deadline())
    table = damped.climb(starting_table(core), 1.0, 1e-7)
    polished = Evaluation(core, exact.climb(table, 1e-2))
    assert Evaluation(core, table).reward == pytest.approx(polished.reward, rel=1e-4)
    assert damped.prices == pytest.approx(exact.prices, rel=0.05)


def test_a_large_problem_is_climbed_to_its_optimum_within_its_limits():
    problem = with_limits(synthetic.fresh(500, discount=0.9))
    solution = toc_opt.solve(problem, 0.3, "local", options={"starts": 1})
    assert solution.ask_share <= 0.3
    assert solution.value == pytest.approx(toc_opt.solve(problem, 0.3).value, rel=1e-4)
