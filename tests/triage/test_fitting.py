"""The models of the truth and of advice."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from triage_cases import CONFUSION, LABELS, SCORES, drawn, errors, quick, synthetic

from toc_opt import InputError, triage
from toc_opt.triage.logit import Term, chances
from toc_opt.triage.logit_fitting import fit_logit
from toc_opt.triage.models import advice_terms


@pytest.mark.parametrize("power", [0.4, 1, 3])
def test_the_rule_nears_the_one_that_knows_the_true_probabilities(power):
    new = synthetic(4000, 1, power)
    true = synthetic(4000, 1)[SCORES].to_numpy()
    joint = true[:, :, None] * CONFUSION
    gain = joint.max(axis=1).sum(axis=1) - true.max(axis=1)
    best = 1 - true.max(axis=1).mean() - np.sort(gain)[-1200:].sum() / 4000
    fitted = quick(synthetic(3000, 0, power), 0.3)
    risk = 0
    for word, name in enumerate(LABELS):
        action = pd.Index(LABELS).get_indexer(fitted.decide(new.assign(advice=name))["action"])
        risk += (joint[:, :, word].sum(axis=1) - joint[np.arange(4000), action, word]).mean()
    asked = np.argsort(true.max(axis=1))[:1200]
    right = true.max(axis=1)
    right[asked] = true[asked] @ CONFUSION.diagonal()
    assert best <= risk < 1.015 * best < 0.97 * (1 - right.mean())


def test_advice_is_predicted_by_the_terms_that_were_fitted():
    frame = synthetic(300).assign(size=np.arange(300))
    fitted = quick(frame, features=["size"])
    models = fitted.models
    cases, _ = fitted.read(frame)
    belief = models.belief(cases)
    for truth in range(3):
        terms = advice_terms(
            fitted.job, belief, models.encoding.features(cases), np.full(300, truth)
        )
        expected = chances(terms, models.advice[0])
        says = models.word_chances(0, cases, belief)[:, truth].T
        assert says == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["numeric", "categorical"])
def test_a_feature_tells_of_the_truth(kind):
    def cases(seed):
        frame = synthetic(1000, seed)
        fox = (frame["truth"] == "fox") + np.random.default_rng(seed).normal(0, 0.2, 1000)
        return frame.assign(tail=fox * 1e6 if kind == "numeric" else np.where(fox > 0.5, "y", "n"))

    plain = quick(cases(0))
    informed = quick(cases(0), features=["tail"])
    assert errors(informed, cases(1)) < 0.7 * errors(plain, cases(1))


def test_the_users_estimator_is_cross_fitted_and_left_out_of_the_file(tmp_path):
    def cases(seed):
        frame = synthetic(800, seed)
        a = np.arange(800) % 2
        return frame.assign(a=a, b=np.where(frame["truth"] == "fox", 1 - a, a))

    tree = DecisionTreeClassifier(random_state=0)
    plain = quick(cases(0), features=["a", "b"])
    new = cases(1)
    on_features = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), tree)
    own = quick(cases(0), features=["a", "b"], estimator=on_features)
    assert errors(own, new) < 0.8 * errors(plain, new)
    # A full tree is never wrong on the cases that it has seen, and must not be believed for it.
    assert errors(quick(cases(0), estimator=tree), new) < errors(plain, new) + 0.02
    own.save(tmp_path / "rule.json")
    with pytest.raises(InputError, match="your own Pipeline"):
        triage.load(tmp_path / "rule.json")
    loaded = triage.load(tmp_path / "rule.json", estimator=own.estimator)
    assert loaded.decide(new).equals(own.decide(new))


def test_rows_without_advice_calibrate_the_scores():
    cases = synthetic(2000)
    new = synthetic(3000, 1)
    for frame in (cases, new):
        frame["p_fox"] *= 0.1
    cases["advice"] = cases["advice"].where(cases.index < 12)
    assert (
        errors(quick(cases, 0), new)
        < (LABELS[new[SCORES].to_numpy().argmax(1)] != new["truth"]).mean() - 0.06
    )


def test_a_hundred_labels_are_fitted_from_a_few_cases_each():
    random = np.random.default_rng(0)
    belief = random.dirichlet([0.03] * 100, 900)
    truth = drawn(belief, random)
    advice = np.where(random.random(900) < 0.7, truth, random.integers(100, size=900))
    cases = pd.DataFrame(belief**2).add_prefix("p_").assign(advice=advice, truth=truth)
    action = quick(cases[:300], 0.5).decide(cases[300:])["action"].astype(int)
    doubtful = belief[300:].max(axis=1) < np.median(belief[300:].max(axis=1))
    rival = np.where(doubtful, advice[300:], belief[300:].argmax(axis=1))
    assert (action != truth[300:]).mean() < (rival != truth[300:]).mean()


@pytest.mark.parametrize("inputs", [4, 250], ids=["whole curvature", "its diagonal"])
def test_a_weighted_regression_is_scikit_learns(inputs):
    random = np.random.default_rng(0)
    x = random.normal(size=(inputs, 600))
    chosen = drawn(softmax(x[:3].T, axis=1), random)
    evidence = random.uniform(0.5, 2, 600)
    terms = {"slopes": Term(x, np.ones((3, 600)), per_choice=True, learns_spread=False)}
    first = fit_logit(terms, chosen, np.ones(600), None)
    theirs = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=1000)
    theirs.fit(x.T, chosen, sample_weight=evidence)

    def loss(weights):
        likelihood = softmax(x.T @ weights, axis=1)[np.arange(600), chosen]
        return (weights**2).sum() / 2 - evidence @ np.log(likelihood)

    for start in (None, first):
        ours = fit_logit(terms, chosen, evidence, start).weights["slopes"]
        # A weight that is a fiftieth of a standard error off adds half that squared.
        assert loss(ours) == pytest.approx(loss(theirs.coef_.T), abs=ours.size * 0.02**2 / 2)
