"""Modelling options, alone and in pairs, against brute force."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from oracle import KINDS, Dense, assert_honest, dense
from shared import MEDICAL, edited

import toc_opt

OPTIONS = {
    "ask_cost": 0.01,
    "max_asks": 2.0,
    "limits": {"drug": {"table": {"action": [1], "cost": [1.0]}, "at_most": 6.0, "at_least": 2.5}},
    "groups": {"first": {"states": [0], "budget": 0.2}},
    "forbidden": {0: [1]},
    "must_ask": [1],
    "never_ask": [0],
    "obey": True,
    "deterministic": True,
}
BACKENDS = {
    "fresh": ["auto", "dp", "scip", "cvxpy:HIGHS", "pyomo:highs"],
    "advice": ["auto", "rlt", "local"],
    "hidden": ["auto", "sdp", "scip"],
}
PAIRS = [pytest.param(pair, marks=pytest.mark.sweep) for pair in combinations(OPTIONS, 2)]


@pytest.mark.parametrize("names", [*combinations(OPTIONS, 1), *PAIRS], ids="+".join)
@pytest.mark.parametrize("kind", KINDS)
def test_options_are_kept_or_refused(names, kind):
    made, budget = dense(7, kind, **{name: OPTIONS[name] for name in names}), 0.6
    made.reward[:, [0, 1], [0, 1]] += 0.5  # makes the hidden value worth knowing
    known, problem = made.best_found(budget, starts=2), made.problem()
    for backend in BACKENDS[kind]:
        try:
            solution = toc_opt.solve(
                problem, budget, backend, 20, options={"starts": 6} if backend == "local" else None
            )
        except toc_opt.UnsuitableError:
            assert backend != "auto"
            assert "deterministic" in names
            continue
        if solution.policy is None:
            assert known == -np.inf
            assert solution.status == "infeasible" or backend != "auto"
            continue
        assert_honest(made, solution, budget)
        assert solution.bound is None or solution.bound >= known - 1e-7
        assert solution.value >= known * (1 - 1e-4)
        assert solution.status == "optimal" or backend != "auto"


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("other", [None, "ask_cost", "obey", "deterministic"])
def test_a_horizon_equals_the_problem_unrolled_by_hand(kind, other):
    made = dense(5, kind, **({other: OPTIONS[other]} if other else {}))
    made.reward[:, [0, 1], [0, 1]] += 0.5
    move = np.zeros((4, 2, 2, 4, 2))
    move[:2, :, :, 2:] = made.move
    start, human, reward = (
        np.vstack([made.start, 0 * made.start]),
        np.vstack([made.human] * 2),
        np.vstack([made.reward] * 2),
    )
    known = Dense(start, human, move, reward, made.discount, made.options).best_found(0.6, starts=3)
    solution = toc_opt.solve(toc_opt.with_rules(made.problem(), horizon=2), 0.6)
    assert solution.value == pytest.approx(known, rel=2e-4)
    assert list(solution.policy.to_dict()) == ["0@0", "1@0", "0@1", "1@1"]


def test_a_horizon_allows_discount_one_without_terminal_states(tmp_path):
    problem = toc_opt.load(edited(tmp_path, "discount = 0.99", "discount = 1\nhorizon = 1"))
    assert toc_opt.solve(problem, 1).value == pytest.approx((0.85 + 0.75) / 2)


def test_an_ask_cost_on_the_medical_example(medical):
    assert toc_opt.solve(toc_opt.with_rules(medical, ask_cost=0.1), 1).value == pytest.approx(
        72.3023, abs=1e-4
    )
    dear_when_high = toc_opt.with_rules(medical, ask_cost={"high": 100})
    assert toc_opt.solve(dear_when_high, 1).value == pytest.approx(
        toc_opt.solve(toc_opt.with_rules(medical, never_ask=["high"]), 1).value
    )


@pytest.mark.parametrize("budget", [0, 0.5, 1])
def test_obeying_the_physician_never_helps(medical, budget):
    assert toc_opt.solve(toc_opt.with_rules(medical, obey=True), budget).value == pytest.approx(
        53.8457, abs=1e-4
    )


def test_a_deterministic_policy_reports_the_value_given_up(medical):
    solution = toc_opt.solve(toc_opt.with_rules(medical, deterministic=True), 0.5)
    assert solution.ask_share <= 0.5
    assert solution.value + solution.given_up == pytest.approx(68.2963, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_costs_are_minimised_and_bounded_from_below(kind):
    made = dense(2, kind, ask_cost=0.01)
    solution = toc_opt.solve(replace(made, reward=-made.reward).problem("cost"), 0.3)
    assert solution.value == pytest.approx(-made.best_found(0.3), rel=1e-4)
    assert solution.bound <= solution.value


def test_infeasible_rules_name_the_conflict_and_the_least_budget(medical):
    rules = {
        "must_ask": ["high"],
        "max_asks": 90,
        "groups": {"calm": {"states": ["low"], "budget": 0.5}},
    }
    solution = toc_opt.solve(toc_opt.with_rules(medical, **rules), 0.05)
    assert (solution.status, solution.conflict) == ("infeasible", ("budget", "must_ask"))
    # Waiting when low and treating when high spends the least time high.
    chain = np.array([[0.9, 0.1], [0.8, 0.2]])
    least = 0.01 * np.linalg.solve(np.eye(2) - 0.99 * chain.T, [0.5, 0.5])[1]
    assert solution.least_budget == pytest.approx(least, abs=1e-6)


def test_a_conflict_that_no_budget_mends(medical):
    limits = {
        name: {"table": {"action": [name], "cost": [1]}, "at_most": 40} for name in ("wait", "drug")
    }
    solution = toc_opt.solve(toc_opt.with_rules(medical, limits=limits))
    assert (solution.conflict, solution.least_budget) == (("limit[wait]", "limit[drug]"), None)


def test_every_option_survives_saving(tmp_path):
    options = OPTIONS | {"ask_cost": {0: 0.5, 1: 0.25}, "horizon": 3, "budget": 0.7, "obey": False}
    problem = dense(1, "hidden", **options).problem("cost")
    toc_opt.save(problem, tmp_path / "p.toml")
    again = toc_opt.load(tmp_path / "p.toml")
    assert again.rules.in_force() == problem.rules.in_force()
    assert again.rules.limits[0].cost == pytest.approx(problem.rules.limits[0].cost)
    for one in (problem, again):
        assert toc_opt.solve(toc_opt.with_rules(one, limits=None)).value == pytest.approx(
            toc_opt.solve(toc_opt.with_rules(problem, limits=None)).value
        )


def test_flags_add_to_the_rules_of_the_file(run, tmp_path):
    path = edited(tmp_path, "budget = 0.5", 'never_ask = ["low"]')
    answer = run("solve", path, "--never-ask", "high", "--forbidden", "low", "wait", "--json")
    assert answer["ask_share"] == 0
    assert answer["policy"]["low"]["alone"] == {"drug": 1}


def test_a_forbidden_action_needs_no_rows(tmp_path):
    rows = '  ["low", "drug", "low", 0.7],\n  ["low", "drug", "high", 0.3],\n'
    table = '[forbidden]\ncolumns = ["state", "action"]\nrows = [["low", "drug"]]\n[start]'
    problem = toc_opt.load(edited(tmp_path, rows, "", "[start]", table))
    whole = toc_opt.load(MEDICAL, forbidden={"low": ["drug"]})
    assert toc_opt.solve(problem).value == pytest.approx(toc_opt.solve(whole).value)
    assert toc_opt.baselines(problem)["human alone"].value is None
    with pytest.raises(toc_opt.InputError, match="no row for state 'low'"):
        toc_opt.with_rules(problem, forbidden=None)
