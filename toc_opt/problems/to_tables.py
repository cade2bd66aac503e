"""A problem as the tables and settings from which it can be built again."""

from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.arrays import BoolArray, FloatArray, IntArray, entry_rows
from toc_opt.problems.problem import Problem
from toc_opt.tables.table import Labels, Table


def to_tables(problem: Problem) -> dict[str, Any]:
    """Return the arguments with which `from_frames` gives this problem."""
    pairs = problem.pair_labels()
    parts: dict[str, Any] = {"name": problem.name, "discount": problem.discount}
    if problem.terminal:
        parts["terminal"] = list(problem.terminal)
    parts |= _options(problem)
    parts["start"] = _start(problem)
    if problem.draw is not None:
        key = "hidden" if "hidden" in pairs else "human"
        parts[key] = Table(key, pairs, {"probability": problem.draw})
    if "hidden" in pairs:
        pair, advice = np.nonzero(problem.human)
        labels = _of_pairs(problem, pair) | {"advice": Labels(advice, problem.advice)}
        parts["human"] = Table("human", labels, {"probability": problem.human[pair, advice]})
    parts["transition"] = _transition(problem)
    key = "cost" if problem.minimise else "reward"
    everywhere = np.ones(problem.reward.shape, dtype=bool)
    parts[key] = _by_action(problem, key, problem.sign * problem.reward + 0.0, everywhere)
    return parts


def _of_pairs(problem: Problem, pair: IntArray) -> dict[str, Labels]:
    return {name: column[pair] for name, column in problem.pair_labels().items()}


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
    column = prefix + list(problem.pair_labels())[1]
    return {f"{prefix}state": Labels(state, names), column: Labels(hidden, (*problem.hidden, ""))}


def _start(problem: Problem) -> Table:
    mass = np.bincount(problem.landing, problem.initial).astype(float)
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
        for name in ("budget", "max_asks", "obey", "deterministic", "horizon")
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
        sides = {"at_most": limit.at_most, "at_least": limit.at_least}
        options.setdefault("limits", {})[limit.name] = {
            **{side: float(value) for side, value in sides.items() if value is not None},
            "table": _by_action(problem, "cost", limit.cost, limit.cost != 0),
        }
    return options
