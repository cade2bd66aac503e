"""Asks that change the world: every backend and bound, against brute force or an independent LP."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
from histories import over_histories, short
from wide_oracle import wide

import toc_opt
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.informed import InformedBound
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers import backends
from toc_opt.solvers.bounds.all_policies import falling_bounds
from toc_opt.solvers.bounds.delayed import delayed_bounds
from toc_opt.solvers.bounds.rlt_dual import RltDual
from toc_opt.solvers.interface import Task
from toc_opt.solvers.settings import Settings

BUDGET = 0.4
IPOPT = pytest.param("ipopt", marks=pytest.mark.ipopt)

CASES = [
    (0.9, ("helps", "needs a human")),
    (0.9, ("hurts", "helps", "team", "hands off")),
    (1, ("rescues", "ask_cost")),
    (None, ("hurts", "share limit")),
]
COUNTED_CASES = [
    (0.9, ("helps", "hurts", "own cap", "horizon")),
    (1, ("helps", "needs a human", "cap")),
    (None, ("rescues", "cap_every", "overrides")),
]


def assert_honest(made, solution, budget=BUDGET):
    judged = made.judge_policy(solution.policy, budget)
    assert min(judged.slack.values()) >= -1e-9
    assert solution.value == pytest.approx(judged.value, rel=1e-9)
    assert solution.ask_share == pytest.approx(judged.share, rel=1e-9)


def raw_bound(problem, backend, gap):
    """Return a backend's bound as it gave it, before anything clips it to a value."""
    core = budgeted(problem.reduced.core, BUDGET)
    return backends.run(backend, Task(core, Settings(Deadline(), gap))).bound


@cache
def persistent(kind, discount, names):
    """Return a problem, and the value of a good table as the oracle judges it."""
    made = wide(2, kind, discount, names)[0]
    found = toc_opt.solve(made.problem(), BUDGET, "local", options={"starts": 2})
    assert_honest(made, found)
    sampled = made.best_deterministic(BUDGET, most=20)
    return made, found.value if sampled is None else max(found.value, sampled.value)


@pytest.mark.parametrize("backend", ["dp", "highs"])
@pytest.mark.parametrize(("discount", "names"), CASES + COUNTED_CASES)
def test_a_fresh_problem_reaches_the_optimum_of_an_independent_lp(backend, discount, names):
    made, draw = wide(2, "fresh", discount, names, states=3)
    right = made.fresh_optimum(BUDGET, draw)
    solution = toc_opt.solve(made.problem(), BUDGET, backend)
    assert_honest(made, solution)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(right, rel=1e-4))
    assert raw_bound(made.problem(), backend, 1e-6) >= right - 1e-7


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["global", "scip", "rlt", "sdp"])
@pytest.mark.parametrize(
    ("kind", "discount", "names"),
    [("advice", *CASES[0]), ("advice", *CASES[1]), ("hidden", *CASES[2]), ("hidden", *CASES[3])],
)
def test_the_raw_bound_on_a_persistent_problem_covers_a_good_table(backend, kind, discount, names):
    made, known = persistent(kind, discount, names)
    bound = raw_bound(made.problem(), backend, 2e-2)
    assert known - 1e-7 <= bound <= known + 0.05 * abs(known)


@pytest.mark.parametrize("backend", ["auto", IPOPT])
@pytest.mark.parametrize(("discount", "names"), COUNTED_CASES[:2])
def test_counters_go_on_top_of_a_persistent_problem(backend, discount, names):
    made, known = persistent("hidden", discount, names)
    options = {"starts": 4} if backend == "ipopt" else None
    solution = toc_opt.solve(made.problem(), BUDGET, backend, gap=1e-2, options=options)
    assert_honest(made, solution)
    assert solution.value >= 0.99 * known
    assert solution.bound is None or solution.bound >= known - 1e-9


@pytest.mark.parametrize("kind", ["fresh", "advice", "hidden"])
def test_the_best_deterministic_table_is_that_of_enumeration(kind):
    made = wide(2, kind, 0.9, ("helps", "needs a human", "deterministic"))[0]
    solution = toc_opt.solve(made.problem(), 0.7)
    assert_honest(made, solution, 0.7)
    assert solution.value == pytest.approx(made.best_deterministic(0.7).value, rel=1e-4)


def test_the_decomposed_bound_covers_a_good_table():
    made, known = persistent("advice", *CASES[0])
    start = toc_opt.solve(made.problem(), BUDGET, "local", options={"starts": 1})
    core = budgeted(made.problem().reduced.core, BUDGET)
    dual = RltDual(Evaluation(core, start.table), np.zeros(1))
    dual.improve(100, Deadline())
    assert dual.certificate(Deadline()).bound >= known - 1e-9


@pytest.mark.parametrize(
    "names", [("helps", "needs a human", "cap"), ("hurts", "helps", "team", "hands off")]
)
def test_memory_and_its_bounds_reach_the_optimum_over_every_history(names):
    made = short(2, names)
    right = over_histories(made, BUDGET)
    solution = toc_opt.solve(toc_opt.with_rules(made.problem(), memory=True), BUDGET)
    assert_honest(made, solution)
    assert solution.value == pytest.approx(right, rel=2e-4)

    core = budgeted(made.problem().reduced.core, BUDGET)
    prices = np.full(len(core.rows), 0.05)
    *_, least = islice(falling_bounds(core, Deadline(), lambda: prices, lambda: 1e-6), 40)
    assert least.value >= right - 1e-9
    reward, constant = priced(core.reward, core.rows, prices)
    informed = InformedBound(core.mdp)
    *_, ceiling = informed.bounds(reward, Deadline())
    *_, late = delayed_bounds(core, informed, reward, ceiling.ahead, 1e-9)
    assert right - 1e-9 - constant <= late.value <= ceiling.bound + 1e-12


def test_a_fixed_memory_goes_on_top_of_the_layers():
    made, known = persistent("hidden", *CASES[0])
    problem = toc_opt.with_rules(made.problem(), max_memory=2)
    solution = toc_opt.solve(problem, BUDGET, "local", options={"starts": 2})
    assert_honest(made, solution)
    assert solution.value >= known * (1 - 1e-6)
    assert toc_opt.solve(problem, BUDGET, "highs", formulation="belief").bound >= solution.value


def test_plain_rules_keep_to_what_each_query_allows():
    made = wide(2, "fresh", *CASES[1], states=3)[0]
    assert_honest(made, toc_opt.solve(made.problem(), BUDGET, rules=2))


@pytest.mark.parametrize("kind", ["fresh", "advice"])
def test_a_cap_is_infeasible_where_the_agent_cannot_act_alone(kind):
    made = wide(208, kind, 0.9, ("rescues", "never alone", "cap"))[0]
    solution = toc_opt.solve(made.problem(), 1)
    assert (solution.status, solution.conflict) == ("infeasible", ("cap",))
