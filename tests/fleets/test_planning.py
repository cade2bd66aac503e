"""Plans and staffing curves, against the exact values of small joint MDPs."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fleet_cases import DISCOUNT, JointMdp, Unit, fleet_of, joint_optimum, machine, periodic, robot
from shared import MEDICAL

import toc_opt
from toc_opt import InputError
from toc_opt.deadline import Deadline
from toc_opt.fleets import rules, simulator
from toc_opt.fleets.dispatching import Engine
from toc_opt.fleets.simulator import Simulator
from toc_opt.fleets.units import UnitModel

SHORT = 0.7
"""A discount under which episodes are cheap."""

ONE = np.array([1])


def holds(interval, value):
    """Return whether a 95% interval holds a value once it is doubled, as it all but always does."""
    low, high = interval
    return abs(value - (low + high) / 2) <= high - low + 1e-9


def never_helped(unit, discount=DISCOUNT):
    return joint_optimum([unit], 0, discount)


@pytest.fixture(scope="module", autouse=True)
def _few_episodes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulator, "_TRIAL_UNITS", 1_000)
        patch.setattr(simulator, "_MOST_UNIT_STEPS", 1e5)
        patch.setattr(simulator, "_PART_UNITS", 1_200)
        yield


@pytest.fixture(scope="module")
def machines(_few_episodes):
    units = [machine(seed, size=3) for seed in range(3)]
    fleet = fleet_of(units, 1, discount=SHORT)
    return units, fleet, toc_opt.plan_fleet(fleet)


@pytest.mark.parametrize(
    "units",
    [
        pytest.param([robot(seed) for seed in range(3)], id="robots"),
        pytest.param([machine(seed) for seed in range(3)], id="machines"),
        pytest.param([periodic()] * 3, id="periodic"),
        pytest.param([periodic(onward=0.8)] * 3, id="nearly periodic"),
    ],
)
def test_a_plan_is_near_the_joint_optimum_which_its_bound_covers(units):
    fleet = fleet_of(units, 1)
    plan = toc_opt.plan_fleet(fleet)
    optimum = joint_optimum(units, 1)
    never = sum(map(never_helped, units))
    assert fleet.sign * (plan.bound - optimum) >= -1e-9
    low, high = plan.interval
    assert low <= plan.value <= high
    assert plan.value == pytest.approx(optimum, abs=0.02 * abs(optimum - never) + high - low)
    assert holds(plan.baselines["never ask"].interval, never)
    assert 0 < plan.asks["human"] <= 1
    assert plan.stop == "converged"


def test_the_interval_covers_the_exact_value_as_often_as_it_says(machines):
    units, fleet, _ = machines
    models = [UnitModel.of(kind, fleet.humans) for kind in fleet.kinds]
    prices = np.array([[0.05]])
    rule = rules.candidates(models, prices)[0]
    every_state = list(np.ndindex(3, 3, 3))
    asked = Engine(rule, np.arange(3), len(every_state)).ask(np.array(every_state), ONE) + 1
    helped = dict(zip(every_state, asked.tolist(), strict=True))
    exact = JointMdp(units, 1, SHORT).value_of(lambda _, states: helped[states])
    covered = [
        exact
        in Simulator(models, prices[0], Deadline(), seed=seed)
        .measured(rule, ONE, 200, Deadline())
        .interval()
        for seed in range(40)
    ]
    assert sum(covered) >= 35  # fewer has a chance of 1.4% at a coverage of 95%


@pytest.mark.parametrize("options", [{}, {"horizon": 4}, {"cap": 1}, {"average": True}])
def test_with_a_human_for_each_unit_the_plan_earns_the_units_own_optimum(options):
    problem = machine(0).problem(SHORT, ask_cost=0.01, **options)
    plan = toc_opt.plan_fleet(toc_opt.Fleet([toc_opt.Kind("press", problem, 50)], 50))
    optimum = 50 * toc_opt.solve(problem).value
    assert holds(plan.interval, optimum)
    assert plan.value == pytest.approx(optimum, rel=1e-3)
    assert plan.bound == pytest.approx(optimum, rel=1e-3)


def test_units_with_something_hidden_are_valued_as_one_is():
    problem = toc_opt.load(MEDICAL, discount=SHORT)
    plan = toc_opt.plan_fleet(toc_opt.Fleet([toc_opt.Kind("patient", problem, 10)], 10))
    assert holds(plan.interval, 10 * toc_opt.solve(problem, 1).value)
    assert holds(plan.baselines["never ask"].interval, 10 * toc_opt.solve(problem, 0).value)


def test_a_huge_loss_long_after_the_start_is_not_cut_off():
    size = 60
    onward = np.eye(size, k=1)
    onward[-1, -1] = 1
    reward = np.zeros((2, size))
    reward[0, -1] = -1e12  # which help would avoid, so the control variate does not foresee it
    unit = Unit(np.array([onward, onward]), reward)
    plan = toc_opt.plan_fleet(fleet_of([unit], 1, discount=SHORT))
    exact = -1e12 * SHORT ** (size - 1) / (1 - SHORT)
    assert plan.baselines["never ask"].value == pytest.approx(exact, rel=1e-6)


def test_a_part_stands_for_a_large_fleet(monkeypatch):
    fleet = fleet_of([machine(0), machine(1)], 60, count=600, discount=SHORT)
    whole = toc_opt.plan_fleet(fleet)
    monkeypatch.setattr(simulator, "_PART_UNITS", 200)
    by_part = toc_opt.plan_fleet(fleet)
    assert "part of 200 units" in by_part.notes[0]
    assert holds(by_part.interval, whole.value)
    for name, baseline in by_part.baselines.items():
        assert holds(baseline.interval, whole.baselines[name].value)


def test_a_human_too_scarce_to_scale_leaves_the_interval_open_to_the_bound():
    plan = toc_opt.plan_fleet(fleet_of([machine(0)], 2, count=1_000_000, discount=SHORT))
    assert plan.interval[1] == plan.bound
    assert plan.bound >= 1_000_000 * never_helped(machine(0), SHORT)
    assert "too scarce" in plan.notes[0]


def test_the_seed_decides_the_figures_and_the_workers_do_not(machines, monkeypatch):
    _, fleet, plan = machines
    assert toc_opt.plan_fleet(fleet, seed=1).value != plan.value
    monkeypatch.setattr(simulator, "_BATCH_UNITS", 2_000)
    monkeypatch.setattr(simulator, "_WIDTH_PER_GAIN", 1e-6)
    with ThreadPoolExecutor(2) as pool:
        assert toc_opt.plan_fleet(fleet, executor=pool).value == toc_opt.plan_fleet(fleet).value


def test_with_no_time_the_plan_still_has_a_valid_bound_and_an_honest_interval(machines):
    units, fleet, _ = machines
    plan = toc_opt.plan_fleet(fleet, time_limit=0)
    assert plan.stop == "time_limit"
    assert plan.bound >= joint_optimum(units, 1, SHORT)
    low, high = plan.baselines["never ask"].interval
    assert low <= joint_optimum(units, 0, SHORT) <= high
    assert "stopped early" in plan.notes[-1]
    json.dumps(plan.to_dict(), allow_nan=False)


def test_progress_tells_of_the_bound_and_ctrl_c_returns_the_plan_so_far(machines):
    _, fleet, complete = machines
    clock = Deadline()
    heard = []

    def interrupt(progress):
        heard.append(progress)
        clock.interrupt()

    plan = toc_opt.plan_fleet(fleet, progress=interrupt, clock=clock)
    assert plan.stop == "interrupted"
    assert heard[0].bound == plan.bound == complete.bound
    assert heard[-1].value == plan.value


def errand(stuck_alone):
    """Return a unit with no discount, which costs 1 a step. Helped, it ends with chance 1/2."""
    ends_alone = 0 if stuck_alone else 0.25
    return toc_opt.from_frames(
        discount=1,
        terminal=["done"],
        start={"state": ["busy"], "probability": [1]},
        human={"state": ["busy"], "advice": ["go"], "probability": [1]},
        transition={
            "state": ["busy"] * 4,
            "human": ["", "", "human", "human"],
            "action": ["go"] * 4,
            "next_state": ["done", "busy"] * 2,
            "probability": [ends_alone, 1 - ends_alone, 0.5, 0.5],
        },
        cost={"state": ["busy"], "action": ["go"], "cost": [1]},
    )


def test_with_no_discount_episodes_run_until_every_unit_has_ended():
    plan = toc_opt.plan_fleet(toc_opt.Fleet([toc_opt.Kind("errand", errand(False), 2)], 1))
    # Both are busy at a cost of 2; half of the time one is left, which then costs 2 in all.
    assert holds(plan.interval, (2 + 0.5 * 2) / (1 - 0.5 * 0.75))
    assert holds(plan.baselines["never ask"].interval, 8)


def test_a_way_under_which_units_never_end_has_no_figure(monkeypatch):
    monkeypatch.setattr("toc_opt.fleets.simulation.MOST_STEPS", 100)
    fleet = toc_opt.Fleet([toc_opt.Kind("errand", errand(True), 2)], 1)
    plan = toc_opt.plan_fleet(fleet)
    assert holds(plan.interval, 2 + 4)
    assert "never ask" not in plan.baselines
    assert "'never ask' some units had not ended" in plan.notes[0]
    with pytest.raises(InputError, match="end"):
        toc_opt.plan_fleet(fleet.with_capacity(0))
    assert [point.capacity for point in toc_opt.staffing(fleet).points] == [1, 2]


def test_a_staffing_curve_follows_the_joint_optima():
    units = [robot(seed, stages=1) for seed in range(3)]
    curve = toc_opt.staffing(fleet_of(units, 1, discount=SHORT))
    optima = [joint_optimum(units, capacity, SHORT) for capacity in range(5)]
    frame = curve.to_frame()
    assert frame["capacity"].tolist() == [0, 1, 2, 3]
    assert (frame["bound"] <= np.array(optima[:4]) + 1e-9).all()
    for point, optimum, saved in zip(curve.points, optima, -np.diff(optima), strict=False):
        assert holds(point.interval, optimum)
        assert holds(point.one_more.interval, saved)
    assert curve.one_more == {"human": curve.points[1].one_more}


def test_in_a_large_fleet_one_more_is_worth_the_slope_of_the_bound():
    fleet = fleet_of([machine(0)], 5_000, count=100_000, discount=SHORT)
    curve = toc_opt.staffing(fleet, [4_900, 5_000, 5_100])
    fewer, own, more = curve.points
    assert own.one_more.value == pytest.approx((more.bound - fewer.bound) / 200, rel=0.15)
    assert math.isfinite(own.one_more.interval[1])


@pytest.mark.parametrize(
    ("capacities", "message"),
    [
        ([], "from 1 to"),
        (range(10**12), "from 1 to"),
        ([-1], "capacity.human is -1"),
        ([0.5], "capacity.human is 0.5"),
        ({"nurse": [1]}, "unknown human 'nurse'"),
    ],
)
def test_faulty_capacities_are_refused(machines, capacities, message):
    with pytest.raises(InputError, match=message):
        toc_opt.staffing(machines[1], capacities)


def test_a_curve_with_no_time_has_no_points_and_says_why(machines):
    curve = toc_opt.staffing(machines[1], time_limit=0)
    assert (curve.points, curve.stop) == ((), "time_limit")
