"""Sharing out asks within quotas."""

import numpy as np
import pytest

from toc_opt.policies.quotas import Quota, admitted, net_gains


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
