"""The planner's methods take turns by work: neither the clock nor a pause changes the result."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pomdp_cases import doors, random_pomdp
from shared import MODELS, PUMP

import toc_opt
from toc_opt import deadline
from toc_opt.deadline import Deadline
from toc_opt.solvers.planner import schedule
from toc_opt.solvers.planner.blocks import CompiledPomdp
from toc_opt.solvers.planner.controllers import planned_controller
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp


def pump():
    return toc_opt.to_pomdp(toc_opt.with_rules(toc_opt.load(PUMP), ask_cost=0.5))


CASES = {
    "incremental pruning": (lambda: random_pomdp(9, states=4, discount=0.9), 1e-4),
    "the MDP over beliefs": (lambda: doors(-1, 0.85), 1e-4),
    "point-based": (pump, 1e-3),
}


def planning_of(pomdp, gap, clock=None):
    clock = clock or Deadline()
    return schedule.Planning(CompiledPomdp(UnderlyingMdp(pomdp, clock), clock), clock, gap)


def set_clock_speed(monkeypatch, speed):
    source = SimpleNamespace(perf_counter=lambda: speed * time.perf_counter())
    monkeypatch.setattr(deadline, "time", source)


@pytest.mark.parametrize("method", CASES)
def test_a_tenfold_slower_clock_changes_no_controller(monkeypatch, method):
    build, gap = CASES[method]
    plans = []
    for speed in (10, 1):
        set_clock_speed(monkeypatch, speed)
        plans.append(toc_opt.plan(build(), 1000, gap))
    fast, slow = plans
    assert (fast.stop, fast.method) == (slow.stop, slow.method) == ("converged", method)
    assert (fast.value, fast.bound) == (slow.value, slow.bound)
    assert vars(fast.policy) == vars(slow.policy)


def test_a_tenfold_slower_clock_changes_no_elicitation(monkeypatch):
    problem = toc_opt.load_elicitation(MODELS / "two-preferences.toml")
    answers = []
    for speed in (10, 1):
        set_clock_speed(monkeypatch, speed)
        answers.append(toc_opt.elicit(problem, time_limit=1000))
    fast, slow = answers
    assert fast.to_dict() == slow.to_dict()
    assert vars(fast.policy) == vars(slow.policy)


@pytest.mark.parametrize("method", CASES)
def test_pauses_change_nothing(method):
    build, gap = CASES[method]
    whole = planning_of(build(), gap)
    whole.run()
    paused = planning_of(build(), gap)
    paused.run(allowance=0)
    assert (paused.finished, paused.stop) == (False, "limit")
    assert 0 < paused.work < whole.work
    while not paused.finished:
        paused.run(allowance=whole.work / 20)
    assert (paused.stop, paused.method) == (whole.stop, whole.method) == ("converged", method)
    assert paused.work == whole.work
    assert vars(planned_controller(paused.lower)) == vars(planned_controller(whole.lower))


def test_a_run_that_the_deadline_stops_has_not_finished():
    planning = planning_of(pump(), 1e-4, Deadline(0))
    planning.run()
    assert (planning.finished, planning.stop) == (False, "time_limit")
    assert planning.has_policy


def test_pruning_goes_on_after_the_other_methods_have_had_a_turn(monkeypatch):
    pomdp = replace(doors(-1, 0.85), discount=0.95)
    at_once = toc_opt.plan(pomdp, gap=1e-9)
    monkeypatch.setattr(schedule, "_PRUNING_TURNS", (0, 1e9))
    monkeypatch.setattr(schedule.PointBased, "_descend", lambda *_, **__: [])
    later = toc_opt.plan(pomdp, gap=1e-9)
    assert (later.status, later.method) == ("optimal", "incremental pruning")
    assert later.value == pytest.approx(at_once.value, rel=1e-9)
