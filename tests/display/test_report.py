"""The report and its plots."""

from types import SimpleNamespace

import numpy as np
import pytest
from shared import MEDICAL_VALUES, PUMP

import toc_opt
from toc_opt.answers.backend_runs import BackendRun
from toc_opt.answers.references import Baseline
from toc_opt.deadline import Deadline, Progress
from toc_opt.display.bends import fine_curve
from toc_opt.display.plots import comparison_plot, frontier_plot

CUT_CURVE = "stopped the work on this curve"


def test_the_page_says_whether_its_curve_was_cut_short(medical, tmp_path):
    path = tmp_path / "r.html"
    solution = toc_opt.report(medical, path)
    assert CUT_CURVE not in path.read_text()
    toc_opt.report(medical, path, solution=solution, clock=Deadline(0))
    assert CUT_CURVE in path.read_text()


def test_a_curve_that_ends_in_time_has_the_same_points_on_a_slow_machine(monkeypatch):
    solution = toc_opt.solve(toc_opt.load(PUMP, horizon=2))

    def points_if_each_look_takes(seconds):
        readings = iter(np.arange(1_000_000) * seconds)
        clock = SimpleNamespace(perf_counter=lambda: float(next(readings)))
        monkeypatch.setattr("toc_opt.deadline.time", clock)
        curve, cut_short = fine_curve(solution, Deadline(60), None)
        assert not cut_short
        return [(point.budget, point.value) for point in curve.points]

    assert points_if_each_look_takes(1e-6) == points_if_each_look_takes(1e-4)


def test_the_frontier_plot_draws_the_values_and_leaves_out_a_far_baseline(medical):
    curve = toc_opt.frontier(medical, list(MEDICAL_VALUES))
    baselines = {"_$ann$ alone": Baseline(60.0), "random": Baseline(-1000.0)}
    figure = frontier_plot(curve, baselines)
    (axes,) = figure.axes
    assert axes.lines[0].get_ydata() == pytest.approx(list(MEDICAL_VALUES.values()), abs=1e-4)
    assert axes.get_ylim()[0] > 0
    assert [text.get_text() for text in figure.legends[0].get_texts()][1:] == [
        "\N{ZERO WIDTH SPACE}_\\$ann\\$ alone: 60",
        "random: -1000 (off the scale)",
    ]


def test_a_backend_with_no_bound_is_drawn_against_the_best_bound(medical):
    proving = BackendRun("a", bound=11, solve_seconds=2, history=(Progress(1, 10, 12),))
    climbing = BackendRun("b", solve_seconds=3, history=(Progress(1, 10, None),))
    figure = comparison_plot(toc_opt.Comparison(medical, 0.5, (proving, climbing)))
    lines = {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}
    assert lines["a"] == pytest.approx(np.array([[1, 0.2], [2, 0.2]]))
    assert lines["b (no bound)"] == pytest.approx(np.array([[1, 0.1], [3, 0.1]]))
