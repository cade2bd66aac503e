"""One clock covers a whole command, and what was found before it stopped is kept."""

import signal
import subprocess
import sys

import pytest
from shared import MEDICAL, PUMP, ROOT

import toc_opt
from toc_opt.answers import pipeline, references, resampling
from toc_opt.answers.refitting import Resampler
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.paper import experiments

ESTIMATED = ROOT / "tests" / "stored" / "estimated.toml"


@pytest.fixture
def ctrl_c(monkeypatch):
    """Press Ctrl-C at some call of a function, and return the list of its calls."""

    def press(owner, name, at=1):
        real = getattr(owner, name)
        calls = []

        def pressed(*arguments, **keywords):
            calls.append(name)
            if len(calls) == at:
                signal.raise_signal(signal.SIGINT)
            return real(*arguments, **keywords)

        monkeypatch.setattr(owner, name, pressed)
        return calls

    return press


def test_ctrl_c_in_resampling_keeps_the_policy_and_the_resamples_so_far(run, ctrl_c, tmp_path):
    calls = ctrl_c(resampling, "_scores", at=13)
    answer = run("solve", ESTIMATED, "--budget", 0.3, "--out", tmp_path / "p.json", "--json")
    doubt = answer["uncertainty"]
    assert (len(calls), doubt["resamples"], doubt["cut_short"]) == (13, 12, True)
    assert run("evaluate", ESTIMATED, tmp_path / "p.json", "--json")["value"] == pytest.approx(
        answer["value"]
    )


def test_ctrl_c_in_the_search_for_a_margin_still_leaves_one(run, ctrl_c):
    ctrl_c(Resampler, "times", at=2)
    answer = run("solve", ESTIMATED, "--budget", 0.3, "--json")
    assert (answer["stop"], answer["margin"]["failure"]) == ("interrupted", None)
    assert 0.2 < answer["ask_share"] <= 0.3 - answer["margin"]["amounts"]["budget"] < 0.3


def test_ctrl_c_at_the_end_of_a_solve_stops_the_rest_of_the_report(run, ctrl_c, tmp_path):
    calls = ctrl_c(pipeline, "check_answer")
    run("report", MEDICAL, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (len(calls), "68.2963" in page, page.count("cut short")) == (1, True, 5)


def test_ctrl_c_in_the_baselines_marks_them(run, ctrl_c):
    ctrl_c(references, "solve_within")
    found = run("solve", PUMP, "--backend", "local", "--json")["baselines"]
    assert [baseline["cut_short"] for baseline in found.values()] == [False] * 2 + [True] * 3


def test_ctrl_c_never_turns_into_a_wrong_diagnosis(run, ctrl_c):
    ctrl_c(references, "solve_within")
    assert "worth" not in run("check", MEDICAL, status=1)


def test_ctrl_c_leaves_the_last_whole_simulation(run, ctrl_c):
    ctrl_c(World, "start", at=2)
    answer = run("simulate", MEDICAL, "--episodes", 10_000, "--steps", 20, "--json")
    assert (answer["stop"], answer["episodes"], answer["steps"]) == ("interrupted", 2000, 20)


def test_ctrl_c_leaves_the_seeds_that_were_done(run, ctrl_c, tmp_path):
    ctrl_c(experiments, "learn", at=5)
    answer = run("reproduce", "--out", tmp_path, "--episodes", 5, "--json")
    assert (answer["interrupted"], answer["warm_start"]["seeds"]) == (True, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_no_resample_or_baseline_begins_once_the_time_is_up(run, monkeypatch):
    monkeypatch.setattr(resampling, "_scores", pytest.fail)
    answer = run("solve", ESTIMATED, "--budget", 0.3, "--time-limit", 0, "--json")
    assert answer["uncertainty"] is None
    assert all(baseline["cut_short"] for baseline in answer["baselines"].values())


def test_an_interrupted_clock_stops_a_call_that_has_a_time_limit_of_its_own():
    pump = toc_opt.load(PUMP)
    clock = Deadline()
    clock.interrupt()
    outcomes = [
        toc_opt.solve(pump, time_limit=30, clock=clock),
        *toc_opt.frontier(pump, [0.1, 0.2], time_limit=30, clock=clock).points,
        *toc_opt.compare(pump, backends=["local"], time_limit=30, clock=clock).rows,
    ]
    assert [outcome.stop for outcome in outcomes] == ["interrupted"] * 4


def test_a_simulation_that_is_cut_still_covers_the_exact_value(medical):
    result = toc_opt.simulate(medical, toc_opt.solve(medical).policy, clock=Deadline(0))
    assert result.steps == 1
    assert 68.2963 in result.value


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_command_that_is_deep_in_compiled_code():
    code = (
        "import hashlib, os, signal, sys, threading, toc_opt.cli as cli\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
        "def stuck(**_):\n"
        "    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()\n"
        "    hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)\n"
        "cli.cli = stuck\n"
        "cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.strip()) == (1, "Aborted!")
