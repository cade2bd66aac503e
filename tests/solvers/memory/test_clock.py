"""The clock only stops the search with memory. It chooses nothing."""

from itertools import count, islice
from types import SimpleNamespace

import pytest
from shared import PUMP, case

import toc_opt
from toc_opt import deadline
from toc_opt.solvers.memory.growth import Growth
from toc_opt.solvers.memory.turns import Activity, take_turns


def set_clock(monkeypatch, seconds_per_reading):
    """Give every deadline a clock that moves by a fixed step each time that it is read."""
    readings = count()
    clock = SimpleNamespace(perf_counter=lambda: seconds_per_reading * next(readings))
    monkeypatch.setattr(deadline, "time", clock)


def policy_with_memory():
    solution = toc_opt.solve(toc_opt.load(PUMP), 0.1, time_limit=60, gap=1e-2, memory=True)
    assert solution.policy.remembers
    return solution.stop, solution.bound, solution.policy.to_dict()


def policy_with_two_values():
    solution = toc_opt.solve(case("trap-3x3"), 0.2, time_limit=60, gap=1e-2, max_memory=2)
    assert solution.policy.remembers
    return solution.stop, solution.bound, solution.policy.to_dict()


def controller():
    found = toc_opt.plan(toc_opt.with_rules(toc_opt.load(PUMP), ask_cost=0.5), 60, 5e-3)
    return found.stop, found.bound, vars(found.policy)


@pytest.mark.sweep
@pytest.mark.parametrize("answer", [policy_with_memory, policy_with_two_values, controller])
def test_a_clock_ten_times_slower_changes_no_answer_that_finishes(answer, monkeypatch):
    set_clock(monkeypatch, 1e-4)
    first = answer()
    assert first[0] in ("converged", "limit")
    set_clock(monkeypatch, 1e-5)
    assert answer() == first


@pytest.mark.parametrize("options", [{"memory": True}, {"max_memory": 2}])
def test_a_search_that_is_cut_short_says_so(options, monkeypatch):
    set_clock(monkeypatch, 1e-3)
    solution = toc_opt.solve(toc_opt.load(PUMP), 0.1, time_limit=0.3, **options)
    assert (solution.status, solution.stop) == ("feasible", "time_limit")


def test_local_grows_for_two_rounds_a_start(monkeypatch):
    rounds = []
    monkeypatch.setattr(Growth, "grow", lambda *_: rounds.append(1))
    toc_opt.solve(case("trap-3x3"), 0.2, "local", memory=True, options={"starts": 3})
    assert len(rounds) == 6


def test_each_activity_gets_its_least_share_and_the_fastest_gets_the_rest():
    gap = 1e6

    def gaining(amount):
        nonlocal gap
        while True:
            gap -= amount
            yield 1.0

    idle = Activity(gaining(0), least_share=0.1)
    slow = Activity(gaining(1), least_share=0.3)
    fast = Activity(gaining(5), least_share=0.1)
    *_, all_work = islice(take_turns([idle, slow, fast], lambda: gap), 1000)
    assert all_work == 1000
    assert [idle.work, slow.work, fast.work] == pytest.approx([100, 300, 600], abs=2)
