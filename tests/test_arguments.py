"""Any of our objects, in any place of any public function, works or raises `InputError`."""

import inspect
import pickle
from contextlib import suppress

import numpy as np
import pytest
from fleet_cases import fleet_of, machine
from pomdp_cases import random_pomdp
from shared import MEDICAL, ROOT, log_of
from triage_cases import synthetic

import toc_opt
from toc_opt import InputError, triage

PUBLIC = {
    f"{prefix}{name}": getattr(package, name)
    for prefix, package in (("", toc_opt), ("triage.", triage))
    for name in package.__all__
}
RUNNERS = ("Agent", "BeliefFilter", "Fleet", "Kind", "Runner", "triage.Stream")
CALLED = [name for name, found in PUBLIC.items() if inspect.isfunction(found) or name in RUNNERS]

QUICKLY = {
    "episodes": 2,
    "steps": 2,
    "samples": 2,
    "resamples": 2,
    "budgets": 0.5,
    "backends": [],
}


@pytest.fixture(scope="module")
def objects():
    problem = toc_opt.load(MEDICAL)
    solution = toc_opt.solve(problem, 0.5)
    formulation = toc_opt.formulate(problem, 0.5)
    pomdp = random_pomdp(0)
    plan = toc_opt.plan(pomdp, gap=0.5)
    elicitation = toc_opt.load_elicitation(ROOT / "models" / "two-preferences.toml")
    rule = triage.fit(synthetic(200), 0.2)
    fleet = fleet_of([machine(0)], 1, count=2, discount=0.5)
    return {
        "fleet": fleet,
        "kind": fleet.kinds[0],
        "fleet plan": toc_opt.plan_fleet(fleet),
        "staffing": toc_opt.staffing(fleet, 1),
        "problem": problem,
        "solution": solution,
        "policy": solution.policy,
        "evaluation": solution.evaluation,
        "agent": toc_opt.Agent(solution.policy),
        "estimate": toc_opt.estimate(log_of(problem, 400, overrides=0.5), 0.9, randomised=True),
        "simulation": toc_opt.simulate(problem, solution.policy, 2, steps=2, log=True),
        "frontier": toc_opt.frontier(problem, 0.5),
        "comparison": toc_opt.compare(problem, 0.5, "dp"),
        "formulation": formulation,
        "program": formulation.program,
        "pyomo": toc_opt.to_pyomo(formulation),
        "cvxpy": toc_opt.to_cvxpy(formulation),
        "pomdp": pomdp,
        "plan": plan,
        "controller": plan.policy,
        "elicitation": elicitation,
        "query": elicitation.queries[0],
        "rule": rule,
        "stream": triage.Stream(rule),
    }


def usual_arguments(name, objects, folder):
    """Return a right value, or at least one of the right type, for each required parameter."""
    moves = np.ones((1, 1, 1))
    own = {
        "elicit": {"problem": objects["elicitation"]},
        "export": {"path": folder / "model.mps"},
        "from_frames": {"discount": 0.5, "transition": {}, "reward": {}},
        "from_quantecon": {"Q": moves, "beta": 0.5},
        "plan": {"model": objects["pomdp"], "gap": 0.5},
        "save": {"path": folder / "problem.toml"},
        "save_policy": {"path": folder / "policy.json"},
        "save_pomdp": {"path": folder / "doors.pomdp"},
    }
    by_parameter = objects | {
        "model": objects["problem"],
        "solved": objects["pyomo"],
        "path": folder / "absent" / "page.html",  # a page is refused before its slow work
        "source": folder / "absent.csv",
        "cases": folder / "absent.csv",
        "discount": 0.5,
        "kinds": objects["fleet"].kinds,
        "capacity": 1,
        "name": "unit",
        "confidence": 0.9,
        "rewards": (0, 1),
        "axes": {},
        "start": {},
        "env": None,
        "transitions": moves,
        "reward": [1],
        "R": [[1]],
    }
    parameters = inspect.signature(PUBLIC[name]).parameters
    required = {
        key: by_parameter[key]
        for key, parameter in parameters.items()
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    }
    quickly = {key: value for key, value in QUICKLY.items() if key in parameters}
    return required | own.get(name, {}), quickly


@pytest.mark.parametrize("name", CALLED)
def test_any_object_in_any_place_works_or_is_refused(name, objects, tmp_path):
    required, quickly = usual_arguments(name, objects, tmp_path)
    crashes = []
    for place, usual in required.items():
        for kind, given in objects.items():
            if given is usual:
                continue
            try:
                with suppress(InputError):
                    PUBLIC[name](**(required | quickly | {place: given}))
            except Exception as error:
                crashes.append(f"{place}={kind}: {error!r}")
    assert not crashes


def test_an_object_stands_for_what_it_plainly_holds(objects):
    estimate = objects["estimate"]
    assert toc_opt.solve(estimate, 1).value == toc_opt.solve(estimate.problem, 1).value
    solution = objects["solution"]
    for holder in (solution, objects["agent"]):
        assert toc_opt.evaluate(solution.problem, holder).value == pytest.approx(solution.value)
    plan = objects["plan"]
    assert toc_opt.Runner(plan).controller is plan.policy


def test_a_refusal_names_the_part_that_would_do(objects):
    with pytest.raises(InputError, match=r"diagnose: problem .* Solution; .* attribute 'problem'"):
        toc_opt.diagnose(objects["solution"])


def test_a_bare_value_stands_for_a_list(objects):
    assert [point.budget for point in objects["frontier"].points] == [0.5]
    assert [row.backend for row in objects["comparison"].rows] == ["dp"]


def test_a_public_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(toc_opt.solve)) is toc_opt.solve
