"""Curves, comparisons, baselines and pages of a model are about its own objective."""

from dataclasses import replace

import pyomo.environ as pyo
import pytest
from shared import MEDICAL_VALUES, fitted, log_of

import toc_opt
from toc_opt.answers.backend_runs import BackendRun
from toc_opt.answers.comparison import disproved
from toc_opt.answers.monotone import never_falling
from toc_opt.deadline import Deadline
from toc_opt.display.additions import constraint_rows, variable_rows
from toc_opt.display.plots import frontier_plot
from toc_opt.display.sentences import figures, verdict

HOSTILE = "<b>$x_$"


@pytest.fixture
def regret(medical):
    """A model that minimises how far the value falls short of 100, through a variable."""
    model = toc_opt.to_pyomo(toc_opt.formulate(medical, 0.5))
    model.short = pyo.Var([HOSTILE])
    model.gap = pyo.Constraint(expr=model.short[HOSTILE] + toc_opt.totals(model).value >= 100)
    model.objective.deactivate()
    model.add_component("regret$_$", pyo.Objective(expr=model.short[HOSTILE]))
    return model


def test_the_curve_is_of_the_objective_with_the_value_beside_it(regret):
    curve = toc_opt.frontier(regret, [0, 0.5, 1])
    values = [MEDICAL_VALUES[budget] for budget in (0, 0.5, 1)]
    numbers = curve.to_table().numbers
    assert numbers["value"] == pytest.approx(values, abs=1e-4)
    for name in ("objective", "bound"):
        assert numbers[name] == pytest.approx([100 - value for value in values], abs=1e-3)
    assert curve.listing().header[:4] == ["budget", "objective", "bound", "value"]
    assert curve.least_budget(100 - MEDICAL_VALUES[0.1]).budget == pytest.approx(0.1, abs=1e-4)

    (axes,) = frontier_plot(curve, toc_opt.baselines(regret)).axes
    assert "minimised" in axes.get_ylabel()
    assert axes.lines[0].get_ydata() == pytest.approx(numbers["objective"])


def test_a_point_that_was_not_solved_takes_all_of_a_smaller_budgets_answer(regret):
    low, middle, high = toc_opt.frontier(regret, [0.1, 0.5, 1]).points
    lost = toc_opt.Solution(
        problem=middle.problem,
        budget=0.5,
        backend="auto",
        formulation="",
        status="unknown",
        stop="time_limit",
        extension=middle.extension,
    )
    _, mended, _ = never_falling([low, lost, high], 1e-4, Deadline())
    assert (mended.objective, mended.variables) == (low.objective, low.variables)
    assert (mended.status, mended.bound, mended.duals) == ("feasible", high.bound, {})


def test_a_baseline_has_the_objective_of_its_policy_unless_it_breaks_a_row(regret):
    regret.some = pyo.Constraint(expr=toc_opt.totals(regret).asks() >= 1)
    found = toc_opt.baselines(regret)
    always = found["always ask"]
    assert (always.objective, always.ignores) == (pytest.approx(100 - always.value), ())
    never = found["never ask"]
    assert (never.objective, never.ignores) == (None, ("your constraints",))
    assert never.value == pytest.approx(MEDICAL_VALUES[0], abs=1e-4)


def test_backends_are_compared_by_the_objective(regret):
    comparison = toc_opt.compare(regret, backends=["highs"])
    (row,) = comparison.rows
    assert row.objective == pytest.approx(100 - MEDICAL_VALUES[0.5], abs=1e-4)
    assert row.value == pytest.approx(MEDICAL_VALUES[0.5], abs=1e-4)
    assert "objective" in comparison.listing().header
    sound = BackendRun("sound", bound=row.objective - 1, covers_all_policies=True)
    assert not disproved(sound, [row], comparison.sign)
    assert disproved(replace(sound, bound=row.objective + 1), [row], comparison.sign)


def test_the_page_lists_what_was_added_as_text(regret, tmp_path):
    toc_opt.report(regret, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Objective against budget" in page
    assert "&lt;b&gt;$x_$" in page
    assert "<b>$" not in page
    assert "<td>gap</td><td>100</td><td>at least 100</td><td>1</td>" in page


def test_of_many_additions_those_that_matter_are_listed(medical):
    model = toc_opt.to_pyomo(medical)
    model.z = pyo.Var(range(100), bounds=(0, None))
    model.least = pyo.Constraint(range(100), rule=lambda m, i: m.z[i] >= i - 94)
    model.objective.expr -= sum(i * z for i, z in model.z.items())
    solution = toc_opt.solve(model)
    variables = variable_rows(solution, 2)
    assert variables.rows == [["z[98]", "4"], ["z[99]", "5"]]
    assert variables.note == "Of 100 variables, 95 are zero. These are the 2 largest."
    rows = constraint_rows(solution, 1)
    assert rows.rows == [["least[99]", "5", "at least 5", "-99"]]
    assert "94 have room to spare" in rows.note


def test_a_row_that_became_a_limit_is_listed_once_under_its_own_name(medical):
    model = toc_opt.to_pyomo(medical)
    model.few = pyo.Constraint(expr=(1, toc_opt.totals(model).asks("low"), 5))
    for solution in (toc_opt.solve(model), *toc_opt.frontier(model, [1]).points):
        ((name, level, limits, _),) = constraint_rows(solution, 5).rows
        assert (name, level, limits) == ("few", "5", "1 to 5")
        assert not any("few" in name for name in figures(solution))


def test_an_unbounded_model_says_so(regret):
    regret.gap.deactivate()
    assert "unbounded" in verdict(toc_opt.solve(regret))


def test_the_best_agents_are_checked_under_a_horizon_too(medical):
    model = toc_opt.to_pyomo(toc_opt.with_rules(medical, horizon=3))
    model.objective.deactivate()
    model.asking = pyo.Objective(expr=toc_opt.totals(model).asks())
    found = toc_opt.baselines(model)
    assert found["never ask"].objective == 0
    assert found["always ask"].objective == pytest.approx(1 + 0.99 + 0.99**2)


def test_the_intervals_of_an_estimated_model_allow_for_its_own_choice(medical):
    """A model that must never ask has no optimism about asks, whatever its budget would allow."""
    model = toc_opt.to_pyomo(toc_opt.formulate(fitted(log_of(medical, 2000)), 1))
    model.staffed = pyo.Var(bounds=(0, 1))
    model.link = pyo.Constraint(expr=toc_opt.totals(model).asks() <= 100 * model.staffed)
    model.nobody = pyo.Constraint(expr=model.staffed <= 0)
    solution = toc_opt.solve(model)
    intervals = toc_opt.uncertainty(solution, 10)
    assert (intervals.gain.low, intervals.gain.high) == pytest.approx((0, 0), abs=1e-4)
    assert "fitted model only" in constraint_rows(solution, 5).note
