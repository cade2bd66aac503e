"""Triage on synthetic cases: the rule's cost beside the thresholds', and the speed of deciding."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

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
}
COPY = "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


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


def cost_ratios(
    count: int, seed: int, past: int = 3000, reviewed: float = 1.0, **kind: Any
) -> list[float]:
    """Return the rule's errors over the threshold's on new cases, at each budget."""
    old = synthetic_cases(past, 2 * seed, **kind)
    new = synthetic_cases(count, 2 * seed + 1, **kind)
    sure = old.filter(like="p_").max(axis=1)
    old["advice"] = old["advice"].where(sure <= sure.quantile(reviewed))
    scores = new.filter(like="p_")
    ratios = []
    place = (scores.max(axis=1) / scores.sum(axis=1)).rank(method="first")
    for budget in BUDGETS:
        action = triage.fit(old, budget, held_out=False).decide(new)["action"]
        rival = new["advice"].where(place <= budget * count, scores.idxmax(axis=1).str[2:])
        ratios.append(float((action != new["truth"]).sum() / (rival != new["truth"]).sum()))
    return ratios


def _coverage(tables: int, sizes: tuple[int, ...], count: int) -> Iterator[list[Any]]:
    """Yield how often the held-out intervals cover what the fitted rule does on new cases."""
    new = synthetic_cases(count, 0, labels=3, sharpness=2.0)
    scores = new.filter(like="p_")
    asked = scores.max(axis=1).rank() <= 0.1 * len(new)
    rival = (new["advice"].where(asked, scores.idxmax(axis=1).str[2:]) != new["truth"]).mean()
    for size in sizes:
        covered = []
        for seed in range(1, tables + 1):
            rule = triage.fit(synthetic_cases(size, seed, labels=3, sharpness=2.0), 0.1)
            cost = (rule.decide(new)["action"] != new["truth"]).mean()
            held = rule.held_out
            pairs = (held.costs["this rule"], cost), (held.saving, rival - cost)
            covered.append([estimate.low <= true <= estimate.high for estimate, true in pairs])
        yield [f"{size:,}", tables, *map(float, np.mean(covered, axis=0))]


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
        "Errors of the rule over those of the threshold, on new cases",
        ["cases", *(f"budget {budget}" for budget in BUDGETS)],
        (
            [name, *cost_ratios(1000 if quick else 20_000, 0, **kind)]
            for name, kind in kinds.items()
        ),
    )
    table(
        "Coverage of the 95% intervals",
        ["past cases", "tables", "cost", "saving"],
        _coverage(1, (200,), 1000) if quick else _coverage(200, (1000,), 50_000),
    )
    table(
        "toc-opt decide, beside pandas reading and writing the same CSV file",
        ["labels", "cases", "seconds", "pandas", "ratio", "peak GB"],
        _speeds(1000, (3,)) if quick else _speeds(1_000_000, (2, 3, 10)),
    )
