"""A rule on one case at a time."""

import numpy as np
import pandas as pd
import pytest
from triage_cases import SCORES, quick, synthetic, team

from toc_opt import InputError


@pytest.fixture(scope="module")
def rule():
    return quick(synthetic(4000))


def test_a_stream_keeps_its_budget_and_spends_it_well_when_cases_get_harder(rule):
    cases = pd.concat([synthetic(300, 1), synthetic(700, 2, spread=4)], ignore_index=True)
    stream = rule.stream()
    asked = [stream.ask(case) == "human" for case in cases[SCORES].to_dict("records")]
    assert (np.cumsum(asked) <= 0.2 * np.arange(1, 1001) + 1e-9).all() and stream.asks >= 175
    read, _ = rule.read(cases[500:])
    gain = rule.gains(read, rule.models.belief(read))[:, 0]
    late = np.array(asked[500:])
    best = np.sort(gain)[-late.sum() :].mean()
    assert gain[late].mean() - gain.mean() > 0.85 * (best - gain.mean())


def test_a_stream_acts_as_a_batch_does(rule):
    cases = synthetic(40, 1)
    stream = rule.stream()
    decisions = rule.decide(cases)
    for row, case in cases.iterrows():
        advice = case["advice"] if decisions["ask"].notna()[row] else None
        assert stream.act(case, advice) == decisions["action"][row]
    with pytest.raises(InputError, match="unknown advice 'cta'; did you mean 'cat'"):
        stream.act(case, "cta")


def test_a_stream_keeps_each_reviewers_and_each_groups_budget_after_every_case():
    humans = {"senior": {"budget": 0.1}}
    stream = quick(team(400), 0.5, humans=humans, groups={"north": 0.2}).stream()
    cases = team(100, 1)
    asked = pd.Series([stream.ask(case) for case in cases.to_dict("records")])
    north = cases["group"] == "north"
    assert ((asked == "senior").cumsum() <= np.arange(1, 101) // 10).all()
    assert (asked[north].notna().cumsum() <= np.arange(1, north.sum() + 1) // 5).all()
    assert (asked == "senior").any() and asked[north].notna().any()
    assert (stream.cases, stream.asks) == (100, asked.count())
    with pytest.raises(InputError, match="say which human"):
        stream.act(cases.iloc[0], "cat")
