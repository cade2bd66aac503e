"""The command fleet, and the other commands when given a fleet."""

import signal
from pathlib import Path

import highspy
import pandas as pd
import pytest

import toc_opt

# A job costs 3 alone, 2 with a junior and 1 with a senior. With the discount of 0.5, four units
# cost twice what one step does: 2 * (12 - juniors - 2 * seniors).
UNIT = """format = 1
discount = 0.5
start = {columns = ["state", "probability"], rows = [["due", 1]]}
hidden = {columns = ["state", "hidden", "probability"], rows = [["due", "usual", 1]]}
humans.junior.columns = ["state", "hidden", "advice", "probability"]
humans.junior.rows = [["due", "usual", "go", 1]]
humans.senior.columns = ["state", "hidden", "advice", "probability"]
humans.senior.rows = [["due", "usual", "go", 1]]
transition = {columns = ["state", "next_state", "probability"], rows = [["due", "due", 1]]}
cost.file = "cost.csv"
"""
COSTS = "state,human,cost\ndue,,3\ndue,junior,2\ndue,senior,1\n"
FLEET = """format = 1
capacity = {junior = 1, senior = 1}
units = [{problem = "job.toml", count = 4}]
"""


def write_files(**renamed):
    for name, text in {"job.toml": UNIT, "cost.csv": COSTS, "desk.toml": FLEET}.items():
        for old, new in renamed.items():
            text = text.replace(old, new if name == "cost.csv" else f'"{new}"')
        Path(name).write_text(text, encoding="utf-8")


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_fleet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()


def test_the_json_has_the_costs_and_the_plan_runs_without_its_files(run):
    said = run("fleet", "desk.toml", "--time-limit", 30, "--out", "plan.json", "--json")
    assert [said["value"], *said["interval"], said["bound"]] == pytest.approx([18] * 4, rel=1e-4)
    assert said["baselines"]["never ask"]["value"] == pytest.approx(24, rel=1e-4)
    Path("job.toml").unlink()
    asked = toc_opt.Dispatcher("plan.json").ask(["due"] * 4)
    assert sorted(filter(None, asked)) == ["junior", "senior"]


def test_a_flag_changes_the_capacity_of_the_human_that_it_names(run):
    said = run("fleet", "desk.toml", "--capacity", "senior=3", "--json")
    assert said["capacity"] == {"junior": 1, "senior": 3}
    assert said["value"] == pytest.approx(10, rel=1e-4)


@pytest.mark.parametrize(
    ("capacities", "message"),
    [
        (["2"], "capacity is one number"),
        (["boss=2"], "unknown human 'boss'"),
        (["senior=-1"], "a whole number"),
        (["senior=1.5"], "a whole number"),
        (["senior=1", "senior=2"], "each human once"),
        (["senior=1", "2"], "each human once"),
    ],
)
def test_a_bad_capacity_is_refused(run, capacities, message):
    flags = [f"--capacity={capacity}" for capacity in capacities]
    assert message in run("fleet", "desk.toml", *flags, status=2)


def test_the_staffing_curve_is_printed_written_and_drawn_with_labels_as_text(run):
    name = "<script>$x^$"
    write_files(senior=name)
    printed = run("fleet", "desk.toml", "--staffing-out", "curve.csv", "--report", "page.html")
    assert "No way of dispatching costs less than 18" in printed
    assert "Raising the capacity of junior from 1 to 2 would save 2" in printed

    seniors = pd.read_csv("curve.csv").query("human == @name")
    assert list(seniors["capacity"]) == [0, 1, 2, 3, 4]
    assert list(seniors["value"]) == pytest.approx([22, 18, 14, 10, 8], rel=1e-4)
    assert list(seniors["one_more"]) == pytest.approx([4, 4, 4, 2, 0], abs=1e-3)

    page = Path("page.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("<svg") == 3
    assert "capacity of &lt;script&gt;$x^$: asks in one step" in page
    assert "<td>job</td><td>due</td><td>1</td><td>2</td>" in page


@pytest.mark.parametrize("command", ["fleet desk.toml --report", "report desk.toml"])
def test_ctrl_c_keeps_a_valid_plan_and_says_so(run, monkeypatch, command):
    plan_fleet = toc_opt.plan_fleet

    def interrupted(*arguments, **keywords):
        signal.raise_signal(signal.SIGINT)
        plan = plan_fleet(*arguments, **keywords)
        assert plan.bound <= 18 + 1e-9
        return plan

    monkeypatch.setattr(toc_opt, "plan_fleet", interrupted)
    assert "Ctrl-C stopped the work" in run(*command.split(), "page.html")
    assert "Ctrl-C stopped the work" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "words",
    [
        "fleet desk.toml --staffing-out cost.csv",
        "fleet desk.toml --out unit.json",
        "fleet desk.toml --report fleet.html",
        "report desk.toml fleet.html",
    ],
)
def test_no_file_of_the_fleet_or_its_units_is_replaced(run, words):
    Path("unit.json").symlink_to("job.toml")
    Path("fleet.html").symlink_to("desk.toml")
    assert "would replace the input" in run(*words.split(), status=2)
    kept = [Path(name).read_text("utf-8") for name in ("job.toml", "cost.csv", "desk.toml")]
    assert kept == [UNIT, COSTS, FLEET]


@pytest.mark.parametrize("formulation", ["by-step", "steady"])
def test_the_exported_relaxation_solves_to_the_least_cost(run, formulation):
    printed = run("export", "desk.toml", "desk.mps", "--formulation", formulation)
    assert "It minimises the cost" in printed
    highs = highspy.Highs()
    highs.silent()
    highs.readModel("desk.mps")
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(18)
    assert run("export", "desk.toml", "desk.lp", "--json")["role"] == "relaxation"


def test_check_names_each_kind(run):
    assert "desk is a valid fleet" in run("check", "desk.toml")
    [unit] = run("check", "desk.toml", "--json")["units"]
    assert (unit["name"], unit["count"], unit["class"]) == ("job", 4, "fresh")


@pytest.mark.parametrize("command", ["solve", "frontier", "compare", "simulate", "plan"])
def test_a_command_for_one_problem_points_to_fleet(run, command):
    assert "toc-opt fleet desk.toml" in run(command, "desk.toml", status=2)


@pytest.mark.parametrize(
    "words", ["check desk.toml --cap 1", "report desk.toml page.html --budget 0.5"]
)
def test_a_flag_for_one_problem_is_refused_and_not_ignored(run, words):
    assert f"{words.split()[-2]} is for one problem" in run(*words.split(), status=2)
