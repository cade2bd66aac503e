"""A problem as the tables and settings from which it can be built again."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.problems.option_reading import LIMIT_KEYS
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
    if problem.factors:
        seen, hidden = problem.factors.to_dict(), problem.hidden_factors.to_dict()
        parts["factors"] = {"seen": list(seen), "hidden": list(hidden), "values": seen | hidden}
    key = "cost" if problem.minimise else "reward"
    if (origin := problem.origin) and origin.describes(problem):
        said = [table for table in origin.tables.values() if "advice" in table]
        parts |= {"start": origin.tables["start"], **_humans(problem, said)}
        return parts | {"next": dict(origin.moves), key: origin.tables[key]}
    parts["start"] = _start(problem)
    if problem.draw is not None and problem.hidden_column == "hidden":
        parts["hidden"] = Table("hidden", problem.pair_labels(), {"probability": problem.draw})
    parts |= _humans(problem, _advice_tables(problem))
    parts["transition"] = _transition(problem)
    everywhere = np.ones(problem.reward.shape, dtype=bool)
    parts[key] = _by_action(problem, key, problem.sign * problem.reward + 0.0, everywhere)
    return parts


def _advice_tables(problem: Problem) -> list[Table]:
    queries, tables = problem.queries, []
    for query, advice in enumerate(queries.advice, 1):
        says = problem.says[:, queries.of_signal[1:] == query]
        pair, word = np.nonzero(says)
        labels, chance = _of_pairs(problem, pair), says[pair, word]
        if problem.hidden_column == "hidden":
            labels["advice"] = Labels(word, advice)
        else:  # the table is the fresh draw, which plays no part where advice persists
            chance = problem.core.usual_belief
        tables.append(Table("human", labels, {"probability": chance}))
    return tables


def _humans(problem: Problem, tables: list[Table]) -> dict[str, Any]:
    if not problem.has_human:
        return {}
    queries, rules = problem.queries, {own.name: asdict(own) for own in problem.rules.humans}
    humans = {}
    for name, table in zip(queries.humans, tables, strict=True):
        own = {key: x for key, x in rules.get(name, {}).items() if key != "name" and x is not None}
        humans[name] = own | {"table": table}
    if queries.named or rules:
        return {"humans": humans}
    unused = problem.hidden_column == "advice" and problem.draw is None
    return {} if unused else {"human": humans[SOLE_HUMAN]["table"]}


def _limit_table(problem: Problem, cost: FloatArray) -> Table:
    if cost.ndim == 2:
        return _by_action(problem, "cost", cost, cost != 0)
    queries, hidden = problem.queries, problem.hidden_column == "hidden"
    listed = hidden | (np.diff(problem.pair_state, prepend=-1) > 0)[: len(cost)]
    pair, signal, action = np.nonzero(cost * listed[:, None, None])
    labels = {
        name: x
        for name, x in _of_pairs(problem, pair).items()
        if name != "advice" and len(cost) > 1
    }
    labels |= {
        "human": Labels(queries.of_signal[signal], ("", *queries.humans)),
        "advice": queries.signal_advice[signal],
        "action": Labels(action, problem.actions),
    }
    return Table("cost", labels, {"cost": cost[pair, signal, action]})


def _of_pairs(problem: Problem, pair: IntArray) -> dict[str, Labels]:
    columns = problem.pair_labels().items()
    return {name: x[pair] for name, x in columns if problem.has_human or name != "advice"}


def _by_action(problem: Problem, key: str, values: FloatArray, kept: BoolArray) -> Table:
    pair, action = np.nonzero(kept)
    labels = _of_pairs(problem, pair) | {"action": Labels(action, problem.actions)}
    return Table(key, labels, {key: values[kept]})


def _landings(problem: Problem, landing: IntArray, prefix: str) -> dict[str, Labels]:
    """Return the labels of landings, where those past the last are terminal states."""
    names = problem.states + problem.terminal
    if problem.draw is not None:
        return {f"{prefix}state": Labels(landing, names)}
    ends = len(problem.states) + np.arange(len(problem.terminal))
    state = np.append(problem.pair_state, ends)[landing]
    hidden = np.append(problem.pair_hidden, np.full(len(ends), len(problem.hidden)))[landing]
    column = prefix + problem.hidden_column
    return {f"{prefix}state": Labels(state, names), column: Labels(hidden, (*problem.hidden, ""))}


def _start(problem: Problem) -> Table:
    mass = problem.core.start
    if problem.terminal and mass.sum() < 1 - 1e-12:
        mass = np.append(mass, 1 - mass.sum())
    return Table("start", _landings(problem, np.arange(len(mass)), ""), {"probability": mass})


def _transition(problem: Problem) -> Table:
    matrix = problem.transition
    if problem.terminal:
        matrix = sparse.hstack([matrix, problem.ending], format="csr")
    pair, action = np.divmod(entry_rows(matrix), len(problem.actions))
    labels = _of_pairs(problem, pair) | {"action": Labels(action, problem.actions)}
    labels |= _landings(problem, matrix.indices, "next_")
    return Table("transition", labels, {"probability": matrix.data})


def _options(problem: Problem) -> dict[str, Any]:
    rules, every = problem.rules, np.arange(len(problem.states))

    def members(mask: BoolArray) -> list[str]:
        return Labels(every[mask], problem.states).tolist()

    options: dict[str, Any] = {
        name: value
        for name in (
            "budget",
            "max_asks",
            "obey",
            "deterministic",
            "horizon",
            "cap",
            "cap_every",
            "memory",
            "max_memory",
            "average",
        )
        if (value := getattr(rules, name)) is not None and value is not False
    }
    for name in ("must_ask", "never_ask"):
        if (mask := getattr(rules, name)) is not None:
            options[name] = members(mask)
    if rules.ask_cost is not None:
        table = Table(
            "ask_cost", {"state": Labels(every, problem.states)}, {"cost": rules.ask_cost}
        )
        options["ask_cost"] = table if np.ptp(rules.ask_cost) else float(rules.ask_cost[0])
    if rules.forbidden is not None:
        state, action = np.nonzero(rules.forbidden)
        labels = {"state": Labels(state, problem.states), "action": Labels(action, problem.actions)}
        options["forbidden"] = Table("forbidden", labels, {})
    for group in rules.groups:
        entry = {"states": members(group.members), "budget": group.budget}
        options.setdefault("groups", {})[group.name] = entry
    for limit in rules.limits:
        settings = {
            key: x
            for key in LIMIT_KEYS
            if (x := getattr(limit, key)) is not None and x is not False
        }
        options.setdefault("limits", {})[limit.name] = settings | {
            "table": _limit_table(problem, limit.cost)
        }
    return options
