"""Loading an elicitation problem from TOML."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.elicitation.model import Elicitation
from toc_opt.elicitation.queries import History, Query
from toc_opt.errors import InputError
from toc_opt.problems.indexing import repeated
from toc_opt.problems.option_reading import check_keys, label_list
from toc_opt.support.arrays import FloatArray, csr
from toc_opt.support.files import PathLike
from toc_opt.tables.document import read_document, table_in
from toc_opt.tables.table import Schema, Table, label

_WHEN = ("state", "ago")
_SCHEMAS = (
    Schema("prior", ("hypothesis",), ("probability",)),
    Schema("start", ("state",), ("probability",)),
    Schema("transition", ("state", "action", "next_state"), ("probability",)),
    Schema("reward", ("hypothesis", "state", "action"), ("reward",)),
    Schema("query", ("query", "about", *_WHEN), ("cost",), ("about", *_WHEN), ("about", *_WHEN)),
    Schema("response", ("query", "hypothesis", *_WHEN, "response"), ("probability",), _WHEN, _WHEN),
)
_TABLES = tuple(schema.name for schema in _SCHEMAS)
_SETTINGS = ("name", "discount", "window", "budget")


def load_elicitation(path: PathLike) -> Elicitation:
    """Read an elicitation file.

    Parameters
    ----------
    path : str or Path
        Of the TOML file.
    """
    document = read_document(path)
    if "human" in document:
        raise InputError(
            f"{path} is a problem file, for toc-opt solve; an elicitation file has a prior "
            "and queries"
        )
    check_keys(str(path), document, (*_SETTINGS, "once", *_TABLES), ("discount", *_TABLES))
    tables = {schema.name: table_in(document[schema.name], schema, path) for schema in _SCHEMAS}
    for table in tables.values():
        if not len(table):
            raise InputError(f"{table.name}: the table has no rows")
        (column,) = table.numbers
        table.refuse((table.numbers[column] < 0) & (column != "reward"), "is negative", column)
        table.refuse(
            repeated(
                np.unique([c.codes for c in table.labels.values()], axis=1, return_inverse=True)[
                    1
                ].ravel()
            ),
            "a duplicate",
        )
    moves, paid = tables["transition"], tables["reward"]
    hypotheses, states, actions = (
        tables["prior"].labels["hypothesis"].used(),
        moves.labels["state"].used(),
        moves.labels["action"].used(),
    )
    check_size(
        "hypotheses times states times actions", len(hypotheses) * len(states) * len(actions)
    )
    axes = {"hypothesis": hypotheses, "state": states, "action": actions}
    reward = np.full([len(labels) for labels in axes.values()], np.nan)
    reward[tuple(paid.positions(*axis) for axis in axes.items())] = paid.numbers["reward"]
    if np.isnan(reward).any():
        where = zip(axes.items(), np.argwhere(np.isnan(reward))[0], strict=True)
        raise InputError(
            f"{paid.name}: no row for "
            + ", ".join(f"{name} {labels[at]!r}" for (name, labels), at in where)
        )
    rows = moves.positions("state", states) * len(actions) + moves.positions("action", actions)
    settings = {key: document[key] for key in _SETTINGS if key in document}
    settings["name"] = label(document.get("name", Path(path).stem))
    return Elicitation(
        **settings,
        states=states,
        actions=actions,
        hypotheses=hypotheses,
        prior=tables["prior"].numbers["probability"],
        start=np.bincount(
            tables["start"].positions("state", states),
            tables["start"].numbers["probability"],
            len(states),
        ).astype(float),
        transition=csr(
            moves.numbers["probability"],
            rows,
            moves.positions("next_state", states),
            (len(states) * len(actions), len(states)),
        ),
        reward=reward,
        queries=_queries(tables, document, states, hypotheses),
    )


def _queries(
    tables: Mapping[str, Table],
    document: Mapping[str, Any],
    states: Sequence[str],
    hypotheses: Sequence[str],
) -> list[Query]:
    costs, responses = tables["query"], tables["response"]
    names, window = costs.labels["query"].used(), document.get("window", 0)
    once = Table("once", {"query": label_list("once", document.get("once", []))}, {}).positions(
        "query", names
    )
    ages = ["", "never", *map(str, range(min(window, 10_000) + 1 if type(window) is int else 1))]
    for table in (costs, responses):
        for column, known in (("state", ["", *states]), ("about", ["", *states]), ("ago", ages)):
            if column in table:
                table.positions(column, known, f" (the window is {window})" * (column == "ago"))
    owner, answerer = costs.positions("query", names), responses.positions("query", names)
    return [
        _query(
            name,
            costs.take(owner == at),
            responses.take(answerer == at),
            hypotheses,
            at not in once,
        )
        for at, name in enumerate(names)
    ]


def _query(
    name: str, costs: Table, responses: Table, hypotheses: Sequence[str], repeatable: bool
) -> Query:
    about = costs.labels["about"].used() if "about" in costs else ("",)
    timed = any(
        "ago" in table and not table.labels["ago"].blank().all() for table in (costs, responses)
    )
    if len(about) > 1 or (timed and not about[0]):
        raise InputError(
            f"{costs.name}: the query {name!r} must be about one state, from whose last visit "
            "'ago' counts"
        )
    answers, hypothesis = (
        responses.labels["response"].used(),
        responses.positions("hypothesis", hypotheses),
    )
    if not answers:
        raise InputError(f"{responses.name}: no row for query {name!r}")
    answer = responses.positions("response", answers)

    def applying(table: Table, history: History) -> np.ndarray:
        """Return the rows that fit most closely; a blank fits anything, and state outranks ago."""
        now = {
            "state": history[-1],
            "ago": str(history[::-1].index(about[0])) if about[0] in history else "never",
        }
        fit = np.zeros(len(table))
        for weight, column in enumerate(("ago", "state"), 1):
            if column in table:
                given = table.labels[column].positions(["", now[column]])
                fit += np.array([0, weight, -np.inf])[given]
        return np.flatnonzero((fit == fit.max()) & (fit >= 0))

    def cost(history: History) -> float:
        return float(costs.numbers["cost"][applying(costs, history)].min(initial=np.inf))

    def response(history: History) -> FloatArray:
        table = np.zeros((len(hypotheses), len(answers)))
        for at in np.unique(hypothesis):
            own = np.flatnonzero(hypothesis == at)
            rows = own[applying(responses.take(own), history)]
            table[at, answer[rows]] = responses.numbers["probability"][rows]
        return table

    return Query(name, answers, cost, response, repeatable)
