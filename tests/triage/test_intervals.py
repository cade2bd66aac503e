"""Bounds on a mean, against the exact ones for counts and against a sampled bootstrap."""

import numpy as np
import pytest
from scipy.stats import beta
from triage_cases import binary

from toc_opt import triage
from toc_opt.triage.cases import Cases
from toc_opt.triage.intervals import Amounts


def amounts(values, weight=None, ceiling=1.0):
    count = len(values)
    ones = np.ones(count)
    cases = Cases(
        scores=np.ones((count, 1)),
        advice=np.zeros((count, 1), int),
        truth=np.zeros(count, int),
        numbers=np.zeros((count, 0)),
        categories={},
        stake=ones,
        weight=ones if weight is None else weight,
        serial=np.arange(count),
    )
    return Amounts(
        cases=cases,
        value=values,
        least=values[:, None],
        most=values[:, None],
        floor=0 * ones,
        ceiling=ceiling * ones,
        displacement=0 * ones,
        leverage=ones,
    )


@pytest.mark.parametrize(("count", "errors"), [(200, 0), (200, 3), (500, 8), (5000, 900)])
def test_the_bound_on_a_count_is_clopper_and_pearsons(count, errors):
    found = amounts((np.arange(count) < errors).astype(float)).at_most(0.95)
    assert found == pytest.approx(beta.ppf(0.95, errors + 1, count - errors), rel=0.015)


def test_the_interval_of_weighted_stakes_is_that_of_the_bayesian_bootstrap():
    random = np.random.default_rng(0)
    stake = random.lognormal(0, 0.7, 1500)
    values = stake * (random.random(1500) < 0.2)
    weight = random.choice([1.0, 5.0], 1500)
    drawn = random.exponential(size=(4000, 1500)) * weight
    low, high = np.quantile(drawn @ values / drawn.sum(axis=1), [0.025, 0.975])
    found = amounts(values, weight, stake).estimate()
    assert found.low == pytest.approx(low, abs=0.003)
    assert high < found.high < high + 0.008  # with room for a case that is yet unseen


def test_a_fixed_budget_adds_to_the_variance_as_the_delta_method_says():
    """Cases are sure or pure guesses, and a perfect reviewer takes half of the guesses.

    The cost is the errors among the g guesses that are left, so its variance is
    ``(E[g - asks] / 4 + Var[g] / 4) / n**2``.
    """
    count = 20_000
    held = triage.fit(binary(count, levels=[0.0, 0.5], skill=1), 0.25).held_out
    exact = np.sqrt((0.25 / 4 + 0.25 / 4) / count)
    for name in ("this rule", "threshold on confidence"):
        said = held.costs[name]
        assert said.high - said.low == pytest.approx(2 * 1.96 * exact, rel=0.025)
