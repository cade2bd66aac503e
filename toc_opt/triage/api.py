"""Fitting a rule, reporting on it, and the example."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.support.files import PathLike
from toc_opt.support.parallel import one_blas_thread
from toc_opt.support.validation import checked_number
from toc_opt.triage.batch import prices_of, read_terms
from toc_opt.triage.cases import Cases, Job, read_past
from toc_opt.triage.rule import Rule
from toc_opt.triage.terms import Terms
from toc_opt.triage.unreviewed import unreviewed_regions

EXAMPLES = ("cases", "costs", "new")
LEAST_CASES, LEAST_REVIEWED = 30, 10


def fit(
    cases: Any,
    budget: float | None = None,
    *,
    costs: Any = None,
    columns: Mapping[str, str] | None = None,
    features: Sequence[str] = (),
    ask_cost: float = 0.0,
    obey: bool = False,
    humans: Mapping[str, Mapping[str, float]] | None = None,
    groups: Mapping[str, float] | None = None,
    limits: Mapping[str, Any] | None = None,
    estimator: Any = None,
    backend: str = "auto",
    seed: int = 0,
    held_out: bool = True,
) -> Rule:
    """Return the rule for whom to ask and how to act, fitted to past cases.

    Parameters
    ----------
    cases : data frame or path
        With ``p_LABEL`` for each label, `truth`, and `advice` or each human's ``advice_NAME``.
    budget : float, optional
        The largest share of cases with an ask.
    costs : data frame or path, optional
        With the columns truth, action and cost. By default each error costs one.
    columns : mapping from a column's name to your heading for it
    features : list of headings
        Further columns that may tell of the truth, or of how humans err.
    ask_cost : float
    obey : bool
        Whether advice must be followed.
    humans : mapping from name to ``{"budget": x, "ask_cost": y}``
    groups : mapping from a value of the column `group` to the budget for its cases
    limits : mapping from name to ``{"table": table, "at_most": x, "at_least": y}``
        On the mean over cases. The table has [truth], [human], [advice], action and cost.
    estimator : scikit-learn classifier, optional
        Copies are fitted to a data frame of the scores and features, to predict the truth.
    backend : str
        Solves the problem of the past cases, for its prices.
    seed : int
        For the folds.
    held_out : bool
        Whether to measure the rule, which takes five more fits.
    """
    from toc_opt.triage.fitting import fit_models
    from toc_opt.triage.held_out import HeldOut

    if estimator is not None and not hasattr(estimator, "predict_proba"):
        raise InputError(f"the estimator {type(estimator).__name__} has no predict_proba")
    seed = int(checked_number("seed", seed, 0, 2**31))
    job, past = read_past(
        cases, costs=costs, columns=columns, features=features, grouped=bool(groups)
    )
    terms = read_terms(
        job,
        limits or {},
        groups or {},
        budget=budget,
        ask_cost=ask_cost,
        obey=obey,
        humans=humans or {},
    )
    _check_enough(job, terms, past)
    known = past if (past.truth >= 0).all() else past[past.truth >= 0]
    with one_blas_thread(rescan=True):
        models = fit_models(job, known, estimator, seed)
        # Advice on a case whose truth is unknown says nothing of how the human errs.
        usable = replace(past, advice=np.where(past.truth[:, None] < 0, -1, past.advice))
        rule = Rule(
            models=models,
            terms=terms,
            prices=prices_of(models, terms, past, backend),
            unreviewed=unreviewed_regions(models, usable.at_most(50_000)),
        )
        if not held_out:
            return rule
        measured = HeldOut(rule, past, estimator=estimator, backend=backend, seed=seed)
    return replace(rule, held_out=measured)


def _check_enough(job: Job, terms: Terms, past: Cases) -> None:
    known = past.truth >= 0
    if known.sum() < LEAST_CASES:
        raise InputError(
            f"too few cases: {known.sum()} have a truth, and at least {LEAST_CASES} must"
        )
    if len(seen := np.unique(past.truth[known])) == 1:
        raise InputError(f"the truth is {job.labels[seen[0]]!r} in every case; some must differ")
    for human, count in zip(job.humans, (past.advice[known] >= 0).sum(axis=0), strict=True):
        if count < LEAST_REVIEWED:
            raise InputError(
                f"too few reviewed cases: {count} have both a truth and "
                f"{job.headings['advice_' + human]}, and at least {LEAST_REVIEWED} must"
            )
    for name, members in terms.members(past).items():
        if not members.any():
            raise unknown("group", name, past.texts["group"].used())


def report(rule: Rule, path: PathLike) -> None:
    """Write a freshly fitted rule's held-out costs as one HTML page.

    Parameters
    ----------
    rule : Rule
        From `fit`; one that was loaded has no held-out costs.
    path : str or Path
    """
    from toc_opt.triage.page import write_page

    if rule.held_out is None:
        raise InputError("a report needs the past cases: pass a rule that fit has just measured")
    with one_blas_thread():
        write_page(rule.held_out, rule.prices, path)


def example_text(name: str) -> str:
    """Return a file of the example."""
    return (resources.files("toc_opt.triage") / "example" / name).read_text(encoding="utf-8")


def example(name: str = "cases") -> Any:
    """Return the example's "cases", "costs" or "new" cases as a data frame.

    The cases are from Davidson, Warmsley, Macy and Weber (2017); see ``example/SOURCE.md``.

    Parameters
    ----------
    name : {"cases", "costs", "new"}
    """
    import io

    import pandas as pd

    if name not in EXAMPLES:
        raise unknown("example", name, EXAMPLES)
    return pd.read_csv(io.StringIO(example_text(f"{name}.csv")))
