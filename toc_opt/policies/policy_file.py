"""Policies on disk: versioned JSON, or a table in CSV or Parquet."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toc_opt.core.policy import Policy
from toc_opt.errors import InputError, unknown
from toc_opt.files import TABLES, PathLike, check_writable, read_json, write_json
from toc_opt.policies.policy_table import DECISIONS, SCHEMA, policy_from_table
from toc_opt.tables.factors import Factors
from toc_opt.tables.read import from_rows, read_table
from toc_opt.tables.table import Labels
from toc_opt.tables.write import write_table

FORMAT = 2
SUFFIXES = (".json", *TABLES)
_FORMS = {
    1: '{"ask": p, "alone": {action: p}, "advised": {advice: {action: p}}}',
    2: '{"ask": {human: p}, "alone": [[action, next memory, p]], '
    '"advised": {human: {advice: [...]}}}',
}


def policy_document(policy: Policy) -> dict[str, Any]:
    """Return the keys that make a JSON document a policy file."""
    return {
        "format": policy.format,
        "horizon": policy.horizon,
        "actions": list(policy.actions),
        **({"factors": _listed(policy.factors)} if policy.factors else {}),
        "policy": policy.to_dict(),
    }


def _listed(factors: Factors) -> list[dict[str, Any]]:
    """Return the factors as a list, since tools that handle JSON may reorder keys."""
    return [{"name": name, "values": values} for name, values in factors.to_dict().items()]


def _with_factors(policy: Policy, listed: Any, name: str) -> Policy:
    if not isinstance(listed, list) or not all(
        isinstance(x, dict) and isinstance(x.get("name"), str) and isinstance(x.get("values"), list)
        for x in listed
    ):
        raise InputError(f'{name}: factors is not a list of {{"name": ..., "values": [...]}}')
    factors = Factors.of({x["name"]: Labels.of(x["values"]).names for x in listed})
    factors.columns(policy.states)
    return policy.but(factors=factors)


def save_policy(policy: Policy, path: PathLike, about: Mapping[str, Any] | None = None) -> None:
    """Write a policy.

    Parameters
    ----------
    policy : Policy
    path : path
        A .json file, or a .csv or .parquet table.
    about : mapping, optional
        Further keys for a JSON file.
    """
    check_writable(path, SUFFIXES)
    if Path(path).suffix.lower() == ".json":
        write_json(path, {**(about or {}), **policy_document(policy)})
    else:
        write_table(policy.to_table(), path)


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


def policy_from_document(document: Mapping[str, Any], name: str) -> Policy:
    """Return the policy in a JSON document."""
    rules, horizon = document.get("policy"), document.get("horizon")
    actions, version = document.get("actions", []), document.get("format", 1)
    timed = horizon is None or (type(horizon) is int and horizon > 0)
    if not (isinstance(rules, dict) and isinstance(actions, list) and timed):
        raise InputError(
            f"{name} holds no policy: expected the key 'policy', with a rule for each state"
        )
    columns = ["state", "decision", "advice", "action", "probability"]
    if version == 1:
        if (
            rules.keys() == {"start", "rules"}
            and isinstance(first := rules["start"], dict)
            and "ask" not in first
        ):
            raise InputError(f'{name}: a policy with start and rules needs "format": 2')
        rows = [row for state, rule in rules.items() for row in _rows(name, 1, state, rule)]
    else:
        start, by_memory = rules.get("start"), rules.get("rules")
        if not (
            isinstance(start, dict)
            and isinstance(by_memory, dict)
            and all(isinstance(x, dict) for x in by_memory.values())
        ):
            raise InputError(
                f"{name}: a policy of format 2 has 'start', and 'rules' by memory and state"
            )
        columns += ["human", "next_memory", "memory"]
        rows = [["", "start", "", "", p, "", "", memory] for memory, p in start.items()]
        for memory, by_state in by_memory.items():
            rows += [
                [*row, memory]
                for state, rule in by_state.items()
                for row in _rows(name, 2, state, rule)
            ]
    policy = policy_from_table(from_rows(columns, rows, SCHEMA), tuple(Labels.of(actions).names))
    if version == 1:
        policy = policy if horizon is None else policy.by_step(horizon)
    elif horizon not in (None, policy.horizon):
        raise InputError(
            f"{name}: the horizon is {horizon}, and the memory does not run out just then"
        )
    return _with_factors(policy, document.get("factors", []), name)


def _rows(name: str, version: int, state: str, rule: Any) -> Iterator[list[Any]]:
    """Yield the rows of a policy table that one rule stands for."""
    try:
        for key in rule.keys() - set(DECISIONS[:3]):
            raise InputError(f"{name}: in state {state!r}: {unknown('key', key, DECISIONS[:3])}")
        if version == 1:
            yield [state, "ask", "", "", rule["ask"]]
            yield from (
                [state, "alone", "", action, p] for action, p in rule.get("alone", {}).items()
            )
            for advice, choice in rule.get("advised", {}).items():
                yield from ([state, "advised", advice, action, p] for action, p in choice.items())
            return
        for human, p in rule.get("ask", {}).items():
            yield [state, "ask", "", "", p, human, ""]
        parts = [("alone", "", "", rule.get("alone", []))] + [
            ("advised", human, advice, choices)
            for human, by_advice in rule.get("advised", {}).items()
            for advice, choices in by_advice.items()
        ]
        for decision, human, advice, choices in parts:
            for choice in choices:
                action, then, p = choice if isinstance(choice, list) else []
                yield [state, decision, advice, action, p, human, then]
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{name}: the rule for state {state!r} is not of the form {_FORMS[version]}"
        ) from None
