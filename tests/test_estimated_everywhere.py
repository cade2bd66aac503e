"""Every public function and command honours an estimated problem's margin and refusals.

They are discovered, and each must be listed here under what it does, so a new one cannot forget.
"""

import ast
import inspect
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import click
import highspy
import pyomo.environ as pyo
import pytest
from shared import MEDICAL, ROOT, fitted, following, log_of

import toc_opt
from toc_opt.answers import overuse
from toc_opt.answers.refitting import Resampler
from toc_opt.cli import cli

BUDGET = 0.3
FEW_DRUGS = {"drug": {"table": {"action": ["drug"], "cost": [1]}, "at_most": 20}}


def public_callables():
    """Return by name what `__init__.pyi` exports, and what the manual lists in other modules."""
    found = {}
    for stub in Path(toc_opt.__file__).parent.rglob("__init__.pyi"):
        package = ".".join(stub.parent.relative_to(Path(toc_opt.__file__).parents[1]).parts)
        prefix = f"{package}.".removeprefix("toc_opt.")
        for node in ast.walk(ast.parse(stub.read_text(encoding="utf-8"))):
            if isinstance(node, ast.alias):
                found[prefix + node.name] = getattr(import_module(package), node.name)
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for module, names in re.findall(r"^\| `(toc_opt\.[\w.]+)` \|(.*)\|$", manual, re.MULTILINE):
        for name in re.findall(r"`(\w+)`", names):
            found[name] = getattr(import_module(module), name)
    return {name: each for name, each in found.items() if callable(each)}


def takes_a_problem(function):
    """Return whether a parameter is a problem or an object that holds one, by its name or type."""
    if inspect.isclass(function) and issubclass(function, Exception):
        return False
    for parameter in inspect.signature(function).parameters.values():
        holds_one = re.search(
            r"\b(Problem|Formulation|Solution|Frontier|Comparison)\b", str(parameter)
        )
        if holds_one or parameter.name in ("problem", "model"):
            return True
    return False


def optimum_of_file(path):
    """Return the value of an exported file by HiGHS, with no help from toc-opt."""
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    return abs(highs.getObjectiveValue())


def by_pyomo(given):
    model = toc_opt.to_pyomo(given)
    pyo.SolverFactory("highs").solve(model)
    return model


def by_export(problem):
    toc_opt.export(problem, "model.mps")
    return optimum_of_file("model.mps")


def by_solution_from(problem):
    formulation = toc_opt.formulate(problem)
    return toc_opt.solution_from(formulation, by_pyomo(formulation)).value


def by_export_command(run, *words):
    printed = run("export", *words, "model.mps")
    assert "points of budget, for 95% confidence" in printed
    return optimum_of_file("model.mps")


def by_report_command(run, *words):
    run("report", *words, "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    return float(re.search(r"and earns ([\d.]+) in expectation", page)[1])


# Each of these returns the value of the policy or model that it gives, at the problem's budget.
GIVE_POLICIES = {
    "solve": lambda p: toc_opt.solve(p).value,
    "solve_with_confidence": lambda p: toc_opt.solve_with_confidence(p, 0.95).value,
    "frontier": lambda p: toc_opt.frontier(p, [BUDGET]).points[0].value,
    "compare": lambda p: toc_opt.compare(p, backends=["dp"]).rows[0].value,
    "report": lambda p: toc_opt.report(p, "page.html").value,
    "formulate": lambda p: by_pyomo(toc_opt.formulate(p)).objective(),
    "to_pyomo": lambda p: by_pyomo(p).objective(),
    "to_cvxpy": lambda p: toc_opt.to_cvxpy(p).problem.solve("HIGHS"),
    "export": by_export,
    "solution_from": by_solution_from,
    "problem_from": lambda p: toc_opt.solve(toc_opt.problem_from(toc_opt.to_pyomo(p))).value,
}
COMMANDS_GIVE_POLICIES = {
    "solve": lambda run, *w: run("solve", *w, "--resamples", 0, "--json")["value"],
    "frontier": lambda run, *w: run("frontier", *w, "--budgets", BUDGET, "--json")["points"][0][
        "value"
    ],
    "compare": lambda run, *w: run("compare", *w, "--backends", "dp", "--json")["results"][0][
        "value"
    ],
    "simulate": lambda run, *w: run("simulate", *w, "--episodes", 2, "--steps", 2, "--json")[
        "exact_value"
    ],
    "report": by_report_command,
    "export": by_export_command,
}

# This has no budget, and keeps the limits on actions.
KEEP_ONLY_LIMITS = {"baselines": lambda p: toc_opt.baselines(p)["never ask"].value}

# These have no budget and refuse any other limit, so they have nothing to tighten.
KEEP_NO_LIMITS = {
    "plan": lambda p: toc_opt.plan(p),
    "to_pomdp": lambda p: toc_opt.to_pomdp(p),
    "learn": lambda p: toc_opt.learn(p, episodes=1, steps=1),
}
COMMANDS_KEEP_NO_LIMITS = {"plan": []}

# These choose no policy, but their answers come from the problem's rows.
READ_THE_ROWS = {
    "evaluate": lambda p: toc_opt.evaluate(p, following(p)),
    "simulate": lambda p: toc_opt.simulate(p, following(p), episodes=2, steps=2),
    "diagnose": lambda p: toc_opt.diagnose(p),
    "problem_class": lambda p: toc_opt.problem_class(p),
    "Kind": lambda p: toc_opt.Kind("unit", p),  # a hard capacity needs no margin
    "TransferEnv": lambda p: public_callables()["TransferEnv"](p),
}
COMMANDS_READ_THE_ROWS = {"evaluate": ["policy.json"], "check": []}

NEED_NEITHER = {
    "save": "It writes the problem as it is, with its counts.",
    "with_rules": "It changes options, and keeps the counts for whatever uses the result.",
    "totals": "It takes a model that has passed both, and only writes expressions.",
    "uncertainty": "It takes a solution, which has passed both, and solves within its margin.",
    "save_policy": "It stores a policy that has passed both.",
    "Agent": "It runs a policy that has passed both.",
    "frontier_plot": "It draws a frontier that has passed both.",
    "comparison_plot": "It draws a comparison that has passed both.",
    "Solution": "It is the record of a result.",
    "Frontier": "It is the record of a result.",
    "Comparison": "It is the record of a result.",
    "Formulation": "It is the record of a result.",
    "elicit": "Its problem is an Elicitation, which is never estimated.",
    "from_differences": "Its problem is an Elicitation.",
    "from_reinforcement_learning": "Its problem is an Elicitation.",
}
COMMANDS_NEED_NEITHER = {
    "elicit": NEED_NEITHER["elicit"],
    "estimate": "It makes the problem, and gives no policy.",
    "triage": "It takes a table of cases, and has margins of its own.",
    "fleet": "A hard capacity needs no margin, and its refusal has a test of its own below.",
    "decide": "It applies a triage rule.",
    "example": "It takes no problem.",
    "backends": "It takes no problem.",
    "reproduce": "It takes no problem.",
}

FUNCTIONS = GIVE_POLICIES | KEEP_ONLY_LIMITS | KEEP_NO_LIMITS | READ_THE_ROWS
PLAIN_COMMANDS = COMMANDS_KEEP_NO_LIMITS | COMMANDS_READ_THE_ROWS


@pytest.fixture(scope="module", autouse=True)
def _few_resamples():
    """What is tested is that a margin is the same everywhere, and not how well it is measured."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Resampler, "usual_count", 10)
        patch.setattr(overuse, "_RESAMPLES_SOLVED", 2)
        yield


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def estimated(_few_resamples):
    problem = toc_opt.with_rules(fitted(log_of(toc_opt.load(MEDICAL), 2000)), budget=BUDGET)
    safe = toc_opt.solve(problem)
    as_stated = toc_opt.solve(replace(problem, counts=None))
    assert safe.value < as_stated.value - 0.01
    return SimpleNamespace(problem=problem, safe_value=safe.value)


@pytest.fixture(scope="module")
def handover():
    log = log_of(toc_opt.load(MEDICAL), 2000, overrides=0, ask=0.5)
    return toc_opt.estimate(log, 0.99, obey=True).problem


def test_every_function_and_command_that_takes_a_problem_is_listed():
    public = public_callables()
    discovered = {name for name, each in public.items() if takes_a_problem(each)}
    assert discovered - NEED_NEITHER.keys() == FUNCTIONS.keys()
    assert NEED_NEITHER.keys() <= public.keys()
    listed = COMMANDS_GIVE_POLICIES | PLAIN_COMMANDS | COMMANDS_NEED_NEITHER
    assert set(cli.list_commands(click.Context(cli))) == listed.keys()


@pytest.mark.parametrize("name", GIVE_POLICIES)
def test_a_function_leaves_the_margin_of_solve(estimated, name):
    assert GIVE_POLICIES[name](estimated.problem) == pytest.approx(estimated.safe_value)


@pytest.mark.parametrize("name", COMMANDS_GIVE_POLICIES)
def test_a_command_leaves_the_margin_of_solve(run, estimated, name):
    toc_opt.save(estimated.problem, "fitted.toml")
    value = COMMANDS_GIVE_POLICIES[name](run, "fitted.toml")
    assert value == pytest.approx(estimated.safe_value, abs=1e-4)  # a page has six digits


@pytest.mark.parametrize("name", KEEP_ONLY_LIMITS)
def test_a_baseline_leaves_the_margin_on_its_limits(estimated, name):
    problem = toc_opt.with_rules(estimated.problem, limits=FEW_DRUGS)
    safe = toc_opt.solve(toc_opt.with_rules(problem, never_ask=problem.states), 1)
    assert safe.margin.amounts
    assert KEEP_ONLY_LIMITS[name](problem) == pytest.approx(safe.value)


@pytest.mark.parametrize("name", KEEP_NO_LIMITS)
def test_a_function_with_no_margin_refuses_a_limit(estimated, name):
    with pytest.raises(toc_opt.UnsuitableError):
        KEEP_NO_LIMITS[name](toc_opt.with_rules(estimated.problem, max_asks=10))


@pytest.mark.parametrize("name", COMMANDS_KEEP_NO_LIMITS)
def test_a_command_with_no_margin_refuses_a_limit(run, estimated, name):
    toc_opt.save(estimated.problem, "fitted.toml")
    assert "max_asks" in run(name, "fitted.toml", "--max-asks", 10, status=2)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_refuses_rows_that_were_never_estimated(handover, name):
    with pytest.raises(toc_opt.InputError, match="estimated with --obey"):
        FUNCTIONS[name](toc_opt.with_rules(handover, obey=False))


@pytest.mark.parametrize("name", COMMANDS_GIVE_POLICIES | PLAIN_COMMANDS)
def test_a_command_refuses_rows_that_were_never_estimated(run, handover, name):
    toc_opt.save(handover, "fitted.toml")
    toc_opt.save_policy(following(handover), "policy.json")
    outputs = {"export": ["model.mps"], "report": ["page.html"]}
    further = (outputs | PLAIN_COMMANDS).get(name, [])
    assert "estimated with --obey" in run(name, "fitted.toml", *further, "--no-obey", status=2)


@pytest.mark.parametrize("words", ["fleet", "check", "report page.html", "export model.mps"])
def test_a_command_refuses_a_unit_whose_rows_were_never_estimated(run, handover, words):
    toc_opt.save(handover, "fitted.toml")
    edited = Path("fitted.toml").read_text(encoding="utf-8").replace("obey = true", "obey = false")
    Path("fitted.toml").write_text(edited, encoding="utf-8")
    units = 'units = [{problem = "fitted.toml", count = 2}]'
    Path("fleet.toml").write_text(f"format = 1\ncapacity = 1\n{units}\n", encoding="utf-8")
    name, *outputs = words.split()
    refusal = run(name, "fleet.toml", *outputs, status=2)
    assert "unit 'fitted'" in refusal
    assert "estimated with --obey" in refusal
