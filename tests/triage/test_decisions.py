"""Today's capacity, the gains, and rows that come back."""

import pandas as pd
import pytest
from triage_cases import binary, quick, team

from toc_opt import InputError

NEW = binary(300, 1).drop(columns="truth")


@pytest.fixture(scope="module")
def rule():
    return quick(binary(5000), 0.2)


@pytest.mark.parametrize("asks", [0, 7, 100])
def test_todays_capacity_goes_to_the_largest_gains(rule, asks):
    decisions = rule.decide(NEW, asks=asks)
    assert set(decisions["ask"].dropna().index) == set(decisions["gain"].nlargest(asks).index)
    assert rule.problem(NEW, asks=asks).rules.budget == pytest.approx(asks / 300)


def test_the_gain_is_the_doubt_less_the_reviewers_errors(rule):
    gain = rule.decide({"score": [0.01, 0.3, 0.45, 0.75]})["gain"]
    assert gain.tolist() == pytest.approx([0, 0.2, 0.35, 0.15], abs=0.03)
    assert rule.decide(NEW, asks=10**9)["ask"].count() == (rule.decide(NEW)["gain"] > 0).sum()


def test_rows_that_come_back_keep_their_asks_and_make_no_more(rule):
    whole = rule.decide(NEW)[["ask", "action"]]
    asked = whole["ask"].notna()
    returned = NEW.assign(ask=whole["ask"])
    for rows in (asked, ~asked, NEW.index % 3 == 0):
        assert rule.decide(returned[rows])[["ask", "action"]].equals(whole[rows])
    assert rule.decide(returned[asked].assign(ask=True))["action"].equals(whole["action"][asked])


def test_a_capacity_counts_the_asks_already_made(rule):
    made = NEW.assign(ask=["human"] * 5 + [None] * 295)
    assert rule.decide(made, asks=2)["ask"].count() == 5
    more = rule.decide(made, asks=8)
    best_others = more["gain"][5:].nlargest(3).index
    assert set(more["ask"].dropna().index) == {*range(5), *best_others}


def test_each_reviewers_budget_holds_beside_a_capacity():
    rule = quick(team(300), humans={"senior": {"budget": 0.05}})
    new = team(100, 1)
    asked = rule.decide(new, asks=30)["ask"]
    assert asked.count() == 30 and 0 < (asked == "senior").sum() <= 5
    with pytest.raises(InputError, match="row 1: ask 'yes' is no reviewer; expected 'junior'"):
        rule.decide(new.assign(ask="yes"))


def test_a_small_capacity_goes_to_the_better_reviewer_while_they_have_room():
    past = binary(1000, skill=0.7)
    rule = quick(past.assign(advice_bob=past["truth"]), humans={"bob": {"budget": 0.02}})
    assert rule.decide(NEW[["score"]], asks=6)["ask"].dropna().tolist() == ["bob"] * 6


def test_the_command_says_what_advice_went_unused_and_how_to_keep_it(rule, run, tmp_path):
    files = [tmp_path / "rule.json", tmp_path / "new.csv", "--out", tmp_path / "out.csv"]
    rule.save(files[0])
    NEW.to_csv(files[1], index=False)
    said = run("decide", *files, "--asks", 7)
    assert "not asked for: 293" in said and "column ask" in said
    assert pd.read_csv(files[-1])["ask"].count() == 7
    NEW.assign(ask="human").to_csv(files[1], index=False)
    said = run("decide", *files)
    assert "Asks kept from the column ask: 300" in said and "unused" not in said
