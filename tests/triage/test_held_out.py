"""The held-out figures, and the cases that were never reviewed."""

import numpy as np
import pandas as pd
import pytest
from triage_cases import LABELS, SCORES, synthetic, team

from toc_opt import triage
from toc_opt.triage import text


def quick(cases, budget=0.2, **options):
    return triage.fit(cases, budget, held_out=False, **options)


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
    held = triage.fit(cases, 0.13, costs=table).held_out
    scores = cases[SCORES].to_numpy()
    truth, advice = (pd.Index(LABELS).get_indexer(cases[name]) for name in ("truth", "advice"))
    for name, asked in {
        "model alone": [],
        "reviewer alone": slice(None),
        "threshold on confidence": np.argsort(scores.max(axis=1))[:65],
        "threshold on expected cost": np.argsort((scores @ costs).min(axis=1))[-65:],
    }.items():
        action = (scores @ costs).argmin(axis=1)
        action[asked] = advice[asked]
        paid = costs[truth, action]
        estimate = held.costs[name]
        assert estimate.cost == pytest.approx(paid.mean())
        normal = 1.96 * paid.std() / 500**0.5
        assert estimate.cost - estimate.low == pytest.approx(normal, rel=0.02)
        assert normal < estimate.high - estimate.cost < normal + 2 * 6 / 500  # one more dear error
    assert held.curve([0.13])["this rule"][0.13] == held.costs["this rule"]


def test_noise_is_not_mistaken_for_a_gain():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(150, 60))).add_prefix("x")
    cases = synthetic(150).assign(truth=random.choice(LABELS, 150)).join(noise)
    held = triage.fit(cases, 0.1, features=list(noise)).held_out
    assert held.verdict == "cannot be told"
    assert held.costs["this rule"].low < 2 / 3 < held.costs["this rule"].high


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
