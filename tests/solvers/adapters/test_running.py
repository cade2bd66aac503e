"""Where an outside solver runs: its output, its threads, and a worker that can be killed."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from shared import MEDICAL, PUMP

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.solvers.adapters import solve_program
from toc_opt.solvers.settings import Settings


@pytest.mark.parametrize("backend", ["highs", "pyomo:highs", "cvxpy:HIGHS"])
def test_the_threads_of_highs_can_change_between_solves(medical, backend):
    for options in ({}, {"threads": 3}, {"threads": 1}, {}):
        assert toc_opt.solve(medical, 0.5, backend, options=options).status == "optimal"


@pytest.mark.parametrize("backend", ["highs", "scip", "pyomo:highs"])
def test_solving_needs_no_standard_output_or_python_signal_handler(medical, backend, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(signal, "getsignal", lambda _: None)
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("the handler was replaced"))
    assert toc_opt.solve(medical, 0.5, backend).status == "optimal"


def test_a_progress_callback_can_print(capfd):
    solution = toc_opt.solve(
        toc_opt.load(PUMP), backend="scip", progress=lambda _: os.write(1, b"seen\n")
    )
    assert capfd.readouterr().out.count("seen") == len(solution.history) > 1


@pytest.fixture
def deaf_solver(tmp_path, monkeypatch):
    """Make ``pyomo:glpk`` a program that ignores limits and Ctrl-C. Return the file of its pid."""
    script = tmp_path / "glpsol"
    script.write_text(
        '#!/bin/sh\ncase "$1" in --version) echo "GLPSOL--GLPK LP/MIP Solver 5.0"; exit;; esac\n'
        f"trap '' INT\necho $$ >{tmp_path}/pid\nexec sleep 600\n"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "pid"


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
@pytest.mark.parametrize("stop", ["time_limit", "interrupted"])
def test_a_solver_that_will_not_stop_is_killed(medical, deaf_solver, stop):
    import psutil

    from toc_opt.solvers.adapters import load_adapter, running

    running._close_idle()  # Pyomo remembers where it found a program
    load_adapter("through_pyomo", Deadline())
    deadline = Deadline(1 if stop == "time_limit" else 60)
    done = threading.Event()

    def interrupt():
        while not done.wait(0.02):
            if stop == "interrupted" and deaf_solver.exists():
                deadline.interrupt()

    threading.Thread(target=interrupt, daemon=True).start()
    program = toc_opt.formulate(medical, 0.5).program
    result = solve_program("through_pyomo", program, Settings(deadline, solver="glpk"))
    done.set()
    assert (result.stop, result.point, result.bound) == (stop, None, None)
    assert "killed" in result.message
    if deaf_solver.exists():
        with suppress(psutil.NoSuchProcess):
            solver = psutil.Process(int(deaf_solver.read_text()))
            _, alive = psutil.wait_procs([solver], timeout=0.5)
            assert not alive or solver.status() == psutil.STATUS_ZOMBIE


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(
        f"import toc_opt\nprint('began')\nproblem = toc_opt.load({str(MEDICAL)!r})\n"
        "print(toc_opt.compare(problem, backends=['pyomo:highs']).rows[0].status)\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["began", "optimal"], "")
