"""Fitting a rule, reporting on it, and the example."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.support.files import PathLike, write_text
from toc_opt.support.parallel import one_blas_thread
from toc_opt.support.validation import checked_number
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import ADVICE
from toc_opt.triage.reading import read_past
from toc_opt.triage.rule import Rule
from toc_opt.triage.sampling import distinct_cases, shuffled
from toc_opt.triage.term_reading import read_terms, with_past_groups
from toc_opt.triage.terms import Terms
from toc_opt.triage.vocabulary import vocabularies_of

EXAMPLES = ("cases", "costs", "new")

LEAST_CASES = 30
LEAST_REVIEWED = 10
"""Fitting needs so many cases with a truth, and so many of those with each human's advice."""

_LARGEST_SEED = 2**31

_MOST_SCORES = 5_000_000
"""Past cases with more scores than this are priced and measured on a sample, to bound memory."""


def fit(
    cases: Any,
    budget: float | None = None,
    *,
    costs: Any = None,
    columns: Mapping[str, str] | None = None,
    features: Sequence[str] = (),
    stake: str | None = None,
    weight: str | None = None,
    ask_cost: float = 0.0,
    obey: bool = False,
    humans: Mapping[str, Mapping[str, float]] | None = None,
    groups: Mapping[str, float] | None = None,
    limits: Mapping[str, Any] | None = None,
    confidence: float | None = None,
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
    stake : heading, optional
        A column that multiplies each case's costs, such as an amount of money. New cases need it.
    weight : heading, optional
        A column of how many cases each past row stands for.
    ask_cost : float
    obey : bool
        Whether advice must be followed.
    humans : mapping from name to ``{"budget": x, "ask_cost": y}``
    groups : mapping from a value of the column `group` to the budget for its cases
    limits : mapping from name to ``{"table": table, "at_most": x, "at_least": y}``
        On the mean over cases. The table has [truth], [human], [advice], action and cost.
    confidence : float, optional
        The chance that each limit holds on new cases: by default 0.95, and 0.5 for no margin.
    estimator : scikit-learn classifier, optional
        Copies are fitted to a data frame of the scores and features, to predict the truth.
    backend : str
        Solves the problem of the past cases, for its prices.
    seed : int
        For the folds.
    held_out : bool
        Whether to measure the rule, which takes five more fits.
    """
    seed = int(checked_number("seed", seed, 0, _LARGEST_SEED))
    if estimator is not None and not hasattr(estimator, "fit"):
        raise InputError(f"the estimator {type(estimator).__name__} has no fit or predict_proba")
    job, past = read_past(
        cases,
        costs=costs,
        columns=columns,
        features=features,
        stake=stake,
        weight=weight,
        grouped=bool(groups),
    )
    terms = read_terms(
        job,
        budget=budget,
        ask_cost=ask_cost,
        obey=obey,
        humans=humans or {},
        groups=groups or {},
        limits=limits or {},
        confidence=confidence,
    )
    past = shuffled(job, past, seed)
    _check_enough(job, past)
    terms = with_past_groups(terms, past)
    with one_blas_thread(rescan=True):
        return _fitted_rule(job, terms, past, estimator, backend=backend, measure=held_out)


def _fitted_rule(
    job: Job, terms: Terms, past: Cases, estimator: Any, *, backend: str, measure: bool
) -> Rule:
    from toc_opt.triage.evidence import evidence_of
    from toc_opt.triage.fitting import fit_models
    from toc_opt.triage.folds import held_out_trial
    from toc_opt.triage.held_out import HeldOut
    from toc_opt.triage.pricing import rule_prices

    fitted = fit_models(job, past[past.truth >= 0], estimator=estimator)
    sample = past[: _MOST_SCORES // len(job.labels)]
    evidence = evidence_of(fitted.models, sample)
    rule = Rule(
        models=fitted.models,
        terms=terms,
        prices=rule_prices(fitted, terms, sample, evidence, backend),
        unreviewed=evidence.unreviewed(job.humans),
        vocabularies=vocabularies_of(sample, terms.groups),
    )
    if not measure:
        return rule
    trial = held_out_trial(fitted, past, evidence, estimator=estimator)
    return replace(rule, held_out=HeldOut(rule, trial, past=past, backend=backend))


def _check_enough(job: Job, past: Cases) -> None:
    """Raise unless the cases with a truth are enough to fit the truth and each human."""
    known = past[past.truth >= 0]
    count = distinct_cases(known)
    if count < LEAST_CASES:
        repeats = f"; the rows of one {job.headings['id']} count once" if count < len(known) else ""
        raise InputError(
            f"too few cases: {count} have a truth, and at least {LEAST_CASES} must{repeats}"
        )
    if np.ptp(known.truth) == 0:
        truth = job.labels[known.truth[0]]
        raise InputError(f"the truth is {truth!r} in every case; some must differ")
    if not known.stake.any():
        raise InputError(f"{job.stake} is 0 in every case, so nothing is at stake")
    for human, advice in zip(job.humans, known.advice.T, strict=True):
        count = distinct_cases(known[advice >= 0])
        if count < LEAST_REVIEWED:
            raise InputError(
                f"too few reviewed cases: {count} have both a truth and "
                f"{job.headings[ADVICE + human]}, and at least {LEAST_REVIEWED} must"
            )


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


def _example_text(name: str) -> str:
    return (resources.files("toc_opt.triage") / "example" / name).read_text(encoding="utf-8")


def example(name: str = "cases") -> Any:
    """Return the example's "cases", "costs" or "new" cases as a data frame.

    The cases are from Davidson, Warmsley, Macy and Weber (2017); see ``example/SOURCE.md``.

    Parameters
    ----------
    name : {"cases", "costs", "new"}
    """
    import pandas as pd

    if name not in EXAMPLES:
        raise unknown("example", name, EXAMPLES)
    return pd.read_csv(io.StringIO(_example_text(f"{name}.csv")))


def write_example(folder: Path) -> list[Path]:
    """Write the example's tables and their credit to new files in a folder, and return those."""
    files = [folder / f"{name}.csv" for name in EXAMPLES] + [folder / "SOURCE.md"]
    for file in files:
        if file.exists():
            raise InputError(f"{file} exists already; remove it or choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        write_text(file, _example_text(file.name))
    return files
