from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from oracle import dense
from shared import MEDICAL, MEDICAL_VALUES, PUMP, case

import toc_opt
from toc_opt import synthetic
from toc_opt.answers import monotone
from toc_opt.answers.fallback import unsolved
from toc_opt.deadline import Deadline
from toc_opt.problems.margins import Margin
from toc_opt.support.parallel import workers


def along(curve, budgets):
    return np.interp(budgets, [p.budget for p in curve.points], [p.value for p in curve.points])


def test_the_medical_breakpoints(medical):
    curve = toc_opt.frontier(medical)
    assert curve.exact
    assert len(curve.points) == 3
    assert along(curve, list(MEDICAL_VALUES)) == pytest.approx(
        list(MEDICAL_VALUES.values()), abs=1e-4
    )
    for left, right in pairwise(curve.points):
        assert left.price == pytest.approx(
            (right.value - left.value) / (right.budget - left.budget) / 100
        )


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
def test_breakpoints_trace_the_optimum_of_the_lp(seed):
    problem = dense(
        seed, "fresh", 8, sparse=seed % 2, ties=seed % 3 == 0, must_ask=[0] * (seed % 4 == 3)
    ).problem()
    curve = toc_opt.frontier(problem)
    budgets = np.linspace(curve.points[0].budget + 1e-9, 1, 9)
    assert curve.exact
    assert {point.status for point in curve.points} == {"optimal"}
    assert along(curve, budgets) == pytest.approx(
        [toc_opt.solve(problem, b, "highs").value for b in budgets], rel=1e-7
    )


def test_a_curve_with_many_breakpoints_has_its_proved_accuracy():
    problem = synthetic.fresh(1500)
    budgets = np.linspace(0, 1, 15)
    curve = toc_opt.frontier(problem)
    exact = np.array([toc_opt.solve(problem, budget).value for budget in budgets])
    assert len(curve.points) < 100
    assert (exact / along(curve, budgets) - 1).max() <= curve.accuracy <= 1e-4


@pytest.mark.sweep
@pytest.mark.parametrize(
    "problem",
    [synthetic.fresh(5000, layout="banded"), case("episodic-5x2"), toc_opt.load(PUMP)],
    ids=lambda p: p.name,
)
def test_points_never_decrease_and_match_single_solves(problem):
    curve = toc_opt.frontier(problem, [1, 0, 0.02, 0.2, 0.4, 0.9])
    assert (np.diff([point.value for point in curve.points]) >= 0).all()
    for point in curve.points:
        single = toc_opt.solve(problem, point.budget).value
        assert point.status == "optimal"
        assert point.ask_share <= point.budget
        assert (
            single * (1 - 1e-4)
            <= point.value
            == pytest.approx(toc_opt.evaluate(problem, point.policy).value, rel=1e-10)
        )
        assert point.bound >= single * (1 - 1e-10)


def test_the_least_budget_for_a_value(medical):
    curve = toc_opt.frontier(medical, [0.2, 0.7])
    assert curve.least_budget(68.2963374).budget == pytest.approx(0.5, abs=1e-6)
    assert curve.least_budget(79.6312292).budget == pytest.approx(0.9, abs=1e-6)
    assert curve.least_budget(10).budget == 0
    assert curve.least_budget(90) is None


def test_a_point_that_was_not_reached_takes_its_neighbours_policy_and_bound(medical, monkeypatch):
    monkeypatch.setattr(monotone, "late", lambda _: True)
    low, high = toc_opt.frontier(medical, [0.1, 0.9]).points
    empty = unsolved(medical, 0.5, "auto", Deadline(0))
    middle = monotone.never_falling([low, empty, high], 1e-4, Deadline())[1]
    assert (middle.budget, middle.status, middle.stop) == (0.5, "feasible", "time_limit")
    assert middle.value == pytest.approx(MEDICAL_VALUES[0.1], abs=1e-4)
    assert middle.bound == pytest.approx(MEDICAL_VALUES[0.9], abs=1e-4)


@pytest.mark.parametrize(("amount", "bound_holds"), [(0.2, True), (0.7, False)])
def test_a_bound_within_a_wide_margin_is_not_lent_to_a_looser_point(medical, amount, bound_holds):
    """At a budget of 0.9, a margin of 0.7 leaves less room than the budget of 0.5 has."""
    unproved = replace(toc_opt.solve(medical, 0.5), status="feasible", bound=None)
    within = toc_opt.solve(medical, 0.9 - amount)
    points = [
        replace(unproved, margin=Margin(0.95)),
        replace(within, budget=0.9, margin=Margin(0.95, {"budget": amount})),
    ]
    first, second = monotone.never_falling(points, 1e-4, Deadline())
    assert second.value >= first.value
    if bound_holds:
        assert (first.bound, second.status) == (pytest.approx(within.bound), "optimal")
    else:
        assert (first.bound, second.bound, second.status) == (None, None, "feasible")
        assert second.margin == first.margin


def test_a_search_for_the_least_budget_says_if_it_was_cut_short(medical):
    curve = toc_opt.frontier(medical, [0.2, 0.7])
    least = curve.least_budget(MEDICAL_VALUES[0.5], clock=Deadline(0))
    assert (least.budget, least.stop) == (0.7, "time_limit")


def test_the_command_writes_tables_and_plots(run, tmp_path):
    answer = run(
        "frontier",
        MEDICAL,
        "--budgets",
        "0,0.5,1",
        "--out",
        tmp_path / "f.csv",
        "--plot",
        tmp_path / "f.png",
        "--json",
    )
    assert [round(point["value"], 4) for point in answer["points"]] == [53.8457, 68.2963, 82.3023]
    assert len((tmp_path / "f.csv").read_text().splitlines()) == 4
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


def outcomes(executor):
    problem = toc_opt.load(PUMP)
    curve = toc_opt.frontier(problem, [0.1, 0.3], gap=1e-2, executor=executor)
    climbed = toc_opt.solve(
        case("trap-3x3"), 0.2, "local", options={"starts": 6}, executor=executor
    )
    compared = toc_opt.compare(problem, backends=["rlt"], executor=executor)
    return [point.value for point in curve.points], climbed.policy.to_dict(), compared.rows[0].bound


def test_results_do_not_depend_on_the_workers():
    distributed = pytest.importorskip("distributed")
    alone = outcomes(None)
    with ThreadPoolExecutor(3) as threads:
        assert outcomes(threads) == alone
    with workers(jobs=2) as processes:
        assert outcomes(processes) == alone
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        workers(scheduler=cluster.scheduler_address) as dask,
    ):
        assert outcomes(dask) == alone
