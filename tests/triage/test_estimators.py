"""Users' own estimators, and the types in which labels and features reach them and come back."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from triage_cases import binary, errors, quick

from toc_opt import InputError, triage


@pytest.mark.parametrize(
    ("names", "dtype"),
    [((0, 1), "Int64"), ((False, True), "boolean"), ((0.0, 1.0), "Float64"), (("0", "1"), None)],
)
def test_labels_reach_an_estimator_and_come_back_in_the_frames_type(names, dtype, tmp_path):
    cases = binary(200)
    cases[["truth", "advice"]] = cases[["truth", "advice"]].map(names.__getitem__)
    rule = quick(cases, estimator=GaussianNB())
    assert list(map(repr, rule.estimator.classes_.tolist())) == list(map(repr, names))
    rule.save(tmp_path / "rule.json")
    loaded = triage.load(tmp_path / "rule.json", estimator=rule.estimator)
    action = loaded.decide(cases[["score"]])["action"]
    assert action.isna().sum() == 40 and set(action.dropna()) == set(names)
    assert dtype is None or action.dtype == dtype
    assert repr(loaded.stream().act({"score": 0.99})) == repr(names[1])


def test_actions_that_are_no_numbers_stay_text_beside_labels_that_are():
    costs = {"truth": [0, 0, 1, 1], "action": ["pass", "block"] * 2, "cost": [0, 1, 1, 0]}
    decisions = quick(binary(100), costs=costs).decide({"score": [0.01, 0.99]})
    assert decisions["action"].tolist() == ["pass", "block"]


@pytest.mark.parametrize(
    "estimator",
    [
        StackingClassifier([("bayes", GaussianNB())], cv=2),
        GridSearchCV(LogisticRegression(), {"C": [1]}, scoring="f1", cv=2, error_score="raise"),
        CalibratedClassifierCV(LinearSVC(), cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_meta_estimators_are_taken(estimator):
    new = binary(2000, 1)
    own = errors(quick(binary(300), estimator=estimator), new)
    assert own == pytest.approx(errors(quick(binary(300)), new), abs=0.02)


def test_an_estimator_without_chances_is_refused():
    with pytest.raises(InputError, match="LinearSVC has no predict_proba"):
        quick(binary(100), estimator=LinearSVC())


@pytest.mark.parametrize("estimator", [None, CalibratedClassifierCV(GaussianNB(), cv=3)])
def test_a_label_with_one_case_is_not_too_rare_for_the_folds(estimator):
    truth = np.arange(60) == 7
    cases = pd.DataFrame({"score": np.linspace(0.01, 0.05, 60), "truth": truth, "advice": truth})
    held = triage.fit(cases, 0, estimator=estimator).held_out
    assert held.costs["this rule"].cost == pytest.approx(1 / 60)


@pytest.mark.parametrize("shops", [["north", "south", "east"], [10, 30, 20]])
def test_a_categorical_feature_reaches_an_estimator_as_one(shops):
    cases = binary(300, levels=[0.5])
    cases["shop"] = pd.Categorical(shops * 100)
    cases["truth"] = (cases["shop"] == shops[2]).astype(int)
    rule = quick(cases, features=["shop"], estimator=HistGradientBoostingClassifier(max_iter=5))
    assert rule.estimator.is_categorical_.tolist() == [False, True]
    assert errors(rule, cases) == 0 == errors(rule, cases[2::3].astype({"shop": object}))


def test_a_flag_reaches_an_estimator_as_a_number_and_weights_do_too():
    cases = binary(300).assign(flag=[True, False] * 150)
    cases["n"] = np.where(cases["truth"], 1, 9)
    rule = quick(cases, features=["flag"], weight="n", estimator=GaussianNB())
    assert rule.estimator.theta_[:, 1] == pytest.approx(cases.groupby("truth")["flag"].mean())
    assert rule.estimator.class_prior_[1] == pytest.approx(
        np.average(cases["truth"], weights=cases["n"])
    )
