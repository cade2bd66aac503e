"""A problem as the tables and settings from which it can be built again."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.queries import NOBODY, SOLE_HUMAN
from toc_opt.core.world import START_ROUNDING
from toc_opt.problems.layers import choice_columns
from toc_opt.problems.options import CostLimit, Group, set_fields
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, entry_rows
from toc_opt.tables.table import Labels, Table


def to_tables(problem: Problem) -> dict[str, Any]:
    """Return the arguments with which `from_frames` gives this problem."""
    parts: dict[str, Any] = {"name": problem.name}
    if not problem.rules.average:
        parts["discount"] = problem.discount
    if problem.terminal:
        parts["terminal"] = list(problem.terminal)
    parts |= _options(problem)
    if problem.factors or problem.hidden_factors:
        seen = problem.factors.to_dict()
        hidden = problem.hidden_factors.to_dict()
        parts["factors"] = {"seen": list(seen), "hidden": list(hidden), "values": seen | hidden}
    payoff_key = "cost" if problem.minimise else "reward"

    origin = problem.origin
    if origin is not None and origin.describes(problem):
        parts["start"] = origin.tables["start"]
        parts |= _humans(problem, [table for table in origin.tables.values() if "advice" in table])
        parts["next"] = dict(origin.moves)
        parts[payoff_key] = origin.tables[payoff_key]
        return parts

    parts["start"] = _start_table(problem)
    if problem.draw is not None and problem.hidden_column == "hidden":
        parts["hidden"] = Table("hidden", problem.pair_labels(), {"probability": problem.draw})
    parts |= _humans(problem, _advice_tables(problem))
    parts["transition"] = _transition_table(problem)
    reward = problem.reward.ravel()[_cells_by_query(problem)].reshape(problem.pairs, -1)
    payoff = problem.sign * reward + 0.0  # the sum turns -0.0 into 0.0
    everywhere = np.ones(payoff.shape, dtype=bool)
    parts[payoff_key] = _table_by_action(problem, payoff_key, payoff, listed=everywhere)
    return parts


def _pair_columns(problem: Problem, pair: IntArray) -> dict[str, Labels]:
    columns = problem.pair_labels()
    if not problem.has_human:
        columns.pop("advice", None)
    return {name: column[pair] for name, column in columns.items()}


def _landing_columns(problem: Problem, landing: IntArray, prefix: str = "") -> dict[str, Labels]:
    """Return the labels of landings, where those past the last are terminal states."""
    names = problem.states + problem.terminal
    if problem.draw is not None:
        return {f"{prefix}state": Labels(landing, names)}
    terminal = len(problem.states) + np.arange(len(problem.terminal))
    blank = np.full(len(terminal), len(problem.hidden))
    state = np.append(problem.pair_state, terminal)[landing]
    hidden = np.append(problem.pair_hidden, blank)[landing]
    return {
        f"{prefix}state": Labels(state, names),
        f"{prefix}{problem.hidden_column}": Labels(hidden, (*problem.hidden, "")),
    }


def _cells_by_query(problem: Problem) -> IntArray | slice:
    """Return the rows of the transitions, with each query's own layer in place of the layers."""
    if problem.query_layer is None:
        return slice(None)
    cells = np.arange(problem.reward.size).reshape(problem.pairs, problem.layers, -1)
    return cells[:, problem.query_layer].ravel()


def _choice_columns(problem: Problem, choice: IntArray, choices: int) -> dict[str, Labels]:
    """Return the labels of actions, and of who was asked if there are choices for each query."""
    humans = problem.humans if choices > len(problem.actions) else ()
    return choice_columns(choice, problem.actions, humans)


def _table_by_action(problem: Problem, key: str, values: FloatArray, *, listed: BoolArray) -> Table:
    pair, choice = np.nonzero(listed)
    labels = _pair_columns(problem, pair) | _choice_columns(problem, choice, listed.shape[1])
    return Table(key, labels, {key: values[listed]})


def _start_table(problem: Problem) -> Table:
    mass = problem.core.start
    starts_ended = 1 - mass.sum()
    if problem.terminal and starts_ended > START_ROUNDING:
        mass = np.append(mass, starts_ended)
    return Table("start", _landing_columns(problem, np.arange(len(mass))), {"probability": mass})


def _transition_table(problem: Problem) -> Table:
    matrix = problem.transition
    if problem.terminal:
        matrix = sparse.hstack([matrix, problem.ending], format="csr")
    if problem.query_layer is not None:
        matrix = matrix[_cells_by_query(problem)]
    choices = matrix.shape[0] // problem.pairs
    pair, choice = np.divmod(entry_rows(matrix), choices)
    labels = _pair_columns(problem, pair) | _choice_columns(problem, choice, choices)
    labels |= _landing_columns(problem, matrix.indices, prefix="next_")
    return Table("transition", labels, {"probability": matrix.data})


def _advice_tables(problem: Problem) -> list[Table]:
    """Return each human's table."""
    query_of_advice = problem.queries.of_signal[NOBODY + 1 :]
    tables = []
    for query, advice in enumerate(problem.queries.advice, start=NOBODY + 1):
        says = problem.says[:, query_of_advice == query]
        pair, word = np.nonzero(says)
        labels = _pair_columns(problem, pair)
        if problem.hidden_column == "hidden":
            labels["advice"] = Labels(word, advice)
            chance = says[pair, word]
        else:  # the table is the fresh draw, which plays no part where advice persists
            chance = problem.core.usual_belief
        tables.append(Table("human", labels, {"probability": chance}))
    return tables


def _humans(problem: Problem, tables: list[Table]) -> dict[str, Any]:
    """Return the key `humans` with each one's table and own options, or `human`, or neither."""
    if not problem.has_human:
        return {}
    own_options = {human.name: set_fields(human) for human in problem.rules.humans}
    humans = {
        name: own_options.get(name, {}) | {"table": table}
        for name, table in zip(problem.humans, tables, strict=True)
    }
    if problem.queries.named or own_options:
        return {"humans": humans}
    advice_persists = problem.hidden_column == "advice" and problem.draw is None
    return {} if advice_persists else {"human": humans[SOLE_HUMAN]["table"]}


def _options(problem: Problem) -> dict[str, Any]:
    """Return the options that are set, in the user's labels."""
    options = set_fields(problem.rules)
    options.pop("humans", None)  # each one's own go with their table
    plain = {name: value for name, value in options.items() if name not in WRITERS}
    return plain | {
        name: write(problem, options[name]) for name, write in WRITERS.items() if name in options
    }


def _state_list(problem: Problem, picked: BoolArray) -> list[str]:
    return Labels(np.flatnonzero(picked), problem.states).tolist()


def _ask_cost(problem: Problem, costs: FloatArray) -> Table | float:
    if np.ptp(costs) == 0:
        return float(costs[0])
    states = Labels(np.arange(len(problem.states)), problem.states)
    return Table("ask_cost", {"state": states}, {"cost": costs})


def _forbidden(problem: Problem, forbidden: BoolArray) -> Table:
    by_choice = forbidden.reshape(len(problem.states), -1)
    state, choice = np.nonzero(by_choice)
    columns = _choice_columns(problem, choice, by_choice.shape[1])
    return Table("forbidden", {"state": Labels(state, problem.states), **columns}, {})


def _groups(problem: Problem, groups: tuple[Group, ...]) -> dict[str, Any]:
    return {
        group.name: {"states": _state_list(problem, group.members), "budget": group.budget}
        for group in groups
    }


def _limits(problem: Problem, limits: tuple[CostLimit, ...]) -> dict[str, Any]:
    entries = {}
    for limit in limits:
        entry = set_fields(limit)
        cost = entry.pop("cost")
        if limit.by_signal:
            entry["table"] = _table_by_signal(problem, cost)
        else:
            entry["table"] = _table_by_action(problem, "cost", cost, listed=cost != 0)
        entries[limit.name] = entry
    return entries


def _table_by_signal(problem: Problem, cost: FloatArray) -> Table:
    """Return the table of a cost by (pair, signal, action). Its advice is that which is heard."""
    depends_on_pair = len(cost) > 1
    listed = cost != 0
    if depends_on_pair and problem.hidden_column == "advice":
        is_first_of_state = np.diff(problem.pair_state, prepend=-1) > 0
        listed &= is_first_of_state[:, None, None]
    pair, signal, action = np.nonzero(listed)
    labels = _pair_columns(problem, pair) if depends_on_pair else {}
    labels.pop("advice", None)
    queries = problem.queries
    labels |= {
        "human": Labels(queries.of_signal[signal], ("", *queries.humans)),
        "advice": queries.signal_advice[signal],
        "action": Labels(action, problem.actions),
    }
    return Table("cost", labels, {"cost": cost[pair, signal, action]})


WRITERS: dict[str, Callable[[Problem, Any], Any]] = {
    "must_ask": _state_list,
    "never_ask": _state_list,
    "ask_cost": _ask_cost,
    "forbidden": _forbidden,
    "groups": _groups,
    "limits": _limits,
}
"""From a problem and a field of its options to the user's value: the reverse of `READERS`."""
