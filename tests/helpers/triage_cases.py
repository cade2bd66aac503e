"""Synthetic cases whose true probabilities are known."""

import numpy as np
import pandas as pd

from toc_opt import triage

LABELS = np.array(["cat", "dog", "fox"])
SCORES = [f"p_{name}" for name in LABELS]
CONFUSION = np.array([[0.9, 0.05, 0.05], [0.45, 0.5, 0.05], [0.05, 0.05, 0.9]])


def drawn(chances, random):
    return (chances.cumsum(axis=1)[:, :-1] < random.random((len(chances), 1))).sum(axis=1)


def synthetic(count, seed=0, power=1.0, spread=0.5):
    """The truth follows the scores to the power 1 / `power`, and the advice follows CONFUSION."""
    random = np.random.default_rng(seed)
    belief = random.dirichlet([spread] * 3, count)
    truth = drawn(belief, random)
    scores = belief**power / (belief**power).sum(axis=1, keepdims=True)
    frame = pd.DataFrame(scores, columns=SCORES)
    return frame.assign(advice=LABELS[drawn(CONFUSION[truth], random)], truth=LABELS[truth])


def binary(count, seed=0, levels=None, skill=0.9):
    """The score is the true chance of a 1, and the reviewer is right with the chance `skill`."""
    random = np.random.default_rng(seed)
    score = random.choice(levels, count) if levels else random.beta(0.5, 0.5, count)
    truth = (random.random(count) < score).astype(int)
    advice = np.where(random.random(count) < skill, truth, 1 - truth)
    return pd.DataFrame({"score": score, "truth": truth, "advice": advice})


def quick(cases, budget=0.2, **options):
    return triage.fit(cases, budget, held_out=False, **options)


def team(count, seed=0):
    """Add a second reviewer, who is right 97% of the time, and a group."""
    frame, random = (
        synthetic(count, seed).rename(columns={"advice": "advice_junior"}),
        np.random.default_rng(seed + 99),
    )
    senior = frame["truth"].where(random.random(count) < 0.955, random.choice(LABELS, count))
    return frame.assign(advice_senior=senior, group=random.choice(["north", "south"], count))


def errors(rule, cases):
    return (rule.decide(cases)["action"] != cases["truth"]).mean()
