"""The prices of capacity, and the bound on every way of dispatching."""

import pickle
from concurrent.futures import Executor, Future

import numpy as np
import pytest
from fleet_cases import DISCOUNT, fleet_of, joint_optimum, machine, periodic, robot

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.fleets.relaxation import priced_capacity

ROBOTS = [robot(seed) for seed in range(3)]
MACHINES = [machine(seed) for seed in range(3)]


class TickingDeadline(Deadline):
    """Time is up after so many looks at the clock."""

    def __init__(self, looks):
        super().__init__()
        self.looks = looks

    @property
    def remaining(self):
        self.looks -= 1
        return np.inf if self.looks > 0 else 0.0


class ThroughPickle(Executor):
    """Does the work here, on copies such as another process would get."""

    def submit(self, *call):
        work, *arguments = pickle.loads(pickle.dumps(call))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(work(*arguments))))
        return future


def bound(fleet, **keywords):
    return priced_capacity(fleet, Deadline(), **keywords).bound


def drifting(right=0.9, **options):
    """A side that seldom changes is never seen. Naming it pays 1, and the human is often right."""
    cells = {"state": ["s"] * 4, "hidden": ["l", "l", "r", "r"]}
    named = ["l", "r", "l", "r"]
    chances = [right, 1 - right, 1 - right, right]
    return toc_opt.from_frames(
        discount=None if options.get("average") else 0.7,
        start={"state": ["s", "s"], "hidden": ["l", "r"], "probability": [0.5, 0.5]},
        human={**cells, "advice": named, "probability": chances},
        transition={
            **{column: labels * 2 for column, labels in cells.items()},
            "action": ["l"] * 4 + ["r"] * 4,
            "next_state": ["s"] * 8,
            "next_hidden": named * 2,
            "probability": [0.9, 0.1, 0.2, 0.8] * 2,
        },
        reward={**cells, "action": named, "reward": [1, 0, 0, 1]},
        **options,
    )


def best_of_drifting_pair(steps):
    """Return the optimum of two such units with one ask a step, by trying all that can be done."""
    says = np.array([[0.9, 0.1], [0.1, 0.9]])
    move = np.array([[0.9, 0.1], [0.2, 0.8]])

    def value(beliefs, left):
        if not left:
            return 0.0
        options = []
        for asked, other in (beliefs, beliefs[::-1]):
            total = other.max()
            for joint in says * asked:
                after = (joint / joint.sum() @ move, other @ move)
                total += joint.max() + 0.7 * joint.sum() * value(after, left - 1)
            options.append(total)
        return max(options)

    return value((np.full(2, 0.5), np.full(2, 0.5)), steps)


@pytest.mark.parametrize("units", [ROBOTS, MACHINES, [periodic()] * 3, [periodic(6, 0.8, 0.5)] * 3])
@pytest.mark.parametrize("capacity", [1, 2])
def test_the_bound_covers_the_joint_optimum(units, capacity):
    fleet = fleet_of(units, capacity)
    assert bound(fleet) >= fleet.sign * joint_optimum(units, capacity) - 1e-9


@pytest.mark.parametrize("capacity", [0, 3, 10**12])
def test_with_no_capacity_or_enough_for_all_the_bound_is_the_optimum(capacity):
    optimum = joint_optimum(MACHINES, capacity)
    assert bound(fleet_of(MACHINES, capacity)) == pytest.approx(optimum, rel=1e-7)


def test_prices_by_step_bound_robots_that_start_together_within_a_tenth():
    robots = [robot(seed, stages=3) for seed in range(4)]
    prices = priced_capacity(fleet_of(robots, 1, discount=0.95), Deadline())
    assert 0.9 <= -prices.bound / joint_optimum(robots, 1, discount=0.95) <= 1
    assert prices.by_step[-1] == 0, "all have finished by then"


@pytest.mark.parametrize("looks", [0, 10, 40, 120, 250])
def test_the_bound_holds_however_soon_time_is_up(looks):
    prices = priced_capacity(fleet_of(ROBOTS, 1), TickingDeadline(looks))
    assert -joint_optimum(ROBOTS, 1) <= prices.bound < np.inf
    assert prices.stopped or looks > 40


@pytest.mark.parametrize("looks", [0, 8, 30, np.inf])
def test_the_bound_covers_the_best_use_of_a_hidden_value_that_persists(looks):
    fleet = toc_opt.Fleet([toc_opt.Kind("side", drifting(horizon=5), 2)], 1)
    optimum = best_of_drifting_pair(5)
    found = priced_capacity(fleet, TickingDeadline(looks)).bound
    assert found >= optimum - 1e-9
    assert found <= 1.02 * optimum or looks < np.inf


@pytest.mark.parametrize("looks", [15, 25, 40, 60, 90])
def test_a_search_cut_short_keeps_the_bound_of_units_that_see_the_hidden_value(looks):
    fleet = toc_opt.Fleet([toc_opt.Kind("side", drifting(), 4)], 1)
    always_right = 4 / (1 - 0.7)
    assert priced_capacity(fleet, TickingDeadline(looks)).bound <= always_right + 1e-6


@pytest.mark.parametrize("options", [{}, {"average": True}])
def test_one_price_bounds_a_unit_as_its_budget_does(options):
    unit = drifting(**options)
    alone = toc_opt.solve(drifting(memory=True, **options), budget=0.25, gap=4e-3)
    fleet = toc_opt.Fleet([toc_opt.Kind("side", unit, 4)], 1)
    steady = toc_opt.to_cvxpy(toc_opt.formulate(fleet, name="steady")).problem.solve("HIGHS")
    assert alone.value - 1e-9 <= steady / 4 <= 1.005 * alone.value
    assert bound(fleet) <= steady * (1 + 1e-4)


def test_a_unit_whose_human_tells_all_is_not_taken_to_know_without_asking():
    fleet = toc_opt.Fleet([toc_opt.Kind("side", drifting(right=1), 1)], 0)
    move = np.array([[0.9, 0.1], [0.2, 0.8]])
    beliefs = (np.full(2, 0.5) @ np.linalg.matrix_power(move, step) for step in range(80))
    never = sum(0.7**step * belief.max() for step, belief in enumerate(beliefs))
    assert never - 1e-9 <= bound(fleet) <= 1.001 * never


def test_the_prices_of_one_capacity_bound_every_other_and_start_its_search():
    fleet = fleet_of(MACHINES, 1)
    prices = priced_capacity(fleet, Deadline())
    for capacity in (0, 2, 3):
        assert prices.bound_at(np.array([capacity])) >= joint_optimum(MACHINES, capacity) - 1e-9
    more = fleet.with_capacity(2)
    assert bound(more, start=prices) == pytest.approx(bound(more), rel=1e-4)


def test_the_relaxed_policy_keeps_the_capacity_at_each_step_and_uses_it_where_it_has_a_price():
    prices = priced_capacity(fleet_of(ROBOTS, 100, count=100), Deadline())
    asks = 100 * sum(shares[:-1, :, 1].sum(axis=1) for shares in prices.shares)
    priced = prices.by_step[:-1, 0] > 0.01
    assert priced.any()
    assert asks.max() <= 102
    assert asks[priced] == pytest.approx(100, rel=0.02)
    assert prices.shares[0][-1].sum() == pytest.approx(1 / (1 - DISCOUNT))


def test_the_bound_grows_in_proportion_to_units_and_capacity():
    many = fleet_of(MACHINES, 1_000_000, count=1_000_000)
    assert bound(many) == pytest.approx(1e6 * bound(fleet_of(MACHINES, 1)), rel=1e-5)


def test_a_kind_with_no_units_adds_nothing():
    kinds = fleet_of(MACHINES, 1).kinds
    spare = toc_opt.Kind("spare", periodic().problem(), 0)
    assert bound(toc_opt.Fleet([*kinds, spare], 1)) == pytest.approx(
        bound(toc_opt.Fleet(kinds, 1)), rel=1e-5
    )


def test_workers_give_the_same_prices():
    kinds = [toc_opt.Kind("side", drifting(), 3), toc_opt.Kind("m", machine(0).problem(0.7), 2)]
    fleet = toc_opt.Fleet(kinds, 1)
    here = priced_capacity(fleet, Deadline())
    elsewhere = priced_capacity(fleet, Deadline(), ThroughPickle())
    assert elsewhere.bound == here.bound
    assert np.array_equal(elsewhere.by_step, here.by_step)
