"""Triage on synthetic cases: the rule's cost beside the thresholds', and the speed of commands."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from toc_opt import triage

from suites.measure import COMMAND, in_process, table

BUDGETS = (0.05, 0.1, 0.3)
KINDS: dict[str, dict[str, Any]] = {
    "calibrated": {},
    "overconfident": {"sharpness": 3.0},
    "underconfident": {"sharpness": 0.4},
    "biased": {"bias": 1.0},
    "scores in tenths": {"digits": 1},
    "2 labels": {"labels": 2},
    "20 labels": {"labels": 20, "sharpness": 2.0},
    "100 labels": {"labels": 100, "sharpness": 2.0},
    "near-perfect reviewer": {"skill": 6.0},
    "poor reviewer": {"skill": 0.5},
    "reviewer misled as the model is": {"shared": 0.7},
    "100 past cases": {"past": 100},
    "100 past cases, near-perfect reviewer": {"past": 100, "skill": 6.0},
    "advice on the least confident 10%": {"reviewed": 0.1, "shared": 0.5},
    "lognormal stakes": {"spread": 1.0},
}
COPY = "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"
CALIBRATE = """
import sys, numpy, pandas
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
cases = pandas.read_csv(sys.argv[1])
logs = numpy.log(cases.filter(like="p_") + 1e-4)
cross_val_predict(LogisticRegression(max_iter=1000), logs, cases["truth"], method="predict_proba")
"""


def synthetic_cases(
    count: int,
    seed: int,
    *,
    labels: int = 5,
    sharpness: float = 1.0,
    bias: float = 0.0,
    digits: int | None = None,
    skill: float = 2.5,
    shared: float = 0.0,
) -> pd.DataFrame:
    """Return cases in which model and reviewer each see the truth through normal noise.

    Cases differ in difficulty, for both. `shared` is the correlation of their noise.
    """
    fixed = np.random.default_rng(labels)
    random = np.random.default_rng(seed)
    prior = softmax(0.5 * fixed.normal(size=labels))
    habits = fixed.normal(size=(labels, labels))
    truth = random.choice(labels, count, p=prior)
    clarity = random.uniform(0.4, 1.6, (count, 1))
    strength = 1.3 + 0.5 * np.log(labels)
    noise = random.normal(size=(2, count, labels))
    signal = np.eye(labels)[truth] * clarity
    odds = strength * clarity * (strength * signal + noise[0]) + np.log(prior)
    scores = softmax(sharpness * odds + bias * fixed.normal(size=labels), axis=1)
    seen = (skill + 0.5 * np.log(labels)) * signal + 0.4 * habits[truth]
    seen += shared * noise[0] + np.sqrt(1 - shared**2) * noise[1]
    names = np.array([f"c{label}" for label in range(labels)])
    frame = pd.DataFrame(scores if digits is None else scores.round(digits), columns="p_" + names)
    return frame.assign(advice=names[seen.argmax(axis=1)], truth=names[truth])


def _errors_of_threshold(cases: pd.DataFrame, chances: np.ndarray, budget: float) -> np.ndarray:
    """Return which cases a threshold gets wrong, asking where doubt times amount is largest."""
    labels = cases.filter(like="p_").columns.str[2:]
    doubt = (1 - chances.max(axis=1)) * cases["amount"]
    asked = doubt.rank(method="first", ascending=False) <= budget * len(cases)
    return np.asarray(
        cases["advice"].where(asked, labels[chances.argmax(axis=1)]) != cases["truth"]
    )


def _calibrated(old: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    """Return the chances of new cases by a logistic regression on the log scores."""
    old_logs, new_logs = (np.log(cases.filter(like="p_") + 1e-4) for cases in (old, new))
    model = LogisticRegression(max_iter=1000).fit(old_logs, "p_" + old["truth"])
    chances = pd.DataFrame(model.predict_proba(new_logs), columns=model.classes_)
    return chances.reindex(columns=new_logs.columns, fill_value=0).to_numpy()


def cost_ratios(
    count: int, seed: int, past: int = 3000, reviewed: float = 1.0, spread: float = 0.0, **kind: Any
) -> list[str]:
    """Return the rule's cost on new cases over the raw and the calibrated threshold's, by budget.

    The cases' amounts are lognormal with some `spread`, and every method knows them.
    """
    random = np.random.default_rng(seed)
    old = synthetic_cases(past, 2 * seed, **kind).assign(amount=random.lognormal(0, spread, past))
    new = synthetic_cases(count, 2 * seed + 1, **kind)
    new["amount"] = random.lognormal(0, spread, count)
    sure = old.filter(like="p_").max(axis=1)
    old["advice"] = old["advice"].where(sure <= sure.quantile(reviewed))
    scores = new.filter(like="p_").to_numpy()
    rivals = (scores / scores.sum(axis=1, keepdims=True), _calibrated(old, new))
    ratios = []
    for budget in BUDGETS:
        rule = triage.fit(old, budget, stake="amount" if spread else None, held_out=False)
        ours = new["amount"] @ (rule.decide(new)["action"] != new["truth"])
        theirs = [new["amount"] @ _errors_of_threshold(new, rival, budget) for rival in rivals]
        ratios.append(", ".join(f"{ours / cost:.2f}" for cost in theirs))
    return ratios


def _fitting_times(count: int, sizes: tuple[int, ...]) -> Iterator[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        past = Path(folder) / "past.csv"
        for labels in sizes:
            random = np.random.default_rng(0)
            cases = synthetic_cases(count, 0, labels=labels, sharpness=2.0, digits=5)
            cases["amount"] = random.lognormal(0, 1, count)
            cases["n"] = random.choice([1, 5], count)
            cases.to_csv(past, index=False)
            command = [*COMMAND, "triage", past, "--budget", "0.1"]
            plain = in_process(command)[0]
            fuller = in_process([*command, "--stake", "amount", "--weight", "n"])[0]
            theirs = in_process([sys.executable, "-c", CALIBRATE, past])[0]
            yield [labels, f"{count:,}", plain, fuller, theirs, plain / theirs]


def _speeds(count: int, sizes: tuple[int, ...]) -> Iterator[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        rule, new, out = (Path(folder) / name for name in ("rule.json", "new.csv", "out.csv"))
        for labels in sizes:
            triage.fit(synthetic_cases(5000, 0, labels=labels), 0.1, held_out=False).save(rule)
            cases = synthetic_cases(count, 1, labels=labels, digits=4).drop(columns="truth")
            cases.to_csv(new, index_label="id")
            ours, memory, _ = in_process([*COMMAND, "decide", rule, new, "--out", out])
            theirs = in_process([sys.executable, "-c", COPY, new, out])[0]
            yield [labels, f"{count:,}", ours, theirs, ours / theirs, memory]


def run(quick: bool, plots: Path) -> None:
    kinds = dict(list(KINDS.items())[: 1 if quick else None])
    table(
        "Cost of the rule over the raw and the calibrated threshold's, on new cases",
        ["cases", *(f"budget {budget}" for budget in BUDGETS)],
        (
            [name, *cost_ratios(1000 if quick else 20_000, 0, **kind)]
            for name, kind in kinds.items()
        ),
    )
    table(
        "toc-opt triage, beside scikit-learn calibrating the scores in five folds",
        ["labels", "cases", "seconds", "with stakes and weights", "scikit-learn", "ratio"],
        _fitting_times(200, (2,)) if quick else _fitting_times(100_000, (2, 3, 10)),
    )
    table(
        "toc-opt decide, beside pandas reading and writing the same CSV file",
        ["labels", "cases", "seconds", "pandas", "ratio", "peak GB"],
        _speeds(1000, (3,)) if quick else _speeds(1_000_000, (2, 3, 10)),
    )
