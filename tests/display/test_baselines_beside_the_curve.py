"""A curve is never under a baseline, unless that baseline is said to ignore a rule."""

from dataclasses import replace

import pytest
from shared import MEDICAL, MEDICAL_VALUES, PUMP, fitted, following, log_of

import toc_opt
from toc_opt.answers import overuse
from toc_opt.answers.monotone import never_falling
from toc_opt.answers.reconciling import reconciled
from toc_opt.answers.references import Baseline
from toc_opt.answers.refitting import Resampler
from toc_opt.deadline import Deadline
from toc_opt.display import page
from toc_opt.display.bends import fine_curve
from toc_opt.display.plots import frontier_plot

DRUG = {"drug": {"table": {"action": ["drug"], "cost": [1]}, "at_most": 15}}


@pytest.fixture
def hurried_report(monkeypatch, tmp_path):
    """Report with no time for the curve, and return the curve and baselines that were drawn."""
    drawn = []
    monkeypatch.setattr(page, "fine_curve", lambda table, *_: fine_curve(table, Deadline(0), None))
    monkeypatch.setattr(page, "frontier_plot", lambda *parts: drawn.extend(parts))
    monkeypatch.setattr(page, "memory_plot", lambda graph: None)
    monkeypatch.setattr(page, "svg", lambda figure: "")
    monkeypatch.setattr(page, "on_memory", lambda *_: [])

    def report(problem, *arguments, **keywords):
        toc_opt.report(problem, tmp_path / "r.html", *arguments, **keywords)
        return drawn[0], drawn[1], (tmp_path / "r.html").read_text()

    return report


def poor_solution(problem, budget):
    """Return what a solve might have in its first moment: acting at random, with no bound."""
    policy = following(problem, ask=0.0)
    evaluation = toc_opt.evaluate(problem, policy)
    return toc_opt.Solution(
        problem=problem,
        budget=budget,
        backend="local",
        formulation="",
        status="feasible",
        stop="time_limit",
        policy=policy,
        evaluation=evaluation,
        table=evaluation.table,
    )


def test_a_curve_with_no_time_takes_the_policies_of_its_baselines(medical, hurried_report):
    curve, _, text = hurried_report(medical, solution=poor_solution(medical, 0.5))
    never, always = MEDICAL_VALUES[0], MEDICAL_VALUES[1]
    assert [point.budget for point in curve.points] == [0, 0.5, 1]
    assert [point.value for point in curve.points] == pytest.approx(
        [never, never, always], abs=1e-4
    )
    assert f"found a policy within this budget that earns {never}" in text


def test_the_reported_policy_is_no_worse_than_never_asking(medical, hurried_report, monkeypatch):
    monkeypatch.setattr(page, "solve", lambda *_, **__: poor_solution(medical, 0.5))
    _, _, text = hurried_report(medical)
    assert f"and earns {MEDICAL_VALUES[0]} in expectation" in text


def test_baselines_are_for_the_problem_that_the_solution_solved(medical, hurried_report):
    solution = toc_opt.solve(toc_opt.with_rules(medical, ask_cost=0.1), 0.5)
    _, references, _ = hurried_report(medical, solution=solution)
    assert references["always ask"].value == pytest.approx(MEDICAL_VALUES[1] - 10, abs=1e-4)


def test_the_curve_keeps_the_memory_of_a_baseline():
    problem = toc_opt.load(PUMP, max_memory=2)
    never = toc_opt.solve(problem, 0, "local", options={"starts": 1})
    assert never.policy.remembers
    curve = toc_opt.Frontier(problem, (poor_solution(problem, 0), poor_solution(problem, 1)))
    references = {"never ask": Baseline(never.value, policy=never.policy)}
    curve, _ = reconciled(curve, references, Deadline())
    assert [point.value for point in curve.points] == pytest.approx([never.value] * 2)


def test_a_baseline_that_was_cut_short_takes_the_policy_at_budget_zero(medical):
    references = {"never ask": Baseline(50.0, proved=False, cut_short=True)}
    _, references = reconciled(toc_opt.frontier(medical), references, Deadline())
    assert references["never ask"].value == pytest.approx(MEDICAL_VALUES[0], abs=1e-4)


def test_baselines_leave_the_margin_that_the_curve_leaves(medical, monkeypatch):
    monkeypatch.setattr(Resampler, "usual_count", 10)
    monkeypatch.setattr(overuse, "_RESAMPLES_SOLVED", 2)
    problem = toc_opt.with_rules(fitted(log_of(medical, 2000)), limits=DRUG)
    always = toc_opt.baselines(problem)["always ask"]
    unguarded = toc_opt.baselines(problem, confidence=0.5)["always ask"]
    assert always.value == pytest.approx(toc_opt.solve(problem, 1).value, rel=2e-3)
    assert always.value < unguarded.value - 0.1


def test_the_baselines_of_a_deterministic_problem_draw_nothing_at_random():
    problem = toc_opt.load(MEDICAL, limits=DRUG, deterministic=True)
    never = toc_opt.baselines(problem)["never ask"]
    assert never.value == pytest.approx(toc_opt.solve(problem, 0, "scip").value)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cap": 1}, {"human alone": ("cap",), "always ask": ("cap",)}),
        ({"must_ask": ["low"]}, {"random": ("must_ask",), "never ask": ("must_ask",)}),
        ({"ask_cost": 0.1}, {"human alone": ("ask_cost",)}),
        ({"limits": DRUG}, {"human alone": ("limit",), "random": ("limit",)}),
    ],
)
def test_each_baseline_names_the_options_that_it_ignores(options, expected):
    found = toc_opt.baselines(toc_opt.load(MEDICAL, **options))
    assert {name: each.ignores for name, each in found.items() if each.ignores} == expected


def test_a_baseline_that_breaks_a_cap_is_marked_and_not_taken(medical):
    problem = toc_opt.with_rules(medical, cap=1, cap_every=2)
    curve = toc_opt.frontier(problem, [0, 1])
    raised, references = reconciled(curve, toc_opt.baselines(problem), Deadline())
    assert raised.points[1].value == curve.points[1].value < references["always ask"].value
    labels = [text.get_text() for text in frontier_plot(raised, references).legends[0].get_texts()]
    assert "always ask: 82.302 (off the scale;\nignores cap)" in labels


def test_the_gap_is_shaded_to_the_end_of_the_curve(medical):
    points = [replace(poor_solution(medical, budget), bound=70.0) for budget in (0, 0.5)]
    curve = toc_opt.Frontier(medical, (*points, poor_solution(medical, 1)))
    (axes,) = frontier_plot(curve).axes
    extents = {band.get_label(): band.get_paths()[0].get_extents() for band in axes.collections}
    assert extents["gap to the bound"].intervalx.tolist() == [0, 0.5]
    assert extents["no bound proved"].intervalx.tolist() == [0.5, 1]
    assert extents["no bound proved"].y1 == axes.get_ylim()[1]


def test_full_information_bounds_the_points_that_have_no_bound(medical):
    curve = toc_opt.Frontier(medical, (poor_solution(medical, 0), poor_solution(medical, 1)))
    (axes,) = frontier_plot(curve, {"full information": Baseline(82.0)}).axes
    (band,) = axes.collections
    extent = band.get_paths()[0].get_extents()
    assert (extent.x0, extent.x1, extent.y1) == (0, 1, 82)


def test_a_loose_bound_does_not_flatten_the_curve(medical):
    solved = toc_opt.frontier(medical, [0, 1]).points
    points = [replace(point, status="feasible", bound=1000.0) for point in solved]
    (axes,) = frontier_plot(toc_opt.Frontier(medical, tuple(points))).axes
    assert MEDICAL_VALUES[1] < axes.get_ylim()[1] < 110


def test_a_policy_that_asks_little_serves_the_smaller_budgets_too(medical):
    thrifty = replace(toc_opt.solve(medical, 0.1), budget=1.0, status="feasible", bound=None)
    points = [poor_solution(medical, 0.05), poor_solution(medical, 0.5), thrifty]
    values = [point.value for point in never_falling(points, 1e-4, Deadline())]
    assert values == pytest.approx([points[0].value, thrifty.value, thrifty.value])
