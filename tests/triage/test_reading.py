"""The tables of cases and costs, and the options of fit."""

import numpy as np
import pandas as pd
import pytest
from triage_cases import SCORES, quick, synthetic

from toc_opt import InputError

CASES = synthetic(200).round(4)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected():
    return quick(CASES).decide(CASES)


def with_cell(column, value, frame=CASES):
    frame = frame.astype({column: object})
    frame.loc[4, column] = value
    return frame


def test_other_headings_are_remembered_and_ids_are_carried(run, expected):
    names = {"p_cat": "Cat score", "advice": "Reviewer", "truth": "Final label"}
    frame = CASES.rename(columns=names).assign(Ticket=[f"{n:04}" for n in range(200)], note="a;b")
    frame.to_csv("cases.csv", index=False, sep=";", decimal=",")
    flags = [f"--column={name}={own}" for name, own in (names | {"id": "ticket"}).items()]
    run("triage", "cases.csv", "--budget", "20%", "--out", "rule.json", *flags)
    counts = run("decide", "rule.json", "cases.csv", "--out", "out.csv", "--json")
    assert counts == {
        "cases": 200,
        "asks": 40,
        "waiting": 0,
        "unfamiliar": 0,
        "unused_advice": 160,
        "unknown_categories": {},
    }
    out = pd.read_csv("out.csv", dtype=str)
    assert out["Ticket"].tolist() == frame["Ticket"].tolist()
    assert out[["ask", "action"]].fillna("").equals(expected[["ask", "action"]].fillna(""))


@pytest.mark.parametrize(
    ("heading", "no", "yes"),
    [
        ("p_1", 0, 1),
        ("score", 0, 1),
        ("score", -1, 1),
        ("score", False, True),
        ("p_spam", "ham", "spam"),
    ],
)
def test_one_score_is_as_good_as_two(heading, no, yes):
    score = CASES["p_cat"]
    truth = CASES["truth"] == "cat"
    advice = CASES["advice"] == "cat"
    score = score.mask(score < 0.05, 0).mask(score > 0.9, 1)
    answers = {"truth": np.where(truth, yes, no), "advice": np.where(advice, yes, no)}
    two = pd.DataFrame({f"p_{no}": 1 - score, f"p_{yes}": score, **answers})
    one = pd.DataFrame({heading: score, **answers})
    decisions = quick(one).decide(one)
    assert decisions.equals(quick(two).decide(two))
    assert set(decisions["action"]) == {no, yes}


def test_whole_numbers_that_pandas_has_made_floats_are_the_same_labels(expected):
    codes = {"cat": 0, "dog": 1, "fox": 2}
    frame = CASES.rename(columns={f"p_{name}": f"p_{code}" for name, code in codes.items()})
    frame = frame.assign(truth=CASES["truth"].map(codes), advice=CASES["advice"].map(codes))
    frame.assign(advice=frame["advice"].where(expected["ask"].notna())).to_csv("new.csv")
    action = quick(frame).decide("new.csv")["action"]
    assert action.astype(int).tolist() == expected["action"].map(codes).tolist()


@pytest.mark.parametrize("obey", [False, True])
@pytest.mark.parametrize("advice", [{}, {"cat": "keep", "dog": "keep", "fox": "release"}])
def test_actions_need_not_be_labels(advice, obey):
    costs = pd.DataFrame(
        {"keep": [0, 0, 5], "release": [3, 3, 0]}, pd.Index(["cat", "dog", "fox"], name="truth")
    ).melt(ignore_index=False, var_name="action", value_name="cost")
    cases = synthetic(400)
    cases["advice"] = cases["truth"].replace(advice)
    decisions = quick(cases, costs=costs.reset_index(), obey=obey).decide(cases)
    asked = decisions["ask"].notna()
    right = np.where(cases["truth"] == "fox", "release", "keep")
    assert asked.sum() == 80 and (decisions["action"] == right)[asked].all()
    assert (decisions["action"][cases["p_fox"] > 0.9] == "release").all()


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        (with_cell("truth", "dgo"), "row 5: unknown truth 'dgo'; did you mean 'dog'"),
        (with_cell("advice", "NA"), "row 5: unknown advice 'NA'.*leave the cell blank"),
        (with_cell("p_dog", None), "row 5: p_dog is missing"),
        (with_cell("p_dog", "high"), "row 5: p_dog 'high' is not a finite number"),
        (with_cell("p_dog", np.inf), "row 5: p_dog 'inf' is not a finite number"),
        (
            with_cell("p_dog", -0.2).assign(id=range(10, 210)),
            r"5 \(id '14'\): p_dog -0.2 is negative",
        ),
        (CASES.assign(p_cat=0, p_dog=0, p_fox=0), r"row 1: every score is 0 \(199 more"),
        (CASES.drop(columns="truth"), "no column 'truth'.*--column truth=HEADING"),
        (CASES.drop(columns=SCORES), "no column 'p_LABEL'"),
        (CASES.drop(columns="p_fox"), "unknown truth 'fox'"),
        (CASES.assign(p_click=0.3), "'p_click' looks like a label's score"),
        (CASES[:29], "too few cases: 29 have a truth"),
        (CASES[:0], "no rows"),
        (CASES.assign(advice=CASES["advice"][:9]), "too few reviewed cases: 9"),
        (CASES.assign(truth="cat"), "the truth is 'cat' in every case"),
    ],
)
def test_bad_cases_are_refused_by_row_or_cause(cases, message):
    cases.to_csv("cases.csv", index=False)
    for source in (cases, "cases.csv"):
        with pytest.raises(InputError, match=message):
            quick(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["truth"]}, "'truth' cannot be a feature"),
        ({"features": ["size"]}, "no column 'size'"),
        ({"columns": {"truht": "x"}}, "did you mean 'truth'"),
        ({"humans": {"nurse": {"budget": 0.1}}}, "unknown key 'nurse'"),
        ({"groups": {"north": 0.1}}, "no column 'group'"),
        ({"ask_cost": -1}, "ask_cost is -1"),
        ({"costs": {"truth": ["cat"] * 2, "action": ["a", "b"], "cost": [0, 1]}}, "truth 'dog'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        quick(CASES, **options)


def test_new_cases_must_fit_the_rule_and_none_is_dropped():
    rule = quick(CASES)
    blank = CASES[SCORES].copy()
    blank.loc[4] = np.nan
    blank.assign(text="words").to_csv("blank.csv", index=False)
    for cases, message in [
        (CASES.assign(p_owl=0.1), "unknown label 'owl'"),
        (CASES.drop(columns="p_dog"), "no column 'p_dog'"),
        (CASES.assign(advice_nurse="cat"), "unknown human 'nurse'"),
        (blank, "row 5: the scores are missing"),
        ("blank.csv", "row 5: p_cat is missing"),
    ]:
        with pytest.raises(InputError, match=message):
            rule.decide(cases)
    assert rule.decide(CASES[:0]).shape == (0, 3)
    assert rule.decide(CASES.iloc[:, ::-1]).equals(rule.decide(CASES))
