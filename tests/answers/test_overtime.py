"""Work that runs past its deadline is abandoned, and the best checked policy is returned."""

import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count

import pytest

import toc_opt
from toc_opt import synthetic
from toc_opt.answers import fallback
from toc_opt.core.mdp import Mdp
from toc_opt.deadline import Deadline
from toc_opt.support.overtime import InThread, OverdueError, checkpoint, enforced


class Late(Deadline):
    lateness = 1.0


def test_a_checkpoint_raises_only_where_a_late_deadline_is_enforced():
    with enforced(Deadline(100)):
        checkpoint()
        with pytest.raises(OverdueError), enforced(Late()):
            checkpoint()
        checkpoint()


def test_the_wait_for_compiled_code_can_be_abandoned():
    finish = threading.Event()
    with pytest.raises(OverdueError), enforced(Late()):
        InThread(finish.wait)
    finish.set()
    assert InThread(lambda: 3).result == 3


def test_python_ends_cleanly_while_factors_are_held():
    code = (
        "import toc_opt; from toc_opt import synthetic; problem = synthetic.queue(2500); "
        "held = toc_opt.evaluate(problem, toc_opt.solve(problem).policy)"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.fixture
def stall(monkeypatch):
    """Press Ctrl-C at some backup, and let the clock jump past the time that a search is given."""

    def at(backup, clock, lateness=0.5):
        real = Mdp.backup
        calls = count(1)

        def stalling(*arguments):
            if next(calls) == backup:
                clock.interrupt()
                monkeypatch.setattr(Deadline, "lateness", lateness)
            return real(*arguments)

        monkeypatch.setattr(Mdp, "backup", stalling)

    return at


@pytest.mark.parametrize("family", [synthetic.queue, synthetic.maintenance])
def test_an_abandoned_search_returns_a_checked_policy(family, stall):
    problem = family(10_000)
    clock = Deadline()
    stall(6, clock)
    solution = toc_opt.solve(problem, clock=clock)
    assert (solution.status, solution.stop, solution.backend) == ("feasible", "interrupted", "dp")
    assert solution.ask_share <= problem.rules.budget
    assert solution.value == pytest.approx(toc_opt.evaluate(problem, solution.policy).value)


def test_with_no_time_for_a_check_only_one_made_on_the_way_is_returned(stall, monkeypatch):
    problem = synthetic.maintenance(10_000)
    clock = Deadline()
    with monkeypatch.context() as patch:
        patch.setattr(fallback, "_QUICK_CHECK_SECONDS", 0)
        patch.setattr(fallback, "_SEARCH_PER_URGENT_CHECK", 0)
        patch.setattr(fallback, "_BRIEF_SOLVE_SECONDS", 0)
        stall(6, clock, lateness=1.0)
        assert toc_opt.solve(problem, clock=clock).status == "feasible"
    nothing = toc_opt.solve(replace(problem), clock=clock)
    assert (nothing.status, nothing.stop, nothing.policy) == ("unknown", "interrupted", None)


def test_checks_on_the_way_do_not_change_the_answer(monkeypatch):
    problem = synthetic.maintenance(5000)
    plain = toc_opt.solve(replace(problem))
    for name in ("_QUICK_CHECK_SECONDS", "_BRIEF_SOLVE_SECONDS", "_SEARCH_PER_URGENT_CHECK"):
        monkeypatch.setattr(fallback, name, 0)
    checked_often = toc_opt.solve(replace(problem))
    assert (checked_often.policy.asks == plain.policy.asks).all()
    assert (checked_often.value, checked_often.bound) == (plain.value, plain.bound)


@pytest.mark.parametrize("budgets", [None, [0.01, 0.02]])
def test_an_abandoned_frontier_claims_nothing(budgets, stall):
    clock = Deadline()
    stall(2, clock, lateness=1.0)
    curve = toc_opt.frontier(synthetic.maintenance(10_000), budgets, clock=clock)
    assert curve.accuracy is None
    assert {(point.status, point.stop) for point in curve.points} == {("unknown", "interrupted")}
