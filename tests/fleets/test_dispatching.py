"""The engine by position: beliefs, gains, actions, and who gets the asks."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from fleet_cases import JointMdp, Unit, fleet_of, machine, periodic, robot

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.fleets import rules, tracking
from toc_opt.fleets.dispatching import ENDED, Engine
from toc_opt.fleets.relaxation import priced_capacity
from toc_opt.fleets.units import NO_HUMAN, UnitModel

DISCOUNT = 0.9
ONE = np.array([1])


def problem_of(start, says, move, reward, discount=DISCOUNT, **options):
    return toc_opt.from_arrays(
        discount=discount,
        axes={
            "start": "state hidden",
            "human": "state hidden advice",
            "transition": "state hidden action next_state next_hidden",
            "reward": "state hidden action",
        },
        start=start,
        human=says,
        transition=move,
        reward=reward,
        **options,
    )


def random_arrays(seed):
    """Three states, two hidden values that persist, two pieces of advice, and two actions."""
    random = np.random.default_rng(seed)
    start = random.dirichlet(np.ones(6)).reshape(3, 2)
    says = random.dirichlet([0.5, 0.5], (3, 2))
    seen = random.dirichlet(np.ones(3), (3, 2, 2))
    stays = np.array([[0.9, 0.1], [0.2, 0.8]])
    move = seen[..., None] * stays[None, :, None, None, :]
    return start, says, move, np.eye(2) + 0.3 * random.random((3, 2, 2))


def door(**options):
    """A prize stays behind one of two doors, which the human knows. State 1 is never reached."""
    start = np.array([[0.4, 0.6], [0, 0]])
    says = np.tile(np.eye(2, 3), (2, 1, 1))
    move = np.zeros((2, 2, 2, 2, 2))
    move[:, [0, 1], :, 0, [0, 1]] = 1
    return problem_of(start, says, move, np.tile(np.eye(2), (2, 1, 1)), **options)


def models(problem, count=1):
    return [UnitModel.of(toc_opt.Kind("unit", problem, count), problem.humans)]


def rule_at(problem, price):
    return rules.candidates(models(problem), np.array([[float(price)]]))[0]


def planned(fleet):
    units = [UnitModel.of(kind, fleet.humans) for kind in fleet.kinds]
    return rules.candidates(units, priced_capacity(fleet, Deadline()).by_step)


def step(engine, states, advice=0, capacity=ONE):
    """Return the asks and the actions of one copy, in which whoever is asked gives this advice."""
    asked = engine.ask(np.array([states]), capacity)
    actions = engine.act(np.where(asked == NO_HUMAN, 0, 1 + advice))
    return asked[0].tolist(), actions[0].tolist()


@functools.cache
def every_rule():
    problem = problem_of(*random_arrays(0), ask_cost=0.05)
    units = models(problem, count=6)
    plain = rules.baselines(units, np.array([2]))
    return {rule.order: rule for rule in rules.candidates(units, np.array([[0.1]]))} | plain


@pytest.mark.parametrize("most_indexed", [0, 1000])
def test_beliefs_follow_bayes_rule(most_indexed, monkeypatch):
    monkeypatch.setattr(tracking, "_MOST_INDEXED", most_indexed)
    start, says, move, _ = arrays = random_arrays(1)
    engine = Engine(rule_at(problem_of(*arrays), 0.1), np.zeros(4, int))
    random = np.random.default_rng(0)
    units = np.arange(4)
    weights = np.tile(start, (4, 1, 1))
    for _ in range(10):
        state = random.integers(3, size=4)
        advice = random.integers(2, size=4)
        asked, action = step(engine, state, advice, np.array([2]))
        belief = weights[units, state] / weights[units, state].sum(axis=1, keepdims=True)
        assert engine.beliefs[0] == pytest.approx(belief)
        belief *= np.where(np.array(asked)[:, None] == NO_HUMAN, 1, says[state, :, advice])
        weights = np.einsum("nu,nutv->ntv", belief, move[state, :, action])


def test_gains_are_those_of_the_whole_tree_of_histories():
    start, says, move, reward = arrays = random_arrays(2)
    price = 0.02

    def worth(state, weights, steps):
        """Return what asking nobody and asking earn, times the chance of this history."""
        heard = [weights * says[state, :, advice] for advice in range(2)]
        return acting(state, weights, steps), sum(acting(state, each, steps) for each in heard)

    def acting(state, weights, steps):
        earned = weights @ reward[state]
        for action, then in np.ndindex(2, 3 if steps > 1 else 0):
            after = weights @ move[state, :, action, then]
            alone, asking = worth(then, after, steps - 1)
            earned[action] += DISCOUNT * max(alone, asking - price * after.sum())
        return earned.max()

    engine = Engine(rule_at(problem_of(*arrays, horizon=3), price), np.zeros(3, int))
    step(engine, [0, 1, 2])
    right = [np.diff(worth(s, start[s] / start[s].sum(), 3))[0] for s in range(3)]
    assert max(right) > 0.05
    assert engine.gains.ravel() == pytest.approx(right, abs=1e-3)


def test_an_ask_gains_what_it_spares_later():
    """Unasked, the unit errs with chance 0.4 now, and pays the price at the next step."""
    engine = Engine(rule_at(door(), 0.5), np.zeros(1, int))
    assert step(engine, [0], advice=0) == ([0], [0])
    assert engine.gains.item() == pytest.approx(0.4 + DISCOUNT * 0.5, abs=1e-2)
    assert step(engine, [0]) == ([NO_HUMAN], [0])


def test_advice_that_the_belief_rules_out_overturns_it():
    tracker = rule_at(door(), 0.5).trackers[0]
    state = np.zeros(1, int)
    sure = tracker.arrived(np.array([[1.0, 0.0]]), np.zeros(1, int), state)
    assert tracker.heard(sure, state, np.array([2]))[0] == pytest.approx([0, 1])


def test_advice_that_is_never_given_counts_as_silence():
    says = np.array([np.eye(2, 3), np.eye(2, 3, 1)])
    move = np.einsum("t,uv->utv", [0.5, 0.5], np.eye(2))[None, :, None] * np.ones((2, 1, 2, 1, 1))
    problem = problem_of(np.array([[0.2, 0.3]] * 2), says, move, np.tile(np.eye(2), (2, 1, 1)))
    engine = Engine(rule_at(problem, 0.5), np.zeros(1, int))
    assert step(engine, [0], advice=2) == ([0], [1])
    assert engine.history.belief.ravel() == pytest.approx([0.4, 0.6])


def test_a_state_that_cannot_follow_leaves_a_belief_that_rules_nothing_out():
    engine = Engine(rule_at(door(), 0.5), np.zeros(1, int))
    step(engine, [0])
    step(engine, [1])
    assert engine.beliefs.ravel() == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("order", ["gain", "fixed", "never", "rota", "first_come"])
def test_the_capacity_holds_and_no_ask_loses(order):
    random = np.random.default_rng(0)
    engine = Engine(every_rule()[order], np.zeros(6, int), copies=50)
    asks = 0
    for _ in range(8):
        capacity = random.integers(0, 8, size=(50, 1))
        states = random.integers(ENDED, 3, size=(50, 6))
        asking = engine.ask(states, capacity) == 0
        actions = engine.act(asking * random.integers(1, 3, size=asking.shape))
        assert (asking.sum(axis=1, keepdims=True) <= capacity).all()
        assert (engine.gains[asking] > 0).all()
        assert ((actions == ENDED) == (states == ENDED)).all()
        asks += asking.sum()
    assert (asks > 0) == (order != "never")


def test_copies_run_as_each_would_alone():
    random = np.random.default_rng(0)
    rule = every_rule()["gain"]
    together = Engine(rule, np.zeros(6, int), copies=100)
    alone = Engine(rule, np.zeros(6, int))
    for states in random.integers(3, size=(6, 100, 6)):
        asked = together.ask(states, ONE)
        actions = together.act(asked + 1)
        assert step(alone, states[37]) == (asked[37].tolist(), actions[37].tolist())
        assert alone.gains[0] == pytest.approx(together.gains[37])


@pytest.mark.parametrize("order", ["gain", "fixed", "never", "rota", "first_come"])
def test_all_units_may_leave_and_others_join(order):
    engine = Engine(every_rule()[order], np.zeros(2, int))
    step(engine, [0, 1])
    engine.keep(np.zeros(0, int))
    assert step(engine, np.zeros(0, int)) == ([], [])
    engine.join(np.zeros(1, int))
    step(engine, [2])
    start = random_arrays(0)[0][2]
    assert engine.beliefs.ravel() == pytest.approx(start / start.sum())


def needy(**options):
    """In state 0 an ask earns 1, and in state 1 it earns 2."""
    return Unit(np.full((2, 2, 2), 0.5), np.array([[0.0, 0.0], [1.0, 2.0]])).problem(**options)


@pytest.mark.parametrize(
    ("order", "served"),
    [("gain", [2, 2, 2, 2]), ("fixed", [0, 0, 0, 0]), ("rota", [0, 1, 2, 0])],
)
def test_who_goes_first(order, served):
    engine = Engine(replace(rule_at(needy(), 0.5), order=order), np.zeros(3, int))
    assert [step(engine, [0, 0, 1])[0].index(0) for _ in served] == served


def test_the_longest_in_the_queue_goes_first():
    engine = Engine(rules.baselines(models(needy(), 3), ONE)["first_come"], np.zeros(3, int))
    by_step = [[0, ENDED, 0], [1, 1, 0], [1, 1, 0], [0, 1, 1]]
    assert [step(engine, states)[0].index(0) for states in by_step] == [0, 2, 0, 1]


def test_a_cap_and_a_horizon_hold():
    engine = Engine(rule_at(needy(cap=1, cap_every=2, horizon=4), 0), np.zeros(1, int))
    steps = [step(engine, [1]) for _ in range(5)]
    assert [asked[0] for asked, _ in steps] == [0, NO_HUMAN, 0, NO_HUMAN, NO_HUMAN]
    assert [action[0] == ENDED for _, action in steps] == [False] * 4 + [True]


def test_a_unit_that_is_never_helped_acts_for_that():
    """A risk pays 2 and breaks the unit, which only an ask mends. Playing safe pays 0.5."""
    move = np.zeros((2, 2, 2, 2))
    move[0, :, [0, 1], [0, 1]] = 1
    move[1, [0, 1], :, [1, 0]] = 1
    problem = toc_opt.from_arrays(
        discount=DISCOUNT,
        axes={"transition": "state human action next_state", "reward": "state action"},
        start=np.array([1.0, 0.0]),
        human=np.ones((2, 1)),
        transition=move,
        reward=np.array([[0.5, 2], [0, 0]]),
    )
    plain = rules.baselines(models(problem), ONE)
    assert step(Engine(plain["never"], np.zeros(1, int)), [0])[1] == [0]
    assert step(Engine(plain["rota"], np.zeros(1, int)), [0])[1] == [1]


def test_prices_rise_until_the_units_own_demand_fits():
    """Ten doors want an ask at any price below 0.4 / (1 - discount), with nobody to ask."""
    units = models(door(), count=10)
    raised = rules.candidates(units, np.array([[0.5]]), capacity=np.array([0]))[0]
    ample = rules.candidates(units, np.array([[0.5]]), capacity=np.array([10]))[0]
    assert raised.prices.item() > 4 / 1.4
    assert ample.prices.item() == 0.5


def test_prices_that_start_low_and_end_high_enough_are_not_raised():
    """Twenty doors want more than the one ask at any steady price below 4, but none at 5."""
    by_step = np.array([[0.0]] * 30 + [[5.0]])
    rule = rules.candidates(models(door(), count=20), by_step, capacity=ONE)[0]
    assert (rule.prices == by_step).all()


class PicklingPool(ThreadPoolExecutor):
    """Works on copies, as other processes do, and counts its jobs."""

    jobs = 0

    def submit(self, *job):
        self.jobs += 1
        return super().submit(*pickle.loads(pickle.dumps(job)))


@pytest.mark.parametrize("seconds", [None, 0])
def test_workers_find_the_same_values_for_each_kind(seconds):
    units = models(door(), count=3) + models(door(), count=2)

    def vectors(executor):
        shared = {"capacity": ONE, "deadline": Deadline(seconds), "executor": executor}
        found = rules.candidates(units, np.array([[0.5]]), **shared)
        found += rules.baselines(units, **shared).values()
        return [values.vectors.tolist() for rule in found for values in rule.values]

    with PicklingPool(2) as pool:
        assert vectors(pool) == vectors(None)
    assert pool.jobs >= len(units)


def test_one_rule_allows_for_a_queue_where_asks_are_few():
    """Served with chance 1/4 at each step, a door that has not been seen errs for a while."""
    units = models(door())
    wary = rules.candidates(units, np.zeros((1, 1)), capacity=ONE)[-1]
    engine = Engine(wary, np.zeros(1, int))
    step(engine, [0])
    assert engine.gains.item() == pytest.approx(0.4 / (1 - DISCOUNT * 3 / 4), abs=1e-2)


def exact_value(joint, rule, capacity):
    """Return a rule's value in the joint MDP. It may depend on the step, but not on the past."""
    states = np.array(list(np.ndindex(*joint.sizes)))

    @functools.cache
    def helped(step):
        engine = Engine(rule, np.arange(len(joint.sizes)), len(states), step=step)
        asks = engine.ask(states, np.array([capacity])) + 1
        return dict(zip(map(tuple, states.tolist()), asks.tolist(), strict=True))

    return joint.value_of(lambda step, state: helped(min(step, len(rule.prices)))[state])


@pytest.mark.parametrize(
    ("units", "capacity"),
    [
        ([robot(seed) for seed in range(3)], 1),
        ([machine(seed) for seed in range(3)], 1),
        ([periodic(4, onward=0.5)] * 3, 1),
        ([periodic(4)] * 3, 2),
    ],
    ids=["robots", "machines", "slow ring", "ring"],
)
def test_small_fleets_come_close_to_their_joint_optimum(units, capacity):
    joint = JointMdp(units, capacity)
    rule = planned(fleet_of(units, capacity))[0]
    assert exact_value(joint, rule, capacity) == pytest.approx(joint.optimum, rel=0.01)


def whittle_indices(unit):
    """Return the price at which each state is indifferent to an ask, by bisection."""
    size = unit.reward.shape[1]
    low = np.full(size, -20.0)
    high = np.full(size, 20.0)
    for _ in range(20):
        price = (low + high) / 2
        values = np.zeros((size, size))
        for _ in range(150):
            worth = unit.reward[:, :, None] + DISCOUNT * unit.move @ values
            worth[1] -= price
            values = worth.max(axis=0)
        asks = np.diag(worth[1] > worth[0])
        low = np.where(asks, price, low)
        high = np.where(asks, high, price)
    return price


def test_units_that_hide_nothing_earn_as_much_as_by_whittles_index():
    units = [machine(seed) for seed in (3, 4, 5)]
    indices = [whittle_indices(unit) for unit in units]

    def by_index(_, states):
        index = [own[state] for own, state in zip(indices, states, strict=True)]
        return [int(unit == np.argmax(index) and index[unit] > 0) for unit in range(3)]

    joint = JointMdp(units, 1)
    ours = exact_value(joint, planned(fleet_of(units, 1))[0], 1)
    assert ours >= (1 - 1e-3) * joint.value_of(by_index)


def test_a_fixed_order_frees_a_ring_on_which_the_index_is_stuck():
    """Units early in the ring gain most, and keep out those that were about to get through.

    At best each unit goes round in 80 steps, and needs help in half of them.
    """
    ring = periodic(8, onward=0.1, back=0.5)
    for state, back in ((1, 1.0), (2, 0.22), (3, 0.2)):
        ring.move[0, state, [state - 1, state]] = back, 1 - back
    size = 400

    def laps(rule):
        random = np.random.default_rng(0)
        engine = Engine(rule, np.zeros(size, int))
        states = np.repeat([0, 1, 2, 3], [105, 100, 145, 50])
        earned = []
        for _ in range(200):
            helped = np.add(step(engine, states, capacity=np.array([size // 2]))[0], 1)
            earned.append(ring.reward[helped, states].mean())
            states = (ring.move[helped, states].cumsum(axis=1) < random.random((size, 1))).sum(1)
        return 80 * np.mean(earned[100:])

    by_gain, in_fixed_order = planned(fleet_of([ring], size // 2, size, average=True))
    assert laps(by_gain) < 0.2
    assert laps(in_fixed_order) > 0.85
