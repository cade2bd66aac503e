"""The rule as a JSON file."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray
from toc_opt.support.files import PathLike, read_json, write_json
from toc_opt.support.validation import checked_number
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import FEATURE, SCORE
from toc_opt.triage.logit import Term, Weights
from toc_opt.triage.models import Encoding, Models, advice_terms, truth_terms
from toc_opt.triage.rule import Rule
from toc_opt.triage.terms import Limit, Terms
from toc_opt.triage.unreviewed import Region

FORMAT = 1
_KIND = "triage rule"
_NAMES = ("labels", "actions", "humans", "words", "scored", "numeric", "categorical")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray) else value


def save(rule: Rule, path: PathLike) -> None:
    models = rule.models
    document = {
        "format": FORMAT,
        "kind": _KIND,
        "job": asdict(rule.job),
        "terms": asdict(rule.terms),
        "prices": rule.prices,
        "unreviewed": tuple(map(asdict, rule.unreviewed)),
        "encoding": asdict(models.encoding),
        "estimator": None if models.estimator is None else type(models.estimator).__name__,
        "regression": models.regression,
        "regression_sees_scores": models.regression_sees_scores,
        "truth": models.truth,
        "advice": models.advice,
    }
    write_json(path, _plain(document))


def load(path: PathLike, *, estimator: Any = None) -> Rule:
    """Return the rule in a JSON file.

    Parameters
    ----------
    path : str or Path
    estimator : optional
        If the rule was fitted with your own estimator: `rule.estimator`, which the file leaves out.
    """
    document = read_json(path, FORMAT)
    if document.get("kind") != _KIND:
        raise InputError(f"{path} is not a triage rule; toc-opt triage writes one")
    if (own := document.get("estimator")) and not hasattr(estimator, "classes_"):
        raise InputError(
            f"{path} was fitted with your own {own}, which the file does not hold; "
            "in Python, pass the fitted one as triage.load(path, estimator=...)"
        )
    if estimator is not None and not own:
        raise InputError(f"{path} was fitted without an estimator, so it cannot use one")
    try:
        return _rule(document, estimator)
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError, FloatingPointError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _array(name: str, value: Any, shape: tuple[int, ...] | None = None) -> FloatArray:
    array = np.array(value, dtype=float)
    if not np.isfinite(array).all() or (shape and array.size and array.shape != shape):
        raise ValueError(f"{name} does not hold the right number of finite numbers")
    return array.reshape(shape or array.shape)


def _weights(stored: Any, terms: dict[str, Term]) -> Weights:
    return {name: _array(name, stored[name], term.shape) for name, term in terms.items()}


def _terms(stored: Any, job: Job) -> Terms:
    def checked(key: str, value: Any) -> float:
        return checked_number(key, value, 0, 1 if key == "budget" else np.inf)

    if not set(stored["humans"]) <= set(job.humans) or not isinstance(stored["obey"], bool):
        raise ValueError("the terms do not fit the job")
    return Terms(
        budget=checked("budget", stored["budget"]),
        ask_cost=checked("ask_cost", stored["ask_cost"]),
        obey=stored["obey"],
        humans={
            name: {key: checked(key, x) for key, x in entry.items()}
            for name, entry in stored["humans"].items()
        },
        groups={name: checked("budget", share) for name, share in stored["groups"].items()},
        limits={
            name: Limit(_array(name, entry["cost"]), entry["at_most"], entry["at_least"])
            for name, entry in stored["limits"].items()
        },
    )


def _rule(document: dict[str, Any], estimator: Any) -> Rule:
    """Build the rule, and try it on one case, so that a damaged file fails here."""
    stored = document["job"]
    names = {key: tuple(map(str, stored[key])) for key in _NAMES}
    cost = _array("cost", stored["cost"], (len(names["labels"]), len(names["actions"])))
    job = Job(**names, cost=cost, headings={**stored["headings"]})
    stored = document["encoding"]
    encoding = Encoding(
        floor=checked_number("floor", stored["floor"], 1e-300, 1),
        knots={name: _array(name, stored["knots"][name]) for name in job.numeric},
        levels={name: tuple(stored["levels"][name]) for name in job.categorical},
    )
    if not {SCORE + name for name in job.scored} <= job.headings.keys():
        raise KeyError("the heading of a score")
    case = Cases(
        scores=np.full((1, len(cost)), 1 / len(cost)),
        advice=np.zeros((1, len(job.humans)), dtype=int),
        truth=np.zeros(1, dtype=int),
        numbers=np.zeros((1, len(job.numeric))),
        texts={FEATURE + name: Labels.of([""]) for name in job.categorical},
    )
    regression = document["regression"]
    second = None if regression is None and estimator is None else case.scores
    terms = advice_terms(job, case.scores, encoding.features(case), case.truth)
    models = Models(
        job=job,
        encoding=encoding,
        regression=None if regression is None else _array("regression", regression),
        regression_sees_scores=bool(document["regression_sees_scores"]),
        estimator=estimator,
        truth=_weights(document["truth"], truth_terms(encoding, case, second)),
        advice=tuple(_weights(weights, terms) for weights in document["advice"]),
    )
    rule = Rule(
        models=models,
        terms=_terms(document["terms"], job),
        prices={name: checked_number(name, x) for name, x in document["prices"].items()},
        unreviewed=tuple(Region(**region) for region in document["unreviewed"]),
    )
    with np.errstate(over="raise", invalid="raise"):
        rule.gains(case, replace(models, estimator=None).belief(case))
    rule.unfamiliar(case)
    return rule
