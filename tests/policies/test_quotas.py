"""Sharing out asks within quotas."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from toc_opt.policies.quotas import Quota, admitted, filled, margins, net_gains


def one_by_one(net, quotas, room):
    """Go down all asks by their net gain, and admit each that still fits."""
    asked = np.full(len(net), -1)
    for flat in np.argsort(-net, axis=None, kind="stable"):
        asker, human = np.unravel_index(flat, net.shape)
        counted = np.array([quota.askers[asker] and quota.humans[human] for quota in quotas])
        if asked[asker] < 0 and net[asker, human] > -np.inf and (room >= counted).all():
            asked[asker] = human
            room = room - counted
    return asked


@pytest.mark.parametrize("seed", range(20))
def test_asks_are_admitted_as_they_would_be_one_by_one(seed):
    random = np.random.default_rng(seed)
    tenths = random.integers(0, 11, size=4)
    quotas = [
        Quota(
            kind="group",
            label=str(index),
            share=tenth / 10,
            humans=random.random(3) < 0.7,
            askers=random.random(40) < 0.7,
        )
        for index, tenth in enumerate(tenths)
    ]
    room = tenths * np.array([quota.askers.sum() for quota in quotas]) // 10
    net = net_gains(random.integers(-1, 5, size=(40, 3)).astype(float), quotas, {"group[0]": 1.5})
    assert admitted(net, quotas).tolist() == one_by_one(net, quotas, room).tolist()


def test_a_price_falls_on_the_asks_of_its_quota_and_no_gain_is_no_ask():
    senior = Quota(
        kind="human_budget",
        label="senior",
        share=0.5,
        humans=np.array([False, True]),
        askers=np.array([True, True]),
    )
    net = net_gains(np.array([[1.0, 3.0], [0.0, 1.0]]), [senior], {"human_budget[senior]": 2.0})
    assert net.tolist() == [[1, 1], [-np.inf, -1]]


def test_rounding_takes_no_ask_away():
    quota = Quota(kind="budget", share=0.29, humans=np.ones(1, bool), askers=np.ones(100, bool))
    assert (admitted(np.ones((100, 1)), [quota]) == 0).sum() == 29


def deferred(preference, priority, capacity):
    """Gale and Shapley's algorithm, one proposal at a time."""
    humans, askers = preference.shape
    untried = [
        [h for h in np.argsort(-preference[:, a], kind="stable") if preference[h, a] > -np.inf]
        for a in range(askers)
    ]
    held = [[] for _ in range(humans)]
    free = list(range(askers))
    while free:
        asker = free.pop()
        if untried[asker]:
            human = untried[asker].pop(0)
            queue = sorted([*held[human], asker], key=lambda a: (-priority[human, a], a))
            held[human] = queue[: capacity[human]]
            free += queue[capacity[human] :]
    return [next((h for h in range(humans) if a in held[h]), -1) for a in range(askers)]


@pytest.mark.parametrize("humans", [1, 2, 4])
def test_batches_are_filled_as_by_one_proposal_at_a_time(humans):
    random = np.random.default_rng(humans)
    preference, priority = random.integers(0, 4, size=(2, humans, 60, 9)).astype(float)
    preference[preference == 0] = -np.inf
    capacity = random.choice([0, 1, 2, 3, 20], size=(humans, 60))
    asked = filled(preference, priority, capacity)
    for batch in range(60):
        right = deferred(preference[:, batch], priority[:, batch], capacity[:, batch])
        assert asked[batch].tolist() == right


@pytest.mark.parametrize("prices", [(0, 0), (0.5, 0.9), (9, 0)])
def test_margins_come_close_to_the_best_assignment_whatever_the_prices(prices):
    random = np.random.default_rng(0)
    gain = random.random((1, 100, 20)) + 0.3 * random.random((2, 100, 20))
    capacity = np.tile([[4], [1]], 100)
    asked = filled(*margins(gain, np.array(prices, dtype=float), capacity), capacity)
    earned = sum(gain[human][asked == human].sum() for human in (0, 1))
    by_slot = gain[[0, 0, 0, 0, 1]].transpose(1, 0, 2)
    best = sum(table[linear_sum_assignment(-table)].sum() for table in by_slot)
    assert earned >= 0.995 * best


@pytest.mark.parametrize("dear", [0, 1])
def test_askers_that_are_alike_fill_the_dearer_human_first(dear):
    """Four askers gain 2 from one human and 1 from the other, who has room for all."""
    gain = np.ones((2, 1, 4))
    gain[dear] = 2.0
    capacity = np.full((2, 1), 4)
    capacity[dear] = 2
    asked = filled(*margins(gain, np.zeros(2), capacity), capacity)
    assert asked.tolist() == [[dear, dear, 1 - dear, 1 - dear]]


def test_an_asker_uses_up_a_quota_by_its_size_and_asks_already_made_stand():
    quota = Quota(kind="budget", share=0.5, humans=np.ones(1, bool), askers=np.ones(4, bool))
    net = np.array([[4.0], [3.0], [2.0], [1.0]])
    assert admitted(net, [quota], sizes=np.array([1.0, 1, 2, 4])).tolist() == [0, 0, 0, -1]
    assert admitted(net, [quota], made=np.array([-1, -1, -1, 0])).tolist() == [0, -1, -1, 0]
    assert admitted(net, [quota], made=np.array([-1, 0, 0, 0])).tolist() == [-1, 0, 0, 0]
