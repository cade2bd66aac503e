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
from toc_opt.triage.batch import prices_of
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import ADVICE
from toc_opt.triage.reading import read_past
from toc_opt.triage.rule import Rule
from toc_opt.triage.term_reading import read_terms
from toc_opt.triage.terms import Terms
from toc_opt.triage.unreviewed import unreviewed_regions

EXAMPLES = ("cases", "costs", "new")

LEAST_CASES = 30
LEAST_REVIEWED = 10
"""Fitting needs so many cases with a truth, and so many of those with each human's advice."""

_LARGEST_SEED = 2**31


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
    seed = int(checked_number("seed", seed, 0, _LARGEST_SEED))
    job, past = read_past(
        cases, costs=costs, columns=columns, features=features, grouped=bool(groups)
    )
    terms = read_terms(
        job,
        budget=budget,
        ask_cost=ask_cost,
        obey=obey,
        humans=humans or {},
        groups=groups or {},
        limits=limits or {},
    )
    has_truth = past.truth >= 0
    known = past if has_truth.all() else past[has_truth]
    _check_enough(job, known)
    _check_groups(terms, past)
    with one_blas_thread(rescan=True):
        models = fit_models(job, known, estimator=estimator, seed=seed)
        rule = Rule(
            models=models,
            terms=terms,
            prices=prices_of(models, terms, past, backend),
            unreviewed=unreviewed_regions(models, past),
        )
        if not held_out:
            return rule
        measured = HeldOut(rule, past, estimator=estimator, backend=backend, seed=seed)
    return replace(rule, held_out=measured)


def _check_enough(job: Job, known: Cases) -> None:
    """Raise unless the cases with a truth are enough to fit the truth and each human."""
    if len(known) < LEAST_CASES:
        raise InputError(
            f"too few cases: {len(known)} have a truth, and at least {LEAST_CASES} must"
        )
    truths = np.unique(known.truth)
    if len(truths) == 1:
        raise InputError(f"the truth is {job.labels[truths[0]]!r} in every case; some must differ")
    reviews = (known.advice >= 0).sum(axis=0)
    for human, count in zip(job.humans, reviews, strict=True):
        if count < LEAST_REVIEWED:
            raise InputError(
                f"too few reviewed cases: {count} have both a truth and "
                f"{job.headings[ADVICE + human]}, and at least {LEAST_REVIEWED} must"
            )


def _check_groups(terms: Terms, past: Cases) -> None:
    """Raise for a group that has a budget but no past case, since its name may be misspelt."""
    if past.groups is None:
        return
    for name, members in terms.members(past).items():
        if not members.any():
            raise unknown("group", name, past.groups.used())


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
