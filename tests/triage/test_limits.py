"""Limits on other costs, which must hold on new cases."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier
from triage_cases import binary, quick, synthetic, team

from toc_opt import InputError, triage

MISSED = {"truth": [1], "action": [0], "cost": [1]}
FALSE_ALARMS = {"truth": [0], "action": [1], "cost": [1]}
TIED = [0.02, 0.2, 0.9]


def missing_at_most(level):
    return {"missed": {"table": MISSED, "at_most": level}}


def exact_misses(rule, cases, skill=0.9):
    """Return the expected share of cases that are 1 and get the action 0."""
    misses = 0
    for word, chance in ((0, 1 - skill), (1, skill)):
        action = rule.decide(cases.assign(advice=word))["action"].to_numpy(int)
        misses += chance * np.mean(cases["score"] * (action == 0))
    return misses


def test_a_limit_holds_with_confidence_and_without_a_margin_half_the_time():
    new = binary(10_000, 99)

    def misses(**options):
        limits = missing_at_most(0.03)
        rules = (quick(binary(500, seed), 0.1, limits=limits, **options) for seed in range(10))
        return np.array([exact_misses(rule, new) for rule in rules])

    careful = misses()
    assert (careful > 0.03).sum() <= 1 and careful.mean() > 0.015
    assert misses(confidence=0.5).mean() == pytest.approx(0.03, abs=0.006)


@pytest.mark.parametrize("digits", [1, 9])
def test_a_limit_on_two_of_three_actions_holds_on_new_cases(digits):
    missed = {"truth": ["fox", "fox"], "action": ["cat", "dog"], "cost": [1, 1]}
    past = synthetic(3000).round(digits)
    new = synthetic(20_000, 1).round(digits)

    def share(fitted):
        return ((new["truth"] == "fox") & (fitted.decide(new)["action"] != "fox")).mean()

    assert share(quick(past)) > 0.05
    assert 0.012 < share(quick(past, limits={"missed": {"table": missed, "at_most": 0.02}})) < 0.02


@pytest.fixture(scope="module")
def tied():
    return triage.fit(binary(8000, 0, TIED), 0.1, limits=missing_at_most(0.03))


def test_a_tie_at_a_limit_is_split_and_always_in_the_same_way(tied):
    new = binary(9000, 1, TIED)
    assert 0.024 < exact_misses(tied, new) < 0.03
    assert 0.024 < exact_misses(tied, new.sort_values("score")) < 0.03
    assert tied.decide(new).equals(tied.decide(new))
    assert 0.024 < tied.held_out.usage()["at_most[missed]"][0] < 0.03


def test_a_stream_splits_a_tie_as_a_batch_does_and_a_lone_case_keeps_the_limit(tied):
    middling = {"score": [0.2] * 81, "ask": [""] * 81}
    in_batch = tied.decide(middling)["action"].tolist()
    stream = tied.stream()
    assert [stream.act({"score": 0.2}) for _ in range(81)] == in_batch
    assert set(in_batch) == {0, 1} and in_batch[0] == 1


def test_an_estimator_that_learns_the_past_by_heart_does_not_loosen_a_limit():
    def cases(seed, count):
        frame = binary(count, seed)
        return frame.assign(
            noisy=frame["truth"] + np.random.default_rng(7 + seed).normal(0, 0.4, count)
        )

    options = {"features": ["noisy"], "estimator": DecisionTreeClassifier(random_state=0)}
    rule = quick(cases(0, 2000), 0.05, limits=missing_at_most(0.01), **options)
    new = cases(1, 20_000)
    assert 0.003 < ((rule.decide(new)["action"] == 0) & (new["truth"] == 1)).mean() < 0.01


def test_limits_that_push_against_each_other_both_hold():
    limits = missing_at_most(0.04) | {"alarms": {"table": FALSE_ALARMS, "at_most": 0.09}}
    new = binary(30_000, 1)
    action = quick(binary(4000), 0.3, limits=limits).decide(new)["action"]
    assert 0.03 < ((action == 0) & (new["truth"] == 1)).mean() < 0.04
    assert ((action == 1) & (new["truth"] == 0)).mean() < 0.09


def test_a_floor_holds_with_reviewers_whose_budgets_compete():
    cats = {"table": {"action": ["cat"], "cost": [1]}, "at_least": 0.5}
    rule = quick(team(1500), 0.3, humans={"senior": {"budget": 0.1}}, limits={"cats": cats})
    assert 0.5 < (rule.decide(team(10_000, 1))["action"] == "cat").mean() < 0.55


def test_a_limit_of_zero_bars_an_action_even_where_no_past_case_was_so_sure():
    unasked_ones = {"human": [""], "action": [1], "cost": [1]}
    past = binary(300, levels=[0.2, 0.7])
    rule = quick(past, 0.1, limits={"alone": {"table": unasked_ones, "at_most": 0}})
    decisions = rule.decide(binary(200, 1, levels=[0.1, 0.999]))
    assert set(decisions["action"][decisions["ask"].isna()]) == {0}
    assert 1 in set(decisions["action"].dropna())


def test_never_missing_leaves_only_the_action_that_cannot_miss():
    rule = quick(binary(100), limits=missing_at_most(0))
    assert set(rule.decide({"score": [0, 1e-12, 0.5]})["action"]) == {1}


def test_a_limit_that_the_cases_cannot_show_is_refused():
    with pytest.raises(InputError, match=r"100 past cases cannot show with 95% .* at most 0\.03"):
        quick(binary(100), limits=missing_at_most(0.01))
    cases = binary(2000)
    cases["truth"] = cases["truth"].where(cases["score"].between(0.3, 0.7))
    with pytest.raises(InputError, match="next to no case has a truth where top score is above"):
        quick(cases, limits=missing_at_most(0.05))
    trusting = quick(cases, limits=missing_at_most(0.05), confidence=0.5)
    assert exact_misses(trusting, binary(5000, 1)) == pytest.approx(0.05, abs=0.02)


def test_a_limits_labels_match_in_any_spelling_as_those_of_the_cases_do():
    cases = binary(300)
    respelt = {"truth": ["TRUE"], "action": ["0.0"], "cost": [1]}
    rule = quick(cases, limits={"missed": {"table": respelt, "at_most": 0.05}})
    assert rule.prices == quick(cases, limits=missing_at_most(0.05)).prices


def test_limits_that_cannot_hold_are_named():
    cats = {"table": {"action": ["cat"], "cost": [1]}, "at_least": 2}
    with pytest.raises(InputError, match=r"no rule keeps all of: limit\[cats\]"):
        quick(synthetic(100), limits={"cats": cats})
