"""Cases that differ in what their errors cost, and rows that stand for several cases."""

from dataclasses import astuple

import numpy as np
import pytest
from triage_cases import binary, errors, quick

import toc_opt
from toc_opt import InputError, triage

RARE = [0.01, 0.03, 0.1, 0.3, 0.8]


def with_amounts(count, seed=0):
    return binary(count, seed).assign(
        amount=np.random.default_rng(seed + 50).lognormal(3, 1, count)
    )


@pytest.fixture(scope="module")
def staked():
    return triage.fit(with_amounts(4000), 0.1, stake="amount", ask_cost=0.5)


def test_the_asks_go_nearly_where_the_true_chances_times_the_stakes_would_send_them(staked):
    new = with_amounts(5000, 1)
    doubt = np.minimum(new["score"], 1 - new["score"])
    true_gain = new["amount"] * (doubt - 0.1).clip(0) - 0.5
    decisions = staked.decide(new)
    assert true_gain[decisions["ask"].notna()].sum() > 0.99 * true_gain.nlargest(500).sum()
    assert decisions["gain"].sum() == pytest.approx(true_gain.sum(), rel=0.2)


def test_every_rival_is_told_the_stakes(staked):
    cases = with_amounts(4000)
    doubt = np.minimum(cases["score"], 1 - cases["score"])
    asked = (doubt * cases["amount"]).rank(ascending=False) <= 400
    action = cases["advice"].where(asked, cases["score"] > 0.5)
    paid = cases["amount"] * (action != cases["truth"]) + 0.5 * asked
    assert staked.held_out.costs["threshold on confidence"].cost == pytest.approx(paid.mean())
    assert staked.held_out.costs["calibrated threshold"].cost == pytest.approx(
        paid.mean(), rel=0.04
    )


def test_the_batchs_problem_and_the_stream_have_the_stakes(staked):
    new = with_amounts(300, 1)
    gain = staked.decide(new)["gain"]
    never, within = toc_opt.frontier(staked.problem(new), [0, 0.1]).points
    assert never.value - within.value == pytest.approx(gain.nlargest(30).sum() / 300, rel=1e-4)
    stream = staked.stream()
    asked = np.array([stream.ask(case) is not None for case in new.to_dict("records")])
    assert gain[asked].mean() > 0.7 * gain.nlargest(30).mean() and asked.sum() > 20


def test_the_unit_of_the_stakes_changes_no_decision():
    past = with_amounts(300)
    in_millions = past.assign(amount=past["amount"] * 2.0**-20)
    usual = quick(past, stake="amount").decide(past)
    small = quick(in_millions, stake="amount").decide(in_millions)
    assert small[["ask", "action"]].equals(usual[["ask", "action"]])


def test_a_case_with_nothing_at_stake_is_not_asked_about_but_acts_well(staked):
    decisions = staked.decide({"score": [0.05, 0.5, 0.95], "amount": [0, 0, 0]}, asks=3)
    assert decisions["ask"].count() == 0 and decisions["action"][[0, 2]].tolist() == [0, 1]


def test_a_stake_that_tells_of_the_truth_is_learnt_from():
    past = binary(1000, levels=[0.5])
    past["amount"] = np.where(past["truth"], 100, 10) + np.arange(1000) % 7
    assert errors(quick(past, stake="amount"), past) == 0


def test_weights_undo_a_sample_of_the_negatives():
    cases = binary(12_000, 0, RARE)
    kept = cases[(cases["truth"] == 1) | (cases.index % 10 == 0)]
    kept = kept.assign(n=np.where(kept["truth"], 1, 10))
    new = binary(20_000, 1, RARE)
    rule = triage.fit(kept, 0.1, weight="n")
    said = rule.held_out.costs["this rule"]
    assert said.low < errors(rule, new) < said.high
    assert errors(rule, new) < 0.8 * errors(quick(kept, 0.1), new)
    assert rule.held_out.usage()["budget"][0] == pytest.approx(0.1, abs=0.002)
    assert rule.prices["budget"] == pytest.approx(quick(cases, 0.1).prices["budget"], abs=0.04)
    wrong = (kept["score"] > 0.5) != kept["truth"]
    alone = rule.held_out.costs["model alone"]
    assert alone.cost == pytest.approx(np.average(wrong, weights=kept["n"]))
    ones = rule.problem(kept).initial.reshape(-1, 2)[:, 1].sum()
    assert ones == pytest.approx(np.mean(RARE), abs=0.015)


def test_large_weights_are_no_more_evidence_and_a_weight_of_zero_is_none():
    cases = binary(200)
    plain = triage.fit(cases, 0.1).held_out.costs["this rule"]
    padded = binary(300, 5).assign(n=0)
    padded[:200] = cases.assign(n=1024)
    heavy = triage.fit(padded, 0.1, weight="n").held_out.costs["this rule"]
    assert astuple(heavy) == pytest.approx(astuple(plain))


@pytest.mark.parametrize("option", ["stake", "weight"])
@pytest.mark.parametrize(
    ("cell", "message"),
    [(-5, "amount -5 is negative"), (None, "amount is missing"), ("lots", "amount 'lots' is not")],
)
def test_a_bad_amount_is_refused_by_its_row(option, cell, message):
    cases = with_amounts(50).astype({"amount": object})
    cases.loc[4, "amount"] = cell
    with pytest.raises(InputError, match=f"row 5: {message}"):
        quick(cases, **{option: "amount"})


def test_new_cases_need_their_stakes(staked):
    with pytest.raises(InputError, match="no column 'amount'"):
        staked.decide(binary(5))
