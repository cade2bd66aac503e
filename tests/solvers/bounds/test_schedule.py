"""Counted work chooses what `global`, `rlt` and `sdp` do. The clock only stops them."""

import time
from types import SimpleNamespace

import pytest
from shared import case

import toc_opt
from toc_opt import deadline, synthetic
from toc_opt.solvers import global_search
from toc_opt.solvers.bounds import rlt_dual, splitting


def set_clock(monkeypatch, read):
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=read))


def outcome(solution):
    table = solution.table
    numbers = (solution.value, solution.bound, table.ask.tolist(), table.act.tolist())
    return solution.stop, solution.bound_source, dict(solution.details), numbers


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("backend", "problem", "gap", "source"),
    [
        ("global", synthetic.latent(5, 3, 3), 1e-4, "belief ranges"),
        ("global", synthetic.sticky(50, 2), 1e-3, "RLT"),
        ("global", synthetic.latent(12, 3, 3), 3e-2, "RLT"),
        ("rlt", synthetic.sticky(20), 5e-3, "RLT"),
        ("sdp", synthetic.sticky(20), 5e-3, "SDP"),
    ],
)
def test_a_tenfold_slower_clock_changes_no_answer(monkeypatch, backend, problem, gap, source):
    """The clock is CPU time, so that a busy machine cannot use up the limit."""
    outcomes = []
    for seconds_per_second in (1.0, 0.1):
        set_clock(monkeypatch, lambda rate=seconds_per_second: rate * time.process_time())
        outcomes.append(outcome(toc_opt.solve(problem, 0.3, backend, time_limit=20, gap=gap)))
    assert outcomes[0] == outcomes[1]
    stop, bound_source, *_ = outcomes[0]
    assert stop == "converged"
    assert source in bound_source


def test_global_gives_the_local_price_at_the_time_limit(monkeypatch):
    problem = synthetic.sticky(30)
    budget = 0.3
    step = 1e-4
    below, above = (
        toc_opt.solve(problem, budget + change, "local", options={"starts": 3}).value
        for change in (-step, step)
    )
    clock = SimpleNamespace(now=0.0, bounds=set())

    def end_after_the_first_lp(progress):
        clock.bounds.add(progress.bound)
        if len(clock.bounds - {None}) > 1:
            clock.now = 10.0

    set_clock(monkeypatch, lambda: clock.now)
    solution = toc_opt.solve(problem, budget, "global", 10, progress=end_after_the_first_lp)
    assert (solution.status, solution.stop) == ("feasible", "time_limit")
    slope = (above - below) / (2 * step)
    assert slope > 0
    assert solution.marginal_value == pytest.approx(slope, rel=1e-4)
    assert solution.price == pytest.approx(slope * (1 - problem.discount), rel=1e-4)


@pytest.mark.parametrize(
    ("backend", "method", "name"),
    [("rlt", splitting.Splitting, "advance"), ("global", rlt_dual.RltDual, "_main_flow")],
)
def test_steps_that_stop_early_to_certify_report_the_time_limit(monkeypatch, backend, method, name):
    clock = SimpleNamespace(now=0.0)
    take_step = getattr(method, name)

    def slow_step(*arguments):
        clock.now += 0.1
        return take_step(*arguments)

    set_clock(monkeypatch, lambda: clock.now)
    monkeypatch.setattr(method, name, slow_step)
    solution = toc_opt.solve(synthetic.sticky(50, 2), 0.3, backend, time_limit=20, gap=5e-3)
    assert clock.now < 20
    assert (solution.status, solution.stop) == ("optimal", "time_limit")


def test_global_takes_the_bound_on_all_policies_where_it_has_no_other(monkeypatch):
    monkeypatch.setattr(splitting, "MOST_ENTRIES", 0)
    monkeypatch.setattr(global_search, "_MOST_LP_NONZEROS", 0)
    solution = toc_opt.solve(case("latent-3x2"), 1, "global")
    assert "grid of beliefs" in solution.bound_source
    assert solution.stop == "limit"
    assert solution.bound >= 12.7274284
