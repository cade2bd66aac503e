"""The rule as a JSON file."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray
from toc_opt.support.files import PathLike, read_json, write_json
from toc_opt.support.validation import checked_number
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.decider import Decider
from toc_opt.triage.encoding import MOST_LEVELS, Encoding
from toc_opt.triage.job_reading import needed_columns
from toc_opt.triage.logit import Logit, Weights
from toc_opt.triage.models import Models, advice_terms, regression_terms, truth_terms
from toc_opt.triage.own_types import TYPES
from toc_opt.triage.terms import MeanLimit, Terms
from toc_opt.triage.unreviewed import Region, traits_of
from toc_opt.triage.vocabulary import Vocabulary

FORMAT = 2
_KIND = "triage rule"
_LISTS_OF_NAMES = ("labels", "actions", "humans", "words", "scored", "numeric", "categorical")

_FORMAT_1_MARKUP = 1e-4

_LEAST_FLOOR = 1e-300
"""The floor on scores must have a finite log."""


def write_decider(decider: Decider, path: PathLike) -> None:
    """Write all that deciding needs, but for a user's estimator."""
    models = decider.models
    document = {
        "format": FORMAT,
        "kind": _KIND,
        "job": asdict(decider.job),
        "terms": asdict(decider.terms),
        "prices": decider.prices,
        "markups": decider.markups,
        "unreviewed": tuple(map(_region_document, decider.unreviewed)),
        "vocabularies": {name: asdict(own) for name, own in decider.vocabularies.items()},
        "encoding": asdict(models.encoding),
        "estimator": None if models.estimator is None else type(models.estimator).__name__,
        "regression": models.regression,
        "regression_sees_scores": models.regression_sees_scores,
        "truth": models.truth,
        "advice": models.advice,
    }
    write_json(path, _with_lists(document))


def _region_document(region: Region) -> dict[str, Any]:
    bounds = {str(trait): sides for trait, sides in region.bounds.items()}
    return {"human": region.human, "bounds": bounds}


def _with_lists(value: Any) -> Any:
    """Return nested data with lists in place of its tuples and arrays."""
    if isinstance(value, dict):
        return {key: _with_lists(entry) for key, entry in value.items()}
    if isinstance(value, tuple):
        return [_with_lists(entry) for entry in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value


def read_decider(path: PathLike, *, estimator: Any) -> Decider:
    """Return what a file holds, joined by the user's fitted `estimator` if it needs one."""
    document = read_json(path, FORMAT)
    if document.get("kind") != _KIND:
        raise InputError(f"{path} is not a triage rule; toc-opt triage writes one")
    estimator_name = document.get("estimator")
    if estimator_name and not hasattr(estimator, "classes_"):
        raise InputError(
            f"{path} was fitted with your own {estimator_name}, which the file does not hold; "
            "in Python, pass the fitted one as triage.load(path, estimator=...)"
        )
    if estimator is not None and not estimator_name:
        raise InputError(f"{path} was fitted without an estimator, so it cannot use one")
    try:
        if document.get("format", 1) == 1:
            document = _from_format_1(document)
        return _decider(document, estimator)
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError, FloatingPointError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _from_format_1(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return a document of format 1 as one of format 2 that decides in the same way.

    It had no stakes, types or margins. One markup for all cases sent every tie to the safe side.
    """
    levels = document["encoding"]["levels"]
    vocabularies = {
        name: {"values": own, "rare_share": float(len(own) in (0, MOST_LEVELS))}
        for name, own in levels.items()
    }
    rows = document["regression"]
    return {
        **document,
        "job": document["job"] | {"stake": None, "types": {}, "categories": {}},
        "terms": document["terms"] | {"confidence": 0.5},
        "markups": [_FORMAT_1_MARKUP, _FORMAT_1_MARKUP],
        "vocabularies": vocabularies,
        "regression": None if rows is None else {"intercept": rows[:1], "slopes": rows[1:]},
    }


def _decider(document: Mapping[str, Any], estimator: Any) -> Decider:
    """Build the decider, and try it on one case, so that a damaged file fails here."""
    job = _job(document["job"])
    case = _trial_case(job)
    models = _models(document, job, case, estimator)
    least, most = (checked_number("markup", markup, 0, 1) for markup in document["markups"])
    decider = Decider(
        models=models,
        terms=_terms(document["terms"], job),
        prices={name: checked_number(name, price) for name, price in document["prices"].items()},
        markups=(least, most),
        unreviewed=tuple(_region(stored, models, case) for stored in document["unreviewed"]),
        vocabularies={name: _vocabulary(own) for name, own in document["vocabularies"].items()},
    )
    with np.errstate(over="raise", invalid="raise"):
        belief = replace(models, estimator=None).belief(case)
        decider.gains(case, belief)
    decider.unfamiliar(case)
    return decider


def _job(stored: Mapping[str, Any]) -> Job:
    names = {key: tuple(map(str, stored[key])) for key in _LISTS_OF_NAMES}
    cost = _array("cost", stored["cost"], shape=(len(names["labels"]), len(names["actions"])))
    job = Job(
        **names,
        cost=cost,
        headings={**stored["headings"]},
        stake=stored["stake"],
        types={**stored["types"]},
        categories={name: tuple(map(str, own)) for name, own in stored["categories"].items()},
    )
    for name in needed_columns(job.scored, job.numeric + job.categorical, grouped=False):
        if name not in job.headings:
            raise KeyError(f"the heading of {name}")
    if job.stake not in (None, *job.numeric) or not set(job.types.values()) <= set(TYPES):
        raise ValueError("the stake or the types do not fit the job")
    return job


def _trial_case(job: Job) -> Cases:
    labels = len(job.labels)
    return Cases(
        scores=np.full((1, labels), 1 / labels),
        advice=np.zeros((1, len(job.humans)), dtype=int),
        truth=np.zeros(1, dtype=int),
        numbers=np.zeros((1, len(job.numeric))),
        categories={name: Labels.of([""]) for name in job.categorical},
        stake=np.ones(1),
        weight=np.ones(1),
        serial=np.zeros(1, dtype=int),
    )


def _models(document: Mapping[str, Any], job: Job, case: Cases, estimator: Any) -> Models:
    """Return the models. The terms of any `case` give the shapes that the weights must have."""
    encoding = _encoding(document["encoding"], job)
    regression = document["regression"]
    has_second_opinion = regression is not None or estimator is not None
    sees_scores = bool(document["regression_sees_scores"])
    of_regression = regression_terms(encoding, case, with_scores=sees_scores)
    of_truth = truth_terms(encoding, case, case.scores if has_second_opinion else None)
    of_advice = advice_terms(job, case.scores, encoding.features(case), case.truth)
    return Models(
        job=job,
        encoding=encoding,
        regression=None if regression is None else _weights(regression, of_regression),
        regression_sees_scores=sees_scores,
        estimator=estimator,
        truth=_weights(document["truth"], of_truth),
        advice=tuple(_weights(stored, of_advice) for stored in document["advice"]),
    )


def _encoding(stored: Mapping[str, Any], job: Job) -> Encoding:
    return Encoding(
        floor=checked_number("floor", stored["floor"], _LEAST_FLOOR, 1),
        knots={name: _array(name, stored["knots"][name]) for name in job.numeric},
        levels={name: tuple(stored["levels"][name]) for name in job.categorical},
    )


def _weights(stored: Mapping[str, Any], terms: Logit) -> Weights:
    return {name: _array(name, stored[name], shape=term.shape) for name, term in terms.items()}


def _array(name: str, value: Any, shape: tuple[int, ...] | None = None) -> FloatArray:
    """Return finite numbers in any given shape. JSON keeps no shape for an empty array."""
    array = np.array(value, dtype=float)
    has_wrong_shape = shape is not None and array.size > 0 and array.shape != shape
    if has_wrong_shape or not np.isfinite(array).all():
        raise ValueError(f"{name} does not hold the right number of finite numbers")
    return array if shape is None else array.reshape(shape)


def _terms(stored: Mapping[str, Any], job: Job) -> Terms:
    names_known_humans = set(stored["humans"]) <= set(job.humans)
    if not names_known_humans or not isinstance(stored["obey"], bool):
        raise ValueError("the terms do not fit the job")
    return Terms(
        budget=_amount("budget", stored["budget"]),
        ask_cost=_amount("ask_cost", stored["ask_cost"]),
        obey=stored["obey"],
        humans={
            name: {key: _amount(key, value) for key, value in own.items()}
            for name, own in stored["humans"].items()
        },
        groups={name: _amount("budget", share) for name, share in stored["groups"].items()},
        limits={
            name: MeanLimit(_array(name, limit["cost"]), limit["at_most"], limit["at_least"])
            for name, limit in stored["limits"].items()
        },
        confidence=checked_number("confidence", stored["confidence"], 0, 1),
    )


def _amount(key: str, value: Any) -> float:
    most = 1 if key == "budget" else math.inf
    return checked_number(key, value, 0, most)


def _vocabulary(stored: Mapping[str, Any]) -> Vocabulary:
    rare_share = checked_number("rare_share", stored["rare_share"], 0, 1)
    return Vocabulary(tuple(map(str, stored["values"])), rare_share)


def _region(stored: Mapping[str, Any], models: Models, case: Cases) -> Region:
    trait_named = {str(trait): trait for trait in traits_of(models, case)}
    bounds = {trait_named[name]: (low, high) for name, (low, high) in stored["bounds"].items()}
    return Region(stored["human"], bounds)
