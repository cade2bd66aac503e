"""Policies on disk: versioned JSON, or a table in CSV or Parquet."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toc_opt.core.policy import Policy
from toc_opt.core.solve_record import StoredRecord
from toc_opt.errors import InputError, unknown
from toc_opt.policies.policy_table import DECISIONS, SCHEMA, policy_from_table
from toc_opt.support.files import (
    TABLES,
    PathLike,
    check_writable,
    collector_paused,
    read_json,
    write_json,
)
from toc_opt.support.validation import checked_number
from toc_opt.tables.factors import Factors
from toc_opt.tables.read import from_cells, read_table
from toc_opt.tables.table import Labels, Table
from toc_opt.tables.write import write_table

FORMAT = 2
SUFFIXES = (".json", *TABLES)
_COLUMNS = ["state", "decision", "advice", "action", "probability"]
_RULE_KEYS = frozenset(DECISIONS[:3])
_FORMS = {
    1: '{"ask": p, "alone": {action: p}, "advised": {advice: {action: p}}}',
    2: '{"ask": {human: p}, "alone": [[action, next memory, p]], '
    '"advised": {human: {advice: [...]}}}',
}


def policy_document(policy: Policy) -> dict[str, Any]:
    """Return the keys that make a JSON document a policy file."""
    document: dict[str, Any] = {
        "format": policy.format,
        "horizon": policy.horizon,
        "actions": list(policy.actions),
    }
    if policy.factors:
        document["factors"] = _listed(policy.factors)
    if policy.solved_with is not None:
        document["solved_with"] = dict(vars(StoredRecord.of(policy.solved_with)))
    document["policy"] = policy.to_dict()
    return document


def _listed(factors: Factors) -> list[dict[str, Any]]:
    """Return the factors as a list, since tools that handle JSON may reorder keys."""
    return [{"name": name, "values": values} for name, values in factors.to_dict().items()]


def _is_factor(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    return isinstance(entry.get("name"), str) and isinstance(entry.get("values"), list)


def _with_factors(policy: Policy, listed: Any, name: str) -> Policy:
    if not isinstance(listed, list) or not all(map(_is_factor, listed)):
        raise InputError(f'{name}: factors is not a list of {{"name": ..., "values": [...]}}')
    factors = Factors.of({x["name"]: Labels.of(x["values"]).names for x in listed})
    factors.columns(policy.states)  # refuses states that these factors cannot spell
    return policy.but(factors=factors)


def _is_sums(sums: Any) -> bool:
    return isinstance(sums, list) and all(type(number) in (int, float) for number in sums)


def _record(entry: Any, name: str) -> StoredRecord | None:
    """Return the record under the key ``solved_with``. Its options are read when they apply."""
    match entry:
        case None:
            return None
        case {
            "budget": budget,
            "discount": discount,
            "options": dict(options),
            "fingerprint": dict(fingerprint),
        } if all(map(_is_sums, fingerprint.values())):
            budget = checked_number(f"{name}: solved_with.budget", budget, 0, 1)
            discount = checked_number(f"{name}: solved_with.discount", discount, 0, 1)
            return StoredRecord(budget, discount, options, fingerprint)
    raise InputError(f"{name}: solved_with is not as a solve writes it; restore it, or remove it")


def as_policy(given: Any) -> Policy:
    """Return a policy that is given as itself, as a solution, or as what `load_policy` reads."""
    if isinstance(given, Policy):
        return given
    if isinstance(given, str | os.PathLike | Mapping | list) or hasattr(given, "columns"):
        return load_policy(given)
    held = getattr(given, "policy", given)
    if isinstance(held, Policy):
        return held
    if held is None and hasattr(given, "status"):
        raise InputError(f"the solution has no policy: its status is {given.status!r}")
    raise InputError(f"expected a policy, a solution or a policy file, not {type(given).__name__}")


@collector_paused()
def save_policy(
    policy: Policy | Any, path: PathLike, about: Mapping[str, Any] | None = None
) -> None:
    """Write a policy. A JSON file also records the options that it was solved with.

    Parameters
    ----------
    policy : Policy or Solution
    path : path
        A .json file, or a .csv or .parquet table.
    about : mapping, optional
        Further keys for a JSON file.
    """
    policy = as_policy(policy)
    check_writable(path, SUFFIXES)
    if Path(path).suffix.lower() == ".json":
        write_json(path, {**(about or {}), **policy_document(policy)})
    else:
        write_table(policy.to_table(), path)


@collector_paused()
def load_policy(source: Any) -> Policy:
    """Read a policy.

    Parameters
    ----------
    source : path or data frame
        A JSON, CSV, Parquet or Excel file.
    """
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".json":
        return policy_from_document(read_json(source, FORMAT), str(source))
    return policy_from_table(read_table(source, SCHEMA))


@collector_paused()
def policy_from_document(document: Mapping[str, Any], name: str) -> Policy:
    """Return the policy in a JSON document."""
    rules = document.get("policy")
    horizon = document.get("horizon")
    actions = document.get("actions", [])
    version = document.get("format", 1)
    valid_horizon = horizon is None or (type(horizon) is int and horizon > 0)
    if not (isinstance(rules, dict) and isinstance(actions, list) and valid_horizon):
        raise InputError(
            f"{name} holds no policy: expected the key 'policy', with a rule for each state"
        )
    table = _table_by_state(name, rules) if version == 1 else _table_by_memory(name, rules)
    policy = policy_from_table(table, tuple(Labels.of(actions).names))
    if version == 1:
        policy = policy if horizon is None else policy.by_step(horizon)
    elif horizon not in (None, policy.horizon):
        raise InputError(
            f"{name}: the horizon is {horizon}, and the memory does not run out just then"
        )
    policy = policy.but(solved_with=_record(document.get("solved_with"), name))
    return _with_factors(policy, document.get("factors", []), name)


def _table_by_state(name: str, rules: dict[str, Any]) -> Table:
    """Return the policy table that the rules of format 1 stand for."""
    start = rules.get("start")
    if rules.keys() == {"start", "rules"} and isinstance(start, dict) and "ask" not in start:
        raise InputError(f'{name}: a policy with start and rules needs "format": 2')
    cells: list[Any] = []
    for state, rule in rules.items():
        try:
            if not rule.keys() <= _RULE_KEYS:
                raise _unknown_key(name, state, rule)
            cells += (state, "ask", "", "", rule["ask"])
            for action, chance in rule.get("alone", {}).items():
                cells += (state, "alone", "", action, chance)
            for advice, choice in rule.get("advised", {}).items():
                for action, chance in choice.items():
                    cells += (state, "advised", advice, action, chance)
        except (AttributeError, KeyError, TypeError):
            raise _malformed(name, state, version=1) from None
    return from_cells(_COLUMNS, cells, SCHEMA)


def _table_by_memory(name: str, policy: dict[str, Any]) -> Table:
    """Return the policy table that the start and the rules of format 2 stand for."""
    start = policy.get("start")
    by_memory = policy.get("rules")
    has_rules = isinstance(by_memory, dict) and all(isinstance(x, dict) for x in by_memory.values())
    if not (isinstance(start, dict) and has_rules):
        raise InputError(
            f"{name}: a policy of format 2 has 'start', and 'rules' by memory and state"
        )
    cells: list[Any] = []
    for memory, chance in start.items():
        cells += ("", "start", "", "", chance, "", "", memory)
    for memory, by_state in policy["rules"].items():
        for state, rule in by_state.items():
            if isinstance(rule, dict) and not rule.keys() <= _RULE_KEYS:
                raise _unknown_key(name, state, rule)
            try:
                cells += _cells_with_memory(memory, state, rule)
            except (AttributeError, KeyError, TypeError, ValueError):
                raise _malformed(name, state, version=2) from None
    return from_cells([*_COLUMNS, "human", "next_memory", "memory"], cells, SCHEMA)


def _cells_with_memory(memory: str, state: str, rule: Any) -> list[Any]:
    """Return the rows, end to end, that one rule of format 2 stands for."""
    cells: list[Any] = []
    for human, chance in rule.get("ask", {}).items():
        cells += (state, "ask", "", "", chance, human, "", memory)
    parts = [("alone", "", "", rule.get("alone", []))]
    for human, by_advice in rule.get("advised", {}).items():
        parts += [("advised", human, advice, choices) for advice, choices in by_advice.items()]
    for decision, human, advice, choices in parts:
        for choice in choices:
            action, next_memory, chance = choice if isinstance(choice, list) else []
            cells += (state, decision, advice, action, chance, human, next_memory, memory)
    return cells


def _unknown_key(name: str, state: str, rule: Mapping[str, Any]) -> InputError:
    key = next(key for key in rule if key not in _RULE_KEYS)
    return InputError(f"{name}: in state {state!r}: {unknown('key', key, DECISIONS[:3])}")


def _malformed(name: str, state: str, *, version: int) -> InputError:
    return InputError(f"{name}: the rule for state {state!r} is not of the form {_FORMS[version]}")
