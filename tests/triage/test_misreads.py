"""Columns that could be taken for what they are not."""

import numpy as np
import pandas as pd
import pytest
from triage_cases import LABELS, SCORES, binary, errors, quick, synthetic

from toc_opt import InputError, triage


def with_confidence(cases, names=(0, 1)):
    named = cases[["truth", "advice"]].map(names.__getitem__)
    named["label"] = [names[score > 0.5] for score in cases["score"]]
    return named.assign(score=np.maximum(cases["score"], 1 - cases["score"]))


@pytest.mark.parametrize("names", [(0, 1), ("no", "yes")])
def test_a_predicted_label_with_its_confidence_is_refused_until_it_is_named(names):
    cases = binary(400)
    said = with_confidence(cases, names)
    with pytest.raises(InputError, match=r"confidence in 'label'.*--column predicted=label"):
        quick(said)
    decisions = quick(said, columns={"predicted": "label"}).decide(said)
    expected = quick(cases).decide(cases)
    with pytest.raises(InputError, match="fitted on scores of '1', so it cannot take a predicted"):
        quick(cases).decide(said, columns={"predicted": "label"})
    assert decisions["gain"].tolist() == pytest.approx(expected["gain"].tolist(), abs=0.01)
    assert (decisions["action"] == expected["action"].map(names.__getitem__)).mean() > 0.99


def test_a_predicted_label_among_three_survives_the_rule_file(tmp_path):
    cases = synthetic(400)
    top = {"guess": LABELS[cases[SCORES].to_numpy().argmax(1)], "score": cases[SCORES].max(axis=1)}
    said = cases.drop(columns=SCORES).assign(**top)
    quick(said, 0, columns={"predicted": "guess"}).save(tmp_path / "rule.json")
    rule = triage.load(tmp_path / "rule.json")
    assert (rule.decide(said)["action"] == said["guess"]).mean() > 0.95
    with pytest.raises(InputError, match=r"row 1: score 0\.1 is too low to be the confidence"):
        quick(said.assign(score=0.1), columns={"predicted": "guess"})


def test_a_confidence_is_noticed_with_another_cut_off_and_a_slip_or_two():
    cases = binary(400)
    said = cases.assign(label=np.where(cases["score"] > 0.3, "POS", "NEG"))
    said["score"] = cases["score"].where(said["label"] == "POS", 1 - cases["score"])
    said.loc[0, ["label", "score"]] = ["neg", 0]
    with pytest.raises(InputError, match="confidence in 'label'"):
        quick(said)
    assert quick(cases.assign(label=said["label"])).job.scored == ("1",)
    upside_down = cases.assign(score=1 - cases["score"], side=cases.index % 2)
    assert quick(upside_down).job.scored == ("1",)


def test_a_table_of_flagged_cases_alone_is_no_confidence():
    flagged = binary(800).query("score > 0.5")
    flagged = flagged.assign(label=(flagged["score"] > 0.8).astype(int), side=flagged.index % 2)
    assert quick(flagged).job.scored == ("1",)


@pytest.mark.parametrize("largest", [0.001, 0.05, 1])
@pytest.mark.parametrize("scale", [1, 100])
def test_a_stray_score_is_refused_however_small(largest, scale):
    cases = synthetic(200)
    cases[SCORES] *= scale
    with pytest.raises(InputError, match="'p_click' looks like a label's score"):
        quick(cases.assign(p_click=np.linspace(0, largest, 200)))


@pytest.mark.parametrize("heading", ["score", "p_1"])
def test_a_p_value_is_passed_over(heading):
    cases = binary(100).rename(columns={"score": heading})
    tested = cases.assign(p_value=np.linspace(0, 1e-9, 100))
    assert quick(tested).decide(tested).equals(quick(cases).decide(cases))


def test_true_is_one():
    cases = binary(100)
    mixed = cases.astype({"truth": bool}).rename(columns={"score": "p_1"})
    mixed["p_0"] = 1 - mixed["p_1"]
    assert (
        quick(mixed).decide(mixed)["action"].tolist()
        == quick(cases).decide(cases)["action"].tolist()
    )


@pytest.mark.parametrize("digits", [2, 3, 12])
def test_a_label_that_is_too_rare_to_have_occurred_is_no_stray(digits):
    cases = synthetic(200).assign(p_owl=np.linspace(0, 0.01, 200))
    cases[SCORES] = cases[SCORES].mul(1 - cases["p_owl"], axis=0)
    assert "owl" in quick(cases.round(digits)).job.labels


@pytest.mark.parametrize("names", [("1.1", "1.10"), ("1.10", "1.1"), ("01", "1"), ("1e3", "1000")])
def test_groups_that_are_equal_as_numbers_stay_apart(names):
    cases = binary(200).assign(group=names * 100)
    rule = quick(cases, groups={names[0]: 0})
    assert set(cases["group"][rule.decide(cases)["ask"].notna()]) == {names[1]}
    assert rule.decide(cases[1::2])["ask"].count() == 20


def test_a_group_that_a_spreadsheet_has_made_a_number_is_the_same_group():
    cases = binary(200).assign(group=["01", "02"] * 100)
    rule = quick(cases, groups={"01": 0})
    assert rule.decide(cases.assign(group=[1, 2] * 100)).equals(rule.decide(cases))


def test_categories_that_are_all_respelt_are_refused_and_some_are_counted():
    cases = binary(300).assign(kind=["Urgent", "Routine"] * 150)
    rule = quick(cases, features=["kind"])
    with pytest.raises(InputError, match="knows none of the values of 'kind': they are 'U', 'R'"):
        rule.decide(cases.assign(kind=["U", "R", None] * 100))
    assert rule.decide(cases.assign(kind=cases["kind"].str.upper())).equals(rule.decide(cases))
    half = rule.decide(cases.assign(kind=["U", "Routine"] * 150))
    assert half.attrs["unknown_categories"] == {"kind": 150}
    assert len(rule.decide(cases[:1].assign(kind="New"))) == 1


def test_respelt_groups_are_refused_since_their_budgets_would_lapse():
    cases = binary(100).assign(group=["north", "south"] * 50)
    rule = quick(cases, groups={"north": 0})
    with pytest.raises(InputError, match="knows none of the values of 'group'"):
        rule.decide(cases.assign(group=["N", "S"] * 50))
    assert rule.decide(cases.assign(group="south"))["ask"].count() == 20


def test_a_batch_may_come_from_one_small_shop_or_group():
    shops = [f"shop {number % 40}" for number in range(398)] + ["tiny"] * 2
    cases = binary(400).assign(shop=shops, group=shops)
    rule = quick(cases, features=["shop"], groups={"tiny": 0})
    assert rule.decide(cases.assign(shop="shop 9", group="tiny"))["ask"].count() == 0


def test_a_stream_refuses_respelt_categories_but_not_a_new_one_among_the_known():
    rule = quick(binary(100).assign(kind=["Urgent", "Routine"] * 50), features=["kind"])
    respelt = rule.stream()
    with pytest.raises(InputError, match="knows none of the values of 'kind'"):
        for kind in "URURU":
            respelt.ask({"score": 0.5, "kind": kind})
            respelt.act({"score": 0.5, "kind": kind})
    assert respelt.cases == 4
    widened = rule.stream()
    for kind in ["New", "Urgent", *["New"] * 8]:
        widened.ask({"score": 0.5, "kind": kind})
    assert widened.cases == 10


def test_a_feature_that_was_mostly_rare_values_may_be_all_new():
    cases = binary(300).assign(seller=["big"] * 6 + [f"seller {n}" for n in range(294)])
    decisions = quick(cases, features=["seller"]).decide(cases[100:])
    assert decisions.attrs["unknown_categories"] == {}


def test_signed_labels_are_written_as_numbers(run, tmp_path):
    cases = binary(200)
    cases = cases.assign(**2 * cases[["truth", "advice"]] - 1)
    quick(cases).save(tmp_path / "rule.json")
    cases.to_csv(tmp_path / "new.csv", index=False)
    run("decide", tmp_path / "rule.json", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert set(pd.read_csv(tmp_path / "out.csv")["action"]) == {-1, 1}


def test_a_case_with_neither_truth_nor_advice_is_ordinary():
    cases = binary(300).astype({"truth": "Int64", "advice": "Int64"})
    cases.loc[40, ["truth", "advice"]] = None
    assert errors(quick(cases), cases) == pytest.approx(errors(quick(binary(300)), cases), abs=0.01)


@pytest.mark.parametrize(("score", "action"), [(1 + 2e-16, 1), (1.0000001, 1), (-1e-17, 0)])
def test_a_score_may_lie_a_rounding_error_outside_its_range(score, action):
    rule = quick(binary(100))
    assert rule.decide({"score": [score]})["action"].tolist() == [action]
    with pytest.raises(InputError, match=r"score 1\.01 is over 1"):
        rule.decide({"score": [1.01]})
