"""How often triage's intervals cover the true cost, and its limits hold, on synthetic queues.

Each fitted rule is judged by its exact expected cost, over the truth and the advice, on a fixed
quasi-random population. So the truth that it is held to has next to no noise of its own.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri, softmax
from scipy.stats import qmc

from toc_opt import triage

from suites.measure import table

SIZES = [200, 1000, 5000, 20_000]
BUDGET = 0.1
LABELS = np.arange(3)
MOST_MISSED = 0.05
MISSED = {"truth": [2, 2], "action": [0, 1], "cost": [1, 1]}
POPULATION_POWER = 16
DIMENSIONS = 7

KINDS: dict[str, dict[str, Any]] = {
    "plain": {},
    "stakes": {"stake": "amount"},
    "weights": {"weight": "stands for"},
    "stakes and weights": {"stake": "amount", "weight": "stands for"},
}
KEPT_BY_TRUTH = np.array([0.2, 1.0, 1.0])
"""Where there are weights, the table keeps only a fifth of the commonest label."""


@dataclass(frozen=True)
class Queue:
    """Cases, with the true chances of each truth, and of each word of advice given the truth."""

    cases: pd.DataFrame
    truth: np.ndarray
    advice: np.ndarray


def queue_from(uniform: np.ndarray) -> Queue:
    """Return a case for each row of uniform numbers.

    The scores are overconfident, biased and noisy. The reviewer errs more on hard cases. Amounts
    are lognormal, and a large one makes the last label likelier.
    """
    normal = ndtri(uniform)
    log_odds = 2.2 * normal[:, :3] + [1.5, 0.0, -0.5]
    scores = softmax(1.5 * log_odds + 0.7 * normal[:, 3:6] + [0.0, 0.5, 0.0], axis=1)
    truth = softmax(log_odds + np.outer(normal[:, 6], [0.0, 0.0, 0.3]), axis=1)
    is_right = expit(1.0 + 2.0 * truth)[:, :, None]
    advice = np.where(np.eye(3), is_right, (1 - is_right) / 2)
    cases = pd.DataFrame(scores).add_prefix("p_").assign(amount=np.exp(normal[:, 6]))
    return Queue(cases, truth, advice)


@cache
def population(power: int) -> Queue:
    return queue_from(qmc.Sobol(DIMENSIONS, seed=0).random_base2(power))


def past_cases(size: int, seed: int, kind: str) -> pd.DataFrame:
    """Return a table of so many rows. One with weights was sampled by the truth."""
    random = np.random.default_rng([size, seed, list(KINDS).index(kind)])
    uneven = "weight" in KINDS[kind]
    drawn = round(size / KEPT_BY_TRUTH.min()) if uneven else size
    queue = queue_from(random.random((drawn, DIMENSIONS)))
    truth = random.multinomial(1, queue.truth).argmax(axis=1)
    advice = random.multinomial(1, queue.advice[np.arange(drawn), truth]).argmax(axis=1)
    cases = queue.cases.assign(truth=truth, advice=advice)
    if not uneven:
        return cases
    cases["stands for"] = 1 / KEPT_BY_TRUTH[truth]
    return cases[random.random(drawn) < KEPT_BY_TRUTH[truth]][:size]


def outcomes(rule: triage.Rule, queue: Queue) -> np.ndarray:
    """Return the chance of each truth and action, of shape (cases, truth, action)."""
    first = rule.decide(queue.cases)
    asked = first["ask"].notna().to_numpy()
    chances = np.zeros(queue.advice.shape)
    for word in LABELS:
        action = first["action"].fillna(-1).to_numpy(dtype=int, copy=True)
        action[asked] = rule.decide(queue.cases[asked].assign(ask="human", advice=word))["action"]
        chances[np.arange(len(action)), :, action] += queue.truth * queue.advice[:, :, word]
    return chances


def judged(seed: int, *, size: int, kind: str, power: int) -> tuple[bool, bool, float]:
    """Return whether the cost's interval covers it, whether a limit holds, and its share used."""
    options = KINDS[kind]
    queue = population(power)
    past = past_cases(size, seed, kind)
    rule = triage.fit(past, BUDGET, **options)
    errors = (outcomes(rule, queue) * (1 - np.eye(3))).sum(axis=(1, 2))
    cost = np.mean(errors * queue.cases["amount"] if "stake" in options else errors)
    said = rule.held_out.costs["this rule"]
    limits = {"missed": {"table": MISSED, "at_most": MOST_MISSED}}
    limited = triage.fit(past, BUDGET, limits=limits, held_out=False, **options)
    missed = outcomes(limited, queue)[:, 2, :2].sum(axis=1).mean()
    return said.low <= cost <= said.high, missed <= MOST_MISSED, missed / MOST_MISSED


def _rows(
    sizes: list[int], kinds: list[str], *, tables: int, power: int, mapped: Callable[..., Any]
) -> Iterator[list[Any]]:
    """Yield the means for each size and kind of table, and then for each size and each kind."""
    found = {}
    for size, kind in product(sizes, kinds):
        judge = partial(judged, size=size, kind=kind, power=power)
        found[size, kind] = np.mean(list(mapped(judge, range(tables))), axis=0)
        yield [f"{size:,}", kind, tables, *found[size, kind]]
    for size in sizes:
        means = np.mean([found[size, kind] for kind in kinds], axis=0)
        yield [f"{size:,}", "all", tables * len(kinds), *means]
    for kind in kinds:
        means = np.mean([found[size, kind] for size in sizes], axis=0)
        yield ["all", kind, tables * len(sizes), *means]


def run(quick: bool, plots: Path) -> None:
    title = "How often the 95% interval covers the cost, and a limit holds"
    header = ["past cases", "table", "tables", "covered", "limit held", "share of the limit used"]
    if quick:
        table(title, header, _rows([200], ["stakes and weights"], tables=1, power=8, mapped=map))
        return
    with ProcessPoolExecutor() as workers:
        rows = _rows(SIZES, list(KINDS), tables=300, power=POPULATION_POWER, mapped=workers.map)
        table(title, header, rows)
