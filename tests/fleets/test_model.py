"""A fleet's relaxation as a model, whose optimum by another solver is our bound."""

import highspy
import pyomo.environ as pyo
import pytest
from fleet_cases import fleet_of, joint_optimum, machine, periodic, robot
from shared import ROOT

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.fleets.relaxation import priced_capacity

ROBOTS = [robot(seed) for seed in range(3)]
MACHINES = [machine(seed) for seed in range(3)]


def optimum_of_file(path):
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getObjectiveValue()


def example(name, count, capacity):
    unit = toc_opt.load(ROOT / "models" / f"{name}.toml")
    return toc_opt.Fleet([toc_opt.Kind(name, unit, count)], dict.fromkeys(unit.humans, capacity))


def errands():
    """Undiscounted units that end sooner if helped."""
    unit = toc_opt.from_frames(
        discount=1,
        terminal=["done"],
        start={"state": ["out"], "probability": [1]},
        human={"state": ["out"], "advice": ["go"], "probability": [1]},
        transition={
            "state": ["out"] * 4,
            "human": ["", "", "human", "human"],
            "action": ["go"] * 4,
            "next_state": ["out", "done"] * 2,
            "probability": [0.8, 0.2, 0.3, 0.7],
        },
        cost={"state": ["out"], "action": ["go"], "cost": [1]},
    )
    return toc_opt.Fleet([toc_opt.Kind("errand", unit, 6)], 1)


FLEETS = {
    "robots": lambda: fleet_of(ROBOTS, 1),
    "periodic": lambda: fleet_of([periodic(4, 0.9, 0.7)], 2, count=7),
    "average": lambda: fleet_of(MACHINES, 1, count=3, average=True),
    "horizon": lambda: fleet_of(MACHINES, 1, count=3, horizon=6),
    "undiscounted horizon": lambda: fleet_of(ROBOTS, 1, discount=1, horizon=6),
    "ending": errands,
    "fresh": lambda: example("medical", 10, 1),
    "two humans and a cap": lambda: example("team", 12, 1),
}


@pytest.mark.parametrize("name", FLEETS)
def test_the_optimum_of_the_exported_file_is_the_bound(name, tmp_path):
    fleet = FLEETS[name]()
    written = toc_opt.export(fleet, tmp_path / "fleet.mps")
    optimum = optimum_of_file(written.files[0]) * (-1 if written.negated else 1)
    bound = fleet.sign * priced_capacity(fleet, Deadline()).bound
    assert fleet.sign * (bound - optimum) >= -1e-6 * abs(optimum)
    assert bound == pytest.approx(optimum, rel=3e-4)


def test_pyomo_names_rows_and_variables_by_kind_step_and_human():
    model = toc_opt.to_pyomo(fleet_of(ROBOTS, 1))
    pyo.SolverFactory("highs").solve(model)
    assert -pyo.value(model.objective) <= joint_optimum(ROBOTS, 1)
    first_asks = [model.asks[f"unit{kind}", "0", "0", "human"].value for kind in range(3)]
    assert sum(first_asks) == pytest.approx(model.capacity["0", "human"].ub) == 1
    assert model.capacity["later", "human"].ub == pytest.approx(10)


def test_one_row_for_all_steps_is_the_budget_of_one_unit():
    fleet = example("medical", 10, 3)
    steady = toc_opt.formulate(fleet, name="steady")
    alone = toc_opt.solve(fleet.kinds[0].problem, budget=0.3)
    assert steady.steps == 0
    assert toc_opt.to_cvxpy(steady).problem.solve("HIGHS") == pytest.approx(10 * alone.value)


def test_a_fleet_has_no_budget_and_only_its_own_formulations():
    fleet = fleet_of(ROBOTS, 1)
    with pytest.raises(toc_opt.InputError, match="a fleet takes no budget"):
        toc_opt.formulate(fleet, budget=0.5)
    with pytest.raises(toc_opt.InputError, match="by-step"):
        toc_opt.formulate(fleet, name="lp")
