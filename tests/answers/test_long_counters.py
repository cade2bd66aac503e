"""Long caps and large memories: time is heeded, a policy comes back, and too much is refused."""

import pytest
from shared import MEDICAL, PUMP

import toc_opt
from toc_opt.answers import last_resort
from toc_opt.deadline import Deadline
from toc_opt.display.summary import time_before_json
from toc_opt.policies.breaches import breaches
from toc_opt.reductions import counters, memory

LONG_CAP = ("--cap", 100, "--cap-every", 1000)


@pytest.fixture
def late(monkeypatch):
    """Make every deadline well past, but give the last resort all the time that it needs."""
    monkeypatch.setattr(Deadline, "lateness", 1.0)
    monkeypatch.setattr(last_resort, "_SECONDS", 100)


@pytest.fixture
def no_long_counter(monkeypatch):
    real = counters._names

    def names(columns):
        assert all(len(column) < 10_000 for column in columns.values())
        return real(columns)

    monkeypatch.setattr(counters, "_names", names)


@pytest.mark.parametrize(
    ("given", "tighter"),
    [
        ({"cap": 100, "cap_every": 1000}, {"cap": 5, "cap_every": 50}),
        ({"cap": 333, "cap_every": 999}, {"cap": 9, "cap_every": 27}),
        ({"cap": 20, "cap_every": 1009}, {"cap": 0}),
        ({"cap": 20_000}, {"cap": 50}),
    ],
)
def test_out_of_time_a_long_cap_gets_the_optimum_of_a_short_one(given, tighter, late):
    problem = toc_opt.load(MEDICAL, **given)
    solution = toc_opt.solve(problem, time_limit=0)
    assert (solution.status, solution.stop, solution.bound) == ("feasible", "time_limit", None)
    assert solution.value == pytest.approx(toc_opt.solve(toc_opt.load(MEDICAL, **tighter)).value)
    assert not breaches(problem, solution.evaluation, solution.budget)


def test_such_a_policy_is_saved_as_one_for_the_cap_that_was_given(run, late, tmp_path):
    path = tmp_path / "policy.json"
    solved = run("solve", MEDICAL, *LONG_CAP, "--time-limit", 0, "--out", path, "--json")
    assert run("evaluate", MEDICAL, path, "--json")["value"] == pytest.approx(solved["value"])
    assert "at most 100 in each block of 1,000 steps" in run("evaluate", MEDICAL, path)


def test_out_of_time_a_large_memory_gets_the_best_table(late):
    pump = toc_opt.load(PUMP)
    solution = toc_opt.solve(pump, backend="scip", max_memory=100, time_limit=0)
    assert solution.status == "feasible"
    assert solution.value == pytest.approx(toc_opt.solve(pump).value, rel=1e-4)


@pytest.mark.parametrize("command", ["solve", "solve --json", "frontier", "frontier --json"])
def test_no_command_builds_a_long_counter_once_time_is_up(command, run, late, no_long_counter):
    name, *flags = command.split()
    status = 0 if name == "solve" else 1
    said = run(name, MEDICAL, *LONG_CAP, "--time-limit", 0, *flags, status=status)
    assert "fresh" in str(said)


def test_nor_does_the_report(run, late, no_long_counter, tmp_path):
    run("report", MEDICAL, tmp_path / "r.html", *LONG_CAP, "--time-limit", 0)
    assert "short search" in (tmp_path / "r.html").read_text()


def test_a_comparison_starts_no_backend_once_time_is_up(no_long_counter):
    problem = toc_opt.load(MEDICAL, cap=100, cap_every=1000)
    rows = toc_opt.compare(problem, clock=Deadline(0)).rows
    assert {(row.stop, row.message) for row in rows} == {("time_limit", "it got no turn")}


def test_a_large_policy_is_left_time_to_be_written():
    large = toc_opt.load(MEDICAL, cap=100, cap_every=1000)
    assert time_before_json(large, Deadline(1000)).remaining < 999.5
    assert time_before_json(large, Deadline()).remaining == float("inf")


@pytest.mark.parametrize("command", ["solve --backend scip", "export model.mps"])
def test_too_much_fixed_memory_is_refused_before_it_is_built(command, run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(memory, "with_memory", pytest.fail)
    name, *rest = command.split()
    said = run(name, PUMP, *rest, "--max-memory", 1500, status=2)
    assert "over the limit of 20,000,000; lower max_memory" in said


@pytest.mark.parametrize(
    "command",
    ["solve", "frontier", "compare", "check", "simulate", "report r.html", "export model.mps"],
)
def test_every_command_refuses_a_cap_past_the_size_limit(command, run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    name, *rest = command.split()
    said = run(name, MEDICAL, *rest, "--cap", 10_000, "--cap-every", 100_000, status=2)
    assert "over the limit" in said
