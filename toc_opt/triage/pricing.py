"""The prices of a rule: the budgets' from the past cases' problem, and the limits' by trial."""

from dataclasses import replace

import numpy as np

from toc_opt.support.arrays import FloatArray
from toc_opt.triage.batch import priced_sample, prices_of
from toc_opt.triage.cases import Cases
from toc_opt.triage.evidence import Evidence
from toc_opt.triage.fitting import Fitted
from toc_opt.triage.limits import (
    at_expected_levels,
    refuse_limits_on_unknown_truth,
    with_limits_kept,
)
from toc_opt.triage.sampling import lookalikes
from toc_opt.triage.terms import Terms
from toc_opt.triage.trial import Part, Trial

_MANY_LOOKALIKES = 30
"""A model learns little of any one case among so many that it cannot tell apart."""


def rule_prices(
    fitted: Fitted, terms: Terms, past: Cases, evidence: Evidence, backend: str
) -> dict[str, float]:
    """Return what to charge for each constraint. `evidence` is that of all the `past` cases."""
    models = fitted.models
    prices = prices_of(models, terms, past, backend)
    if not terms.limits:
        return prices
    belief = models.belief(past)
    as_fitted = Trial(past, evidence, (Part(models, np.arange(len(past)), past, belief),))
    unseen = replace(as_fitted.parts[0], belief=_as_if_unseen(fitted, past, belief))
    trial = replace(as_fitted, parts=(unseen,))
    refuse_limits_on_unknown_truth(trial, terms)
    prices = with_limits_kept(trial, terms, prices)
    # The margins change what an ask is worth.
    tightened = at_expected_levels(as_fitted.first(priced_sample(models.job)), terms, prices)
    budgets = {quota.name for quota in terms.quotas(models.job, past[:0])}
    found = prices_of(models, tightened, past, backend)
    prices |= {name: price for name, price in found.items() if name in budgets}
    if terms.budgets_compete(models.job):
        prices = with_limits_kept(trial, terms, prices)
    return prices


def _as_if_unseen(fitted: Fitted, past: Cases, belief: FloatArray) -> FloatArray:
    """Return the belief in each past case as it would be in a new one.

    Features or an estimator let the models learn single cases, so those get their cross-fitted
    belief. Cases that tie must keep the final one, since the price has to split just that tie.
    """
    if fitted.models.only_calibrates:
        return belief
    seen = np.flatnonzero(past.truth >= 0)[: len(fitted.unseen_belief)]
    is_rare = lookalikes(fitted.models.job, past)[seen] < _MANY_LOOKALIKES
    unseen = belief.copy(order="F")
    unseen[seen[is_rare]] = fitted.unseen_belief[: len(seen)][is_rare]
    return unseen
