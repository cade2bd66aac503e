"""Policies from estimated problems keep their true limits by default."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from shared import MEDICAL, fitted, log_of

import toc_opt
from toc_opt.answers import margin_search
from toc_opt.answers.refitting import Resampler, quick_solution
from toc_opt.deadline import Deadline


@pytest.fixture(scope="module")
def problem():
    return fitted(log_of(toc_opt.load(MEDICAL), 5000))


@pytest.fixture(scope="module")
def solution(problem):
    return toc_opt.solve(problem, 0.3)


@pytest.fixture(scope="module")
def path(problem, tmp_path_factory):
    toc_opt.save(problem, path := tmp_path_factory.mktemp("fitted") / "fitted.toml")
    return path


@pytest.mark.sweep
def test_the_true_budget_is_kept_with_a_small_margin(medical, monkeypatch):
    monkeypatch.setattr(Resampler, "usual_count", 30)  # as a large problem has
    policies = [toc_opt.solve(fitted(log_of(medical, 5000, seed=n)), 0.3).policy for n in range(12)]
    shares = np.array([toc_opt.evaluate(medical, policy).ask_share for policy in policies])
    assert np.count_nonzero(shares > 0.3) <= 2  # one chance in 50 of more, at 95%
    assert shares.mean() > 0.27


def test_the_budget_is_as_stated_and_the_proof_is_within_the_margin(problem, solution):
    margin = solution.margin.amounts["budget"]
    tight = toc_opt.solve(problem, 0.3 - margin, "dp", confidence=0.5)
    assert (solution.budget, solution.usage["budget"][1], solution.status) == (0.3, 0.3, "optimal")
    assert (solution.value, solution.bound) == pytest.approx((tight.value, tight.bound))
    assert (solution.scope, tight.scope) == ("all policies within the margin", "all policies")
    assert tight.ask_share == pytest.approx(0.3 - margin)
    assert toc_opt.solve_with_confidence(problem, 0.999, 0.3).ask_share < solution.ask_share < 0.3


def test_workers_do_not_change_the_margin_or_the_intervals(problem, solution):
    with ThreadPoolExecutor(2) as threads:
        assert toc_opt.solve(problem, 0.3, executor=threads).margin == solution.margin
        doubt = toc_opt.uncertainty(solution, 12, executor=threads)
    assert doubt == toc_opt.uncertainty(solution, 12)


DRUG = {"action": ["drug"], "cost": [1]}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("max_asks", {"max_asks": 30}),
        ("max_asks", {"max_asks": 3, "horizon": 8}),
        ("at_most[drug]", {"limits": {"drug": {"table": DRUG, "at_most": 30}}}),
        ("at_least[drug]", {"limits": {"drug": {"table": DRUG, "at_least": 70}}}),
        ("group[all]", {"groups": {"all": {"states": ["low", "high"], "budget": 0.3}}}),
    ],
)
def test_every_kind_of_limit_holds_in_most_worlds_that_the_log_allows(problem, name, rules):
    ruled = toc_opt.with_rules(problem, **rules)
    solution = toc_opt.solve(ruled)
    assert solution.margin.amounts.keys() == {name}
    resampler = Resampler(ruled, seed=99)
    side = -1 if "least" in name else 1
    worlds = (resampler.fitted(resampler.times(number)) for number in range(60))
    usage = [
        replace(solution, evaluation=toc_opt.evaluate(world, solution.policy)).usage[name]
        for world in worlds
    ]
    assert np.mean([side * used <= side * limit for used, limit in usage]) >= 0.88


def test_a_limit_with_no_room_for_a_margin_is_not_called_infeasible(problem):
    ruled = toc_opt.with_rules(
        problem, limits={"d": {"table": DRUG, "at_least": 50, "at_most": 50.01}}
    )
    solution = toc_opt.solve(ruled)
    assert (solution.status, solution.policy) == ("unknown", None)
    assert "95% confidence" in solution.message
    assert toc_opt.solve(ruled, confidence=0.5).status == "optimal"


def test_every_command_keeps_and_shows_the_margin(run, path, solution, tmp_path, monkeypatch):
    words = [path, "--budget", 0.3]
    margin = solution.margin.to_dict()
    assert str(solution.margin) in run("solve", *words, "--resamples", 0)
    point = run("frontier", path, "--budgets", 0.3, "--json")["points"][0]
    compared = run("compare", *words, "--backends", "dp", "--json")
    simulated = run("simulate", *words, "--episodes", 2, "--steps", 2, "--json")
    for answer in (point, compared, simulated):
        assert answer["margin"]["amounts"] == pytest.approx(margin["amounts"])
    shares = point["ask_share"], compared["results"][0]["ask_share"], simulated["exact_share"]
    assert shares == pytest.approx([solution.ask_share] * 3)
    monkeypatch.setattr(Resampler, "usual_count", 10)
    run("report", path, tmp_path / "r.html", "--budget", 0.3)
    page = (tmp_path / "r.html").read_text()
    assert "points of budget, for 95% confidence" in page
    assert "full information" not in page


@pytest.mark.sweep
def test_the_least_budget_for_a_value_leaves_room_for_the_margin(problem, solution):
    least = toc_opt.frontier(problem, [0.299, 0.301]).least_budget(solution.value)
    assert least.budget == pytest.approx(0.3, abs=3e-4)


def test_there_is_no_full_information_on_an_estimated_problem(problem):
    assert "full information" not in toc_opt.baselines(problem)


@pytest.fixture
def now(monkeypatch):
    """Stop the clock. It moves only when a test adds to ``now.seconds``."""
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr("toc_opt.deadline.time", SimpleNamespace(perf_counter=lambda: now.seconds))
    return now


def test_the_true_budget_is_kept_even_with_no_time(problem, medical, now):
    hurried = toc_opt.solve(problem, 0.3, "dp", time_limit=0)
    assert (hurried.stop, hurried.margin.failure) == ("time_limit", None)
    assert 0 < toc_opt.evaluate(medical, hurried.policy).ask_share <= 0.3 + 1e-12


def test_a_margin_is_left_even_with_no_time_to_solve_again(problem, now, monkeypatch):
    def solve_and_use_up_the_time(*arguments, extension):
        solution = quick_solution(*arguments, extension=extension)
        now.seconds += 10
        return solution

    monkeypatch.setattr(margin_search, "quick_solution", solve_and_use_up_the_time)
    hurried = toc_opt.solve(problem, 0.3, "dp", time_limit=1)
    amount = hurried.margin.amounts["budget"]
    assert (hurried.stop, hurried.margin.failure) == ("time_limit", None)
    assert 0 < amount < 0.1
    assert 0 < hurried.ask_share <= 0.3 - amount + 1e-12


@pytest.mark.parametrize("seconds_each", [0.001, 0.5])
def test_the_margin_is_the_same_on_a_slow_machine_or_says_it_was_cut_short(
    problem, solution, now, monkeypatch, seconds_each
):
    """At half a second a resample, the pilot's share of 100 seconds is too short for all 120."""
    draw = Resampler.times

    def slow_draw(resampler, number):
        now.seconds += seconds_each
        return draw(resampler, number)

    monkeypatch.setattr(Resampler, "times", slow_draw)
    timed = toc_opt.solve(problem, 0.3, time_limit=100)
    assert now.seconds < 100
    if seconds_each < 0.5:
        assert (timed.stop, timed.margin) == ("converged", solution.margin)
    else:
        assert (timed.stop, timed.margin.failure) == ("time_limit", None)
        assert "cut short" in str(timed.margin)


def test_an_interrupted_clock_stops_the_margin_and_the_backends_of_a_comparison(problem, now):
    clock = Deadline()
    clock.interrupt()
    comparison = toc_opt.compare(problem, 0.3, ["dp", "highs"], time_limit=30, clock=clock)
    assert comparison.margin.cut_short
    assert [(row.stop, row.policy) for row in comparison.rows] == [("interrupted", None)] * 2


@pytest.mark.parametrize("fault", [MemoryError, np.linalg.LinAlgError, None])
def test_failed_resampling_keeps_the_policy_and_says_so(run, problem, tmp_path, monkeypatch, fault):
    def fail(*_):
        raise fault

    if fault:
        monkeypatch.setattr(Resampler, "fitted", fail)
    edited = problem if fault else replace(problem, reward=problem.reward + 1)
    toc_opt.save(edited, tmp_path / "p.toml")
    answer = run(
        "solve", tmp_path / "p.toml", "--budget", 0.3, "--out", tmp_path / "p.json", "--json"
    )
    assert (fault.__name__ if fault else "no longer agree") in answer["margin"]["failure"]
    assert answer["uncertainty"] is None
    assert toc_opt.evaluate(
        edited, toc_opt.load_policy(tmp_path / "p.json")
    ).value == pytest.approx(answer["value"])


@pytest.mark.parametrize("rules", [{}, {"horizon": 2}, {"forbidden": {"s": ["b"]}}])
def test_advice_that_the_log_never_showed_is_followed_if_allowed(rules):
    rows = [
        (state, advice, action, float(action == "a"), then)
        for state, advice, then in (("s", "a", "t"), ("t", "b", "s"))
        for action in "abc"
    ]
    log = pd.DataFrame(rows * 30, columns=["state", "advice", "action", "reward", "next_state"])
    ruled = toc_opt.with_rules(fitted(log), must_ask=["s", "t"], **rules)
    for policy in (toc_opt.solve(ruled).policy, toc_opt.frontier(ruled, [1]).points[0].policy):
        agent = toc_opt.Agent(policy)
        acts = [agent.act("s", advice, step=0).choice for advice in "abc"]
        assert acts == ["a", "a" if "forbidden" in rules else "b", "c"]
        assert agent.act("t", "b", step=1).choice == "a"
