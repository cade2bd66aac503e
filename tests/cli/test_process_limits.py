"""Commands that meet oversized input, a full disk, Ctrl-C or a kill."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from shared import COMMAND, MEDICAL, edited

import toc_opt
from toc_opt import synthetic

posix = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and resource limits")


def limited(kind, amount):
    import resource

    return lambda: resource.setrlimit(getattr(resource, kind), (amount, amount))


def wide(path):
    names = [f"h{i}" for i in range(12_000)]
    tables = {
        "start": (["state", "probability"], [["s", 1]]),
        "hidden": (["state", "hidden", "probability"], [["s", h, "1/12000"] for h in names]),
        "human": (["state", "advice", "probability"], [["s", "a", 1]]),
        "transition": (
            ["state", "action", "next_state", "probability"],
            [["s", a, "s", 1] for a in names],
        ),
        "reward": (["state", "action", "reward"], [["s", a, 0] for a in names]),
    }
    path.write_text(
        "format = 1\ndiscount = 0.5\n"
        + "".join(f"[{k}]\ncolumns = {c}\nrows = {r}\n" for k, (c, r) in tables.items())
    )
    return path


@posix
@pytest.mark.parametrize("kind", ["horizon", "wide", "pomdp"])
def test_a_small_file_that_asks_for_too_much_is_refused(tmp_path, kind):
    (tmp_path / "big.pomdp").write_text(
        "discount: 0.9\nstates: 90000\nactions: 9\nobservations: 9\nT: * uniform"
    )
    words = {
        "horizon": ["solve", edited(tmp_path, "budget = 0.5", "horizon = 1000000000")],
        "wide": ["solve", wide(tmp_path / "wide.toml")],
        "pomdp": ["plan", tmp_path / "big.pomdp"],
    }[kind]
    done = subprocess.run(
        [*COMMAND, *words],
        capture_output=True,
        text=True,
        preexec_fn=limited("RLIMIT_AS", 2 * 10**9),
        check=False,
    )
    assert (done.returncode, "over the limit" in done.stderr) == (2, True), done.stderr


@posix
@pytest.mark.parametrize(
    "words",
    [
        ["export", MEDICAL, "kept.mps"],
        ["solve", MEDICAL, "--out", "kept.json"],
        ["solve", MEDICAL, "--out", "kept.csv"],
    ],
)
def test_a_full_disk_leaves_the_old_file_whole(tmp_path, words):
    (tmp_path / words[-1]).write_text("old")
    done = subprocess.run(
        [*COMMAND, *words],
        cwd=tmp_path,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # Python would cache truncated bytecode
        capture_output=True,
        text=True,
        preexec_fn=limited("RLIMIT_FSIZE", 100),
        check=False,
    )
    assert (done.returncode, "cannot write" in done.stderr) == (2, True), done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(words[-1], "old")]


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    toc_opt.save(synthetic.sticky(40), path := tmp_path_factory.mktemp("hard") / "hard.toml")
    return path


@posix
@pytest.mark.parametrize("backend", ["global", "scip"])
def test_ctrl_c_returns_the_best_policy_so_far(hard, backend):
    with_frequent_progress = (
        "import toc_opt.cli, toc_opt.display.terminal as terminal\n"
        "terminal._SECONDS_BETWEEN_LINES = 0.1\n"
        "toc_opt.cli.main()"
    )
    program = [sys.executable, "-c", with_frequent_progress]
    command = [*program, "solve", hard, "--budget", "0.3", "--backend", backend, "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        for line in child.stderr:
            if "gap" in line:
                break
        child.send_signal(signal.SIGINT)
        answer = json.loads(child.communicate()[0])
    assert (child.returncode, answer["status"], answer["stop"]) == (0, "feasible", "interrupted")


@posix
@pytest.mark.parametrize("words", [["frontier", "--jobs", "2"], ["compare", "--backends", "scip"]])
def test_a_kill_leaves_no_worker(hard, words):
    parent = psutil.Popen([*COMMAND, *words, hard], stderr=subprocess.DEVNULL)
    while not any(sum(child.cpu_times()[:2]) > 1.5 for child in parent.children(recursive=True)):
        assert parent.poll() is None
        time.sleep(0.1)
    children = parent.children(recursive=True)
    parent.kill()
    parent.wait()
    alive = psutil.wait_procs(children, timeout=30)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
