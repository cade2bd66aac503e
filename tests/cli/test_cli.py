"""The commands as a whole: their help, exit statuses, presets and imports."""

import subprocess
import sys

import pytest
from shared import MEDICAL, PUMP, ROOT, edited

import toc_opt
from toc_opt import synthetic
from toc_opt.cli import COMMANDS
from toc_opt.solvers import backends


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run, command):
    assert command in run("--help")
    assert f"{command} [OPTIONS]" in run(command, "--help")


def test_every_public_name_imports():
    assert [name for name in dir(toc_opt) if not callable(getattr(toc_opt, name))] == ["triage"]


def test_the_example_solves_and_is_shown_in_its_labels(run, tmp_path):
    run("example", "medical", "--out", tmp_path / "m.toml")
    assert run("example", "medical") == (tmp_path / "m.toml").read_text()
    assert "exists already" in run("example", "pump", "--out", tmp_path / "m.toml", status=2)
    shown = run("solve", tmp_path / "m.toml")
    assert all(
        text in shown
        for text in ("68.2963", "22.3023", "52.3023", "marginal value", "wait -> drug")
    )


def test_labels_are_not_markup_or_control_codes(run, tmp_path):
    shown = run("solve", edited(tmp_path, '"low"', '"[red]x[/b]:smile:\\u001b[2J"'))
    assert "[red]x[/b]:smile:\\x1b[2J" in shown


def test_the_summary_of_a_large_problem_is_one_screen(run, tmp_path):
    toc_opt.save(synthetic.fresh(500), tmp_path / "p.toml")
    assert len(run("solve", tmp_path / "p.toml", "--budget", 0.3).splitlines()) <= 30


def test_no_answer_is_exit_status_one(run):
    answer = run("solve", MEDICAL, "--must-ask", "high", "--budget", 0.01, "--json", status=1)
    assert (answer["status"], answer["value"], answer["bound"], answer["policy"]) == (
        "infeasible",
        None,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--budget", "1.5"], "budget is 1.5"),
        (["--budget", "nan"], "finite"),
        (["--time-limit", "-1"], "time limit"),
        (["--backend", "hihgs"], "did you mean 'highs'"),
        (["--backend", "dp", "--deterministic"], "cannot keep a policy deterministic"),
        (["--out", "nowhere/p.json"], "does not exist"),
        (["--out", "p.toml"], "cannot tell the format"),
        (["--confidence", "0.9"], "toc-opt estimate"),
        (["--backend", "scip", "--order", "2"], "for sdp"),
    ],
)
def test_bad_flags_are_exit_status_two(run, words, cause):
    assert cause in run("solve", MEDICAL, *words, status=2)


@pytest.mark.parametrize(
    "preset",
    [
        pytest.param(p, id=p.stem, marks=[pytest.mark.ipopt] * ("ipopt" in p.stem))
        for p in sorted((ROOT / "solvers").glob("*.toml"))
    ],
)
def test_each_preset_chooses_its_backend(run, preset):
    answer = run("solve", MEDICAL, "--options", preset, "--json")
    assert answer["backend"] == preset.stem.partition("-")[0]
    assert answer["value"] == pytest.approx(68.2963, abs=1e-4)


def test_a_missing_extra_gives_its_install_command(run, monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None if name == "cyipopt" else name)
    assert 'pip install ".[ipopt]"' in run("solve", PUMP, "--backend", "ipopt", status=2)
    assert "To get ipopt" in run("backends")
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in run(
        "frontier", PUMP, "--scheduler", "127.0.0.1:8786", status=2
    )


def test_a_small_solve_imports_no_heavy_package():
    code = (
        f"import sys; from toc_opt.cli import cli; cli(['solve', {str(MEDICAL)!r}], "
        "standalone_mode=False);"
        "assert not {'pyomo', 'cvxpy', 'pandas', 'pyarrow', 'matplotlib', 'pyscipopt'} & "
        "set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize("command", ["solve", "frontier", "compare", "plan", "elicit"])
def test_an_answer_is_never_written_over_the_problem(run, tmp_path, command):
    path = edited(tmp_path)
    assert "cannot tell the format" in run(command, path, "--out", path, status=2)
    assert path.read_text() == MEDICAL.read_text()


@pytest.mark.parametrize(
    ("time_limit", "episodes", "stop"), [(0, 40, "time_limit"), ("inf", 1000, "converged")]
)
def test_a_controller_is_simulated_within_the_time_limit(run, tmp_path, time_limit, episodes, stop):
    controller = tmp_path / "c.json"
    run("plan", MEDICAL, "--agent", "never", "--out", controller)
    flags = ["--episodes", 1000, "--steps", 5, "--time-limit", time_limit, "--json"]
    answer = run("simulate", MEDICAL, controller, *flags)
    assert (answer["episodes"], answer["stop"]) == (episodes, stop)
