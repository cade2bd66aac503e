"""Running and simulating controllers, and filtering beliefs."""

import pytest
from pomdp_cases import random_pomdp
from shared import PUMP

import toc_opt
from toc_opt.deadline import Deadline


def test_a_saved_controller_runs_and_simulates_to_its_value(run, tmp_path):
    path = tmp_path / "c.json"
    options = ["--agent", "choose", "--ask-cost", 0.5, "--gap", 1e-3]
    planned = run("plan", PUMP, *options, "--out", path, "--json")
    assert planned["value"] > planned["agents"]["choose"]["memoryless"] + 0.1
    value = run("simulate", PUMP, path, "--episodes", 3000, "--json")["value"]
    assert value["low"] <= planned["value"] <= value["high"]
    runner = toc_opt.Runner(toc_opt.Controller.load(path), "smooth")
    assert [runner.action, runner.observe("shaky")] == ["run", "(ask)"]
    assert runner.observe(("shaky", "run")) == "run"


def test_the_filter_follows_bayes_rule_and_refuses_the_impossible(medical):
    belief = toc_opt.BeliefFilter(toc_opt.to_pomdp(toc_opt.load(PUMP), "always"), ("smooth", "run"))
    worn, sound = 0.1 * 0.6 * 0.9, 0.9 * 0.2 * 0.05
    assert belief.update("run", ("shaky", "service"))["shaky|worn"] == pytest.approx(
        worn / (worn + sound)
    )
    silent = toc_opt.BeliefFilter(toc_opt.to_pomdp(medical, "choose"), "low")
    with pytest.raises(toc_opt.InputError, match=r"'high\|wait' is impossible"):
        silent.update("(ask)", ("high", "wait"))
    assert silent.belief == {"low|wait": 0.5, "low|drug": 0.5}


def test_a_simulation_takes_no_step_once_its_clock_has_passed():
    pomdp = random_pomdp(1)
    blind = toc_opt.Controller(("a",), ({"x": 0, "y": 0},), {"": 0})
    _, whole = toc_opt.simulate_controller(pomdp, blind, 10)
    _, stopped = toc_opt.simulate_controller(pomdp, blind, 10, clock=Deadline(0))
    assert whole.all()
    assert not stopped.any()
