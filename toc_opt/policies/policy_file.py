"""Policies on disk: versioned JSON, or a table in CSV or Parquet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.files import TABLES, PathLike, check_writable, read_json, write_json
from toc_opt.policies.policy import Policy
from toc_opt.problems.indexing import repeated, rescaling
from toc_opt.problems.problem import check_size
from toc_opt.tables.read import from_rows, read_table
from toc_opt.tables.table import Labels, Schema, Table
from toc_opt.tables.write import write_table

FORMAT = 1
SUFFIXES = (".json", *TABLES)
_DECISIONS = ("ask", "alone", "advised")
_SCHEMA = Schema(
    "policy",
    ("state", "step", "decision", "advice", "action"),
    ("probability",),
    ("step",),
    ("advice", "action"),
)


def policy_document(policy: Policy) -> dict[str, Any]:
    """Return the keys that make a JSON document a policy file."""
    return {
        "format": FORMAT,
        "horizon": policy.horizon,
        "actions": list(policy.actions),
        "policy": policy.to_dict(),
    }


def save_policy(policy: Policy, path: PathLike, about: Mapping[str, Any] | None = None) -> None:
    """Write a policy as .json, with any further keys in `about`, or as a .csv or .parquet table."""
    check_writable(path, SUFFIXES)
    if Path(path).suffix.lower() == ".json":
        write_json(path, {**(about or {}), **policy_document(policy)})
    else:
        write_table(policy.to_table(), path)


def load_policy(source: Any) -> Policy:
    """Read a policy from a JSON, CSV, Parquet or Excel file, or from a data frame."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".json":
        return policy_from_document(read_json(source, FORMAT), str(source))
    table = read_table(source, _SCHEMA)
    if "step" not in table:
        return _from_table(table, None, ())
    steps = table.labels["step"]
    table.refuse(
        np.array([not name.isdecimal() for name in steps.names])[steps.codes],
        "the step is not a whole number",
    )
    timed = Labels.of(
        f"{state}@{int(step)}"
        for state, step in zip(table.labels["state"].tolist(), steps.tolist(), strict=True)
    )
    labels = {name: column for name, column in table.labels.items() if name != "step"}
    return _from_table(
        Table(table.name, labels | {"state": timed}, table.numbers),
        max(map(int, steps.used()), default=0) + 1,
        (),
    )


def policy_from_document(document: Mapping[str, Any], name: str) -> Policy:
    """Return the policy in a JSON document."""
    rules, horizon, actions = (
        document.get("policy"),
        document.get("horizon"),
        document.get("actions", []),
    )
    if (
        not isinstance(rules, dict)
        or not isinstance(actions, list)
        or not (horizon is None or (type(horizon) is int and horizon > 0))
    ):
        raise InputError(
            f"{name} holds no policy: expected the key 'policy', with a rule for each state"
        )
    rows = []
    for state, rule in rules.items():
        try:
            for key in rule.keys() - set(_DECISIONS):
                raise InputError(f"{name}: in state {state!r}: {unknown('key', key, _DECISIONS)}")
            rows.append([state, "ask", "", "", rule["ask"]])
            rows += [[state, "alone", "", action, p] for action, p in rule.get("alone", {}).items()]
            for advice, choice in rule.get("advised", {}).items():
                rows += [[state, "advised", advice, action, p] for action, p in choice.items()]
        except (AttributeError, KeyError):
            raise InputError(
                f'{name}: the rule for state {state!r} is not of the form {{"ask": p, '
                '"alone": {action: p}, "advised": {advice: {action: p}}}'
            ) from None
    table = from_rows(["state", "decision", "advice", "action", "probability"], rows, _SCHEMA)
    return _from_table(table, horizon, tuple(Labels.of(actions).names))


def _from_table(table: Table, horizon: int | None, actions: tuple[str, ...]) -> Policy:
    named = {
        name: tuple(x for x in table.labels[name].used() if x)
        for name in ("state", "advice", "action")
    }
    states, advice, actions = named["state"], named["advice"], actions or named["action"]
    if not states or not actions:
        raise InputError(f"{table.name}: there are no rules")
    check_size("states times advice times actions", len(states) * (len(advice) + 1) * len(actions))
    state, decision = table.positions("state", states), table.positions("decision", _DECISIONS)
    heard, action = (
        table.positions("advice", ("", *advice)),
        table.positions("action", ("", *actions)),
    )
    table.refuse(
        (heard > 0) != (decision == 2),
        "advice belongs with the decision 'advised', and only there,",
    )
    table.refuse(
        (action > 0) != (decision > 0),
        "an action belongs with 'alone' and 'advised', and only there,",
    )
    probability = table.numbers["probability"]
    table.refuse((probability < 0) | (probability > 1), "is outside [0, 1]", "probability")
    cells = np.full((len(states), len(advice) + 1, len(actions) + 1), 0.0)
    cells[:, 0, 0] = np.nan
    table.refuse(repeated(np.ravel_multi_index((state, heard, action), cells.shape)), "a duplicate")
    cells[state, heard, action] = probability
    ask, rules = cells[:, 0, 0], cells[:, :, 1:]
    if np.isnan(ask).any():
        raise InputError(
            f"{table.name}: no probability of asking for state "
            f"{states[int(np.isnan(ask).argmax())]!r}"
        )
    totals = rules.sum(axis=2)
    wrong, factors = rescaling(totals)
    unused = (totals == 0) & (ask[:, None] == (np.arange(len(advice) + 1) == 0))
    if (wrong & ~unused).any():
        at, column = np.argwhere(wrong & ~unused)[0]
        when = f"after the advice {advice[column - 1]!r}" if column else "alone"
        raise InputError(
            f"{table.name}: the actions {when} in state {states[at]!r} sum to "
            f"{totals[at, column]:.10g}; expected 1"
        )
    rules = np.where(unused[:, :, None], 1 / len(actions), rules * factors[:, :, None])
    return Policy(states, advice, actions, ask, rules[:, 0], rules[:, 1:], horizon)
