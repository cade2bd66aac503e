"""The held-out figures, and the cases that were never reviewed."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from triage_cases import LABELS, SCORES, binary, errors, quick, synthetic, team

from toc_opt import triage
from toc_opt.triage import text


def test_a_reviewer_who_swaps_two_labels_is_overridden():
    cases = synthetic(600)
    cases["advice"] = cases["truth"].replace({"cat": "dog", "dog": "cat"})
    fitted = triage.fit(cases, 1)
    held = fitted.held_out
    assert held.verdict == "better" and held.costs["this rule"].cost < 0.02
    assert {(row["advice"], row["action"]) for row in held.overrides()[:2]} == {
        ("cat", "dog"),
        ("dog", "cat"),
    }


def test_held_out_rivals_cost_what_they_do_by_direct_count():
    cases = synthetic(500)
    costs = np.array([[0, 1, 1], [1, 0, 1], [6, 6, 0]])
    table = {"truth": LABELS.repeat(3), "action": np.tile(LABELS, 3), "cost": costs.ravel()}
    held = triage.fit(cases, 0.12, costs=table).held_out
    scores = cases[SCORES].to_numpy()
    truth, advice = (pd.Index(LABELS).get_indexer(cases[name]) for name in ("truth", "advice"))

    def paid_asking(asked):
        action = (scores @ costs).argmin(axis=1)
        action[asked] = advice[asked]
        return costs[truth, action]

    def at_its_best(doubt):
        return min((paid_asking(np.argsort(-doubt)[:asks]) for asks in range(0, 61, 6)), key=sum)

    for name, paid in {
        "model alone": paid_asking([]),
        "reviewer alone": paid_asking(slice(None)),
        "threshold on confidence": at_its_best(-scores.max(axis=1)),
        "threshold on expected cost": at_its_best((scores @ costs).min(axis=1)),
    }.items():
        estimate = held.costs[name]
        assert estimate.cost == pytest.approx(paid.mean())
        normal = 1.96 * paid.std() / 500**0.5
        assert estimate.high - estimate.low == pytest.approx(2 * normal, rel=0.15)
        assert estimate.cost - estimate.low < estimate.high - estimate.cost  # the costs are skewed
    assert held.curve([0.12])["this rule"][0.12] == held.costs["this rule"]


def test_noise_is_not_mistaken_for_a_gain():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(150, 60))).add_prefix("x")
    cases = synthetic(150).assign(truth=random.choice(LABELS, 150)).join(noise)
    held = triage.fit(cases, 0.1, features=list(noise)).held_out
    assert held.verdict == "cannot be told"
    assert held.costs["this rule"].high > 2 / 3


def test_asks_beyond_what_was_reviewed_are_marked_and_widen_the_intervals():
    cases = synthetic(2000)
    top = cases[SCORES].max(axis=1)
    fitted = triage.fit(cases.assign(advice=cases["advice"].where(top < 0.5)), 0.4)
    assert [str(region) for region in fitted.unreviewed] == ["top score is above 0.5"]
    decisions = fitted.decide(cases[SCORES])
    assert decisions["unfamiliar"].notna().equals(decisions["ask"].notna() & (top >= 0.5))
    assert decisions["unfamiliar"].count() > 300
    reviewer = fitted.held_out.costs["reviewer alone"]
    assert reviewer.low < (cases["advice"] != cases["truth"]).mean() < reviewer.high
    assert reviewer.high - reviewer.low > (top >= 0.5).mean()
    at_random = cases.assign(advice=cases["advice"].where(cases.index % 10 == 0))
    assert quick(at_random).unreviewed == ()


def test_a_region_speaks_of_a_number_as_one_whatever_its_heading(tmp_path):
    cases = synthetic(400).assign(**{"age is known": np.arange(400), "side": ["a", "b"] * 200})
    reviewed = (cases["age is known"] < 200) & (cases["side"] == "a")
    cases["advice"] = cases["advice"].where(reviewed)
    quick(cases, features=["age is known", "side"]).save(tmp_path / "rule.json")
    first, second = map(str, triage.load(tmp_path / "rule.json").unreviewed)
    assert "age is known is above 19" in first + second
    assert "side is not 'a'" in first + second or "side is 'b'" in first + second


def test_a_limit_is_shown_as_a_cost_and_a_budget_as_a_share():
    cats = {"table": {"action": ["cat"], "cost": [1]}, "at_most": 2}
    fitted = triage.fit(team(100), humans={"senior": {"budget": 0.1}}, limits={"cats": cats})
    rows = text.usage_rows(fitted.held_out, fitted.prices).rows
    allowed = {name: limit for name, _, limit, _ in rows}
    assert allowed == {"human_budget[senior]": "10%", "at_most[cats]": "2.00"}


@pytest.mark.parametrize("ask_cost", [0.2, 0.3, 0.6])
def test_no_threshold_costs_more_than_never_asking(ask_cost):
    held = triage.fit(binary(1000), ask_cost=ask_cost).held_out
    rows = held.to_frame()
    raw = rows.loc["threshold on confidence"]
    assert raw["cost"] <= rows.loc["model alone", "cost"]
    # An ask is worth its cost where the doubt is above that and the reviewer's own errors.
    worth_asking = np.minimum(binary(1000)["score"], 1 - binary(1000)["score"]) > ask_cost + 0.1
    assert raw["ask_share"] == pytest.approx(worth_asking.mean(), abs=0.15)


def test_the_calibrated_threshold_undoes_a_bias_but_knows_no_feature():
    cases = binary(2000)
    unbiased = triage.fit(cases, 0.1).held_out.costs["threshold on confidence"].cost
    odds = 8 * cases["score"] / (1 - cases["score"])
    biased = cases.assign(score=odds / (1 + odds), hint=cases["truth"].map({0: "a", 1: "b"}))
    held = triage.fit(biased, 0.1, features=["hint"]).held_out
    assert held.costs["threshold on confidence"].cost > unbiased + 0.04
    assert held.costs["calibrated threshold"].cost == pytest.approx(unbiased, abs=0.01)
    assert (held.best_threshold, held.verdict) == ("calibrated threshold", "better")
    assert "It beats every threshold" in text.answer(held)[1]
    plain = triage.fit(biased, 0.1).held_out
    assert "no better than the calibrated threshold" in text.answer(plain)[1]


def test_the_order_of_the_rows_changes_nothing_where_scores_tie():
    cases = binary(3000, levels=[0.02, 0.3], skill=0.97)
    held = triage.fit(cases, 0.1).held_out
    for ascending in (True, False):
        in_order = cases.sort_values("truth", ascending=ascending)
        assert triage.fit(in_order, 0.1).held_out.to_dict() == held.to_dict()
    exact = 0.16 - 0.1 * (0.3 - 0.03)
    assert held.costs[held.best_threshold].cost == pytest.approx(exact, abs=0.015)


def test_the_order_of_the_columns_changes_nothing():
    cases = team(200).round(1)
    usual = triage.fit(cases, 0.1).held_out.costs["this rule"]
    backwards = triage.fit(cases.iloc[:, ::-1], 0.1).held_out.costs["this rule"]
    assert astuple(backwards) == pytest.approx(astuple(usual), rel=1e-3)


def test_copies_of_a_case_are_no_more_evidence_than_the_case():
    cases = binary(150).assign(id=range(150))
    once = triage.fit(cases, 0.3).held_out.costs["model alone"]
    copied = triage.fit(cases.loc[cases.index.repeat(1 + 6 * cases["truth"])], 0.3).held_out
    assert astuple(copied.costs["model alone"]) == pytest.approx(astuple(once))
    assert "have 150 ids" in text.caveats(copied)[0]
    reopened = cases[(cases["score"] > 0.5) != cases["truth"]].assign(truth=np.nan, advice=np.nan)
    with_blanks = triage.fit(pd.concat([cases, reopened]), 0.3).held_out
    assert with_blanks.costs["model alone"].cost == pytest.approx(once.cost)


def test_the_cost_is_the_whole_queues_where_only_reviewed_cases_have_a_truth():
    cases = binary(3000)
    doubtful = (cases["score"] - 0.5).abs() < 0.15
    audited = cases.index % 5 == 0
    new = binary(20_000, 1)

    def fitted(known):
        return triage.fit(cases.assign(**cases[["truth", "advice"]].where(known)), 0.1)

    blind = fitted(doubtful)
    said = blind.held_out.costs["this rule"]
    assert said.cost == pytest.approx(errors(blind, new), abs=0.04)
    assert said.high - said.low > (~doubtful).mean()
    assert blind.held_out.saving.high - blind.held_out.saving.low < 0.1  # they mostly act alike
    assert (
        "Next to none has a truth where top score is above 0.65" in text.caveats(blind.held_out)[1]
    )
    seeing = fitted(doubtful | audited)
    said = seeing.held_out.costs["this rule"]
    assert said.low < errors(seeing, new) < said.high < said.low + 0.06


def test_cases_with_a_truth_correct_a_model_that_cannot_fit_them():
    """One narrow band of confident scores is always wrong, which no smooth calibration can say."""
    cases = binary(6000)
    wrong = cases["score"].between(0.9, 0.95)
    cases["truth"] = cases["truth"].mask(wrong, 0)
    exact = ((cases["score"] > 0.5) != cases["truth"]).mean()
    known = (cases["score"] < 0.7) | (cases.index % 4 == 0)
    said = triage.fit(cases.assign(truth=cases["truth"].where(known)), 0).held_out
    assert said.costs["model alone"].cost == pytest.approx(exact, abs=0.015)


def test_sparse_advice_widens_the_reviewers_interval_to_what_it_shows():
    cases = binary(2000)
    reviewed = cases.index % 20 == 0
    held = triage.fit(cases.assign(advice=cases["advice"].where(reviewed)), 0.1).held_out
    said = held.costs["reviewer alone"]
    share_wrong = (cases["advice"] != cases["truth"])[reviewed].mean()
    assert said.cost == pytest.approx(share_wrong, abs=0.01)
    normal = 1.96 * np.sqrt(share_wrong * (1 - share_wrong) / 100)
    assert said.high - said.low == pytest.approx(2 * normal, rel=0.2)
