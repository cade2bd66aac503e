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
from toc_opt.problems.option_reading import check_keys
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr
from toc_opt.support.files import PathLike
from toc_opt.tables.document import read_document, table_in
from toc_opt.tables.labels import label
from toc_opt.tables.table import Schema, Table, label_list

_WHEN = ("state", "ago")
_ABOUT_WHEN = ("about", *_WHEN)
_SCHEMAS = (
    Schema("prior", ("hypothesis",), ("probability",)),
    Schema("start", ("state",), ("probability",)),
    Schema("transition", ("state", "action", "next_state"), ("probability",)),
    Schema("reward", ("hypothesis", "state", "action"), ("reward",)),
    Schema("query", ("query", *_ABOUT_WHEN), ("cost",), _ABOUT_WHEN, _ABOUT_WHEN),
    Schema("response", ("query", "hypothesis", *_WHEN, "response"), ("probability",), _WHEN, _WHEN),
)
_TABLES = tuple(schema.name for schema in _SCHEMAS)
_SETTINGS = ("name", "discount", "window", "budget")

_FIT = {"ago": 1, "state": 2}
"""What a column adds to a row's fit if it matches, so that the state outranks the time."""

_MOST_AGES = 10_000
"""More than any window allows. The window itself is checked later, by `Elicitation`."""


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
        _check_rows(table)
    hypotheses = tables["prior"].labels["hypothesis"].used()
    states = tables["transition"].labels["state"].used()
    actions = tables["transition"].labels["action"].used()
    check_size(
        "hypotheses times states times actions", len(hypotheses) * len(states) * len(actions)
    )
    reward = _reward(
        tables["reward"], {"hypothesis": hypotheses, "state": states, "action": actions}
    )
    settings = {key: document[key] for key in _SETTINGS if key in document}
    settings["name"] = label(document.get("name", Path(path).stem))
    return Elicitation(
        **settings,
        states=states,
        actions=actions,
        hypotheses=hypotheses,
        prior=tables["prior"].numbers["probability"],
        start=_start(tables["start"], states),
        transition=_transition(tables["transition"], states, actions),
        reward=reward,
        queries=_queries(tables, document, states, hypotheses),
    )


def _check_rows(table: Table) -> None:
    """Refuse an empty table, a negative probability or cost, and a row that is given twice."""
    if not len(table):
        raise InputError(f"{table.name}: the table has no rows")
    (column,) = table.numbers
    if column != "reward":
        table.refuse(table.numbers[column] < 0, "is negative", column)
    codes = [labels.codes for labels in table.labels.values()]
    _, row_key = np.unique(codes, axis=1, return_inverse=True)
    table.refuse(repeated(row_key.ravel()), "a duplicate")


def _start(table: Table, states: Sequence[str]) -> FloatArray:
    state = table.positions("state", states)
    return np.bincount(state, table.numbers["probability"], len(states)).astype(float)


def _transition(table: Table, states: Sequence[str], actions: Sequence[str]) -> Sparse:
    row = table.positions("state", states) * len(actions) + table.positions("action", actions)
    next_state = table.positions("next_state", states)
    shape = (len(states) * len(actions), len(states))
    return csr(table.numbers["probability"], row, next_state, shape)


def _reward(table: Table, axes: Mapping[str, Sequence[str]]) -> FloatArray:
    """Return the rewards, given the labels of each column. Every cell needs its row."""
    reward = np.full([len(labels) for labels in axes.values()], np.nan)
    cells = tuple(table.positions(column, labels) for column, labels in axes.items())
    reward[cells] = table.numbers["reward"]
    missing = np.argwhere(np.isnan(reward))
    if len(missing):
        first = zip(axes, missing[0], strict=True)
        where = ", ".join(f"{column} {axes[column][at]!r}" for column, at in first)
        raise InputError(f"{table.name}: no row for {where}")
    return reward


def _queries(
    tables: Mapping[str, Table],
    document: Mapping[str, Any],
    states: Sequence[str],
    hypotheses: Sequence[str],
) -> list[Query]:
    costs = tables["query"]
    responses = tables["response"]
    names = costs.labels["query"].used()
    listed_once = Table("once", {"query": label_list("once", document.get("once", []))}, {})
    once = listed_once.positions("query", names)
    for table in (costs, responses):
        _check_conditions(table, states, document.get("window", 0))
    cost_query = costs.positions("query", names)
    response_query = responses.positions("query", names)
    queries = []
    for at, name in enumerate(names):
        own_costs = costs.take(cost_query == at)
        own_responses = responses.take(response_query == at)
        rows = _QueryRows(name, own_costs, own_responses, hypotheses)
        queries.append(
            Query(name, rows.labels, rows.cost, rows.response, repeatable=at not in once)
        )
    return queries


def _check_conditions(table: Table, states: Sequence[str], window: object) -> None:
    """Refuse a state that is unknown, and an ``ago`` that is beyond the window."""
    for column in ("state", "about"):
        if column in table:
            table.positions(column, ["", *states])
    if "ago" in table:
        oldest = min(window, _MOST_AGES) if type(window) is int else 0
        ages = ["", "never", *map(str, range(oldest + 1))]
        table.positions("ago", ages, f" (the window is {window})")


class _QueryRows:
    """One query's rows of the two tables, which give its cost and response after any history.

    Attributes
    ----------
    about : str
        The state from whose last visit ``ago`` counts, or nothing.
    labels : tuple of str
        Of its responses.
    """

    def __init__(
        self, name: str, costs: Table, responses: Table, hypotheses: Sequence[str]
    ) -> None:
        self._costs = costs
        self._responses = responses
        about = costs.labels["about"].used() if "about" in costs else ("",)
        is_timed = _has_ages(costs) or _has_ages(responses)
        if len(about) > 1 or (is_timed and not about[0]):
            raise InputError(
                f"{costs.name}: the query {name!r} must be about one state, from whose last visit "
                "'ago' counts"
            )
        self.about = about[0]
        self.labels = responses.labels["response"].used()
        self._row_hypothesis = responses.positions("hypothesis", hypotheses)
        if not self.labels:
            raise InputError(f"{responses.name}: no row for query {name!r}")
        self._row_response = responses.positions("response", self.labels)
        self._shape = (len(hypotheses), len(self.labels))

    def cost(self, history: History) -> float:
        rows = _closest(self._fit(self._costs, history))
        return float(self._costs.numbers["cost"][rows].min(initial=np.inf))

    def response(self, history: History) -> FloatArray:
        fit = self._fit(self._responses, history)
        probability = self._responses.numbers["probability"]
        table = np.zeros(self._shape)
        for hypothesis in np.unique(self._row_hypothesis):
            rows = _closest(np.where(self._row_hypothesis == hypothesis, fit, -np.inf))
            table[hypothesis, self._row_response[rows]] = probability[rows]
        return table

    def _fit(self, table: Table, history: History) -> FloatArray:
        """Return how closely each row fits a history: minus infinity if it does not apply."""
        ago = str(history[::-1].index(self.about)) if self.about in history else "never"
        now = {"state": history[-1], "ago": ago}
        fit = np.zeros(len(table))
        for column, weight in _FIT.items():
            if column in table:
                blank_or_match = table.labels[column].positions(["", now[column]])
                fit[blank_or_match == 1] += weight
                fit[blank_or_match < 0] = -np.inf
        return fit


def _closest(fit: FloatArray) -> IntArray:
    """Return the rows that apply and fit most closely."""
    return np.flatnonzero((fit == fit.max()) & (fit >= 0))


def _has_ages(table: Table) -> bool:
    return "ago" in table and not table.labels["ago"].blank().all()
