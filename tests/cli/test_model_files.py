"""The commands take a Python file that builds a model."""

import sys
from itertools import combinations

import pytest
from shared import MEDICAL, MEDICAL_VALUES, ROOT

import toc_opt

STAFFING = ROOT / "models" / "staffing.py"

HEAD = f"import toc_opt\nproblem = toc_opt.load({str(MEDICAL)!r}, budget=0.5)\n"

LEAST_ASKING = f"""{HEAD}
import pyomo.environ as pyo
model = toc_opt.to_pyomo(problem)
totals = toc_opt.totals(model)
model.target = pyo.Constraint(expr=totals.value >= {MEDICAL_VALUES[0.1]})
model.objective.deactivate()
model.asking = pyo.Objective(expr=totals.asks())
"""


@pytest.fixture
def write(tmp_path):
    def written(text, name="mine.py"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return written


def test_the_shipped_model_staffs_the_best_two_regions(run):
    problem = toc_opt.load(ROOT / "models" / "helpdesk.toml")
    regions = ("north", "south", "east", "west")
    worth = {
        unstaffed: toc_opt.solve(toc_opt.with_rules(problem, never_ask={"region": unstaffed})).value
        for unstaffed in combinations(regions, 2)
    }
    unstaffed = max(worth, key=worth.get)
    answer = run("solve", STAFFING, "--json")
    assert answer["objective"] == pytest.approx(worth[unstaffed])
    assert answer["variables"] == {f"staffed[{r}]": float(r not in unstaffed) for r in regions}
    assert answer["baselines"]["always ask"]["ignores"] == ["your constraints"]
    assert answer["baselines"]["never ask"]["ignores"] == []
    assert run("check", STAFFING, "--json")["model"]["integer_variables"] == 4


def test_each_command_speaks_of_the_objective(run, write, tmp_path):
    path = write(LEAST_ASKING)
    solved = run("solve", path)
    assert "asking (minimised)" in solved
    assert "at least 56.7358" in solved
    traced = run("frontier", path, "--budgets", "0,0.5", "--target", 20, "--json")
    assert [point["objective"] for point in traced["points"]] == [None, pytest.approx(10, 1e-4)]
    assert traced["least_budget"] == pytest.approx(0.1, 1e-4)
    assert "It minimises asking." in run("export", path, tmp_path / "mine.mps")


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "m = toc_opt.to_pyomo(problem)",
        "other = toc_opt.to_pyomo(problem)\nmodel = toc_opt.to_cvxpy(problem).problem",
        "def create_model():\n    print('building')\n    return toc_opt.to_cvxpy(problem)",
        "def pyomo_create_model(options, model_options):\n    return toc_opt.to_pyomo(problem)",
        "print('hello')\nif __name__ == '__main__':\n    raise SystemExit",
        "import argparse\nargparse.ArgumentParser().parse_args()",
    ],
)
def test_a_file_gives_its_model_and_nothing_else(run, write, ending):
    answer = run("solve", write(HEAD + ending), "--json")
    assert answer["value"] == pytest.approx(MEDICAL_VALUES[0.5], abs=1e-4)


def test_a_file_imports_its_siblings(run, write, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(HEAD, "sibling_with_problem.py")
    search_path = list(sys.path)
    assert "valid" in run("check", write("from sibling_with_problem import problem"))
    assert sys.path == search_path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\n1 / 0", "mine.py, line 2: ZeroDivisionError"),
        ("x = 1\ny = (", "mine.py, line 2: SyntaxError"),
        ("def create_model():\n    return {}['k']", "mine.py, line 2: KeyError"),
        ("import sibling_that_fails", "line 1: sibling_that_fails.py, line 3: NameError"),
        ("import toc_opt\ntoc_opt.load('absent.toml')", "line 2: cannot read absent.toml"),
        ("raise SystemExit(0)", "line 1: it exits"),
        ("x = 1", "mine.py: no model"),
        ("model = 3", "model is of type int"),
        ("def create_model():\n    pass", "create_model() is of type NoneType"),
        (HEAD + "a = toc_opt.to_pyomo(problem)\nb = a.clone()", "could be meant"),
    ],
)
def test_a_fault_in_the_file_is_an_error_with_its_place(run, write, text, message):
    write("\n\nnothing", "sibling_that_fails.py")
    assert message in run("solve", write(text), status=2)


def test_modelling_flags_change_a_problem_but_not_a_model(run, write):
    never = run("solve", write(HEAD), "--cap", 0, "--json")
    assert never["value"] == pytest.approx(MEDICAL_VALUES[0], abs=1e-4)
    assert "--no-obey cannot change a model" in run("solve", STAFFING, "--no-obey", status=2)


def test_other_commands_say_which_take_a_model(run):
    for command in ("plan", "simulate"):
        assert "is for solve, frontier" in run(command, STAFFING, status=2)
