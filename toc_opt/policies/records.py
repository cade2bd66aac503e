"""Recording the options of a solve with its policy, and applying them to a problem again.

An option that is *given* with the problem, by a flag or an argument, always stands. Otherwise:

- Those in `_MODELLING` say what a policy is worth, and take the place of the problem file's.
- Those in `_LIMITS` judge a policy, so they apply only where the problem states none. A limit that
  came from the file is not recorded, since the file says what it is today.

The other options are tables and lists that only judge a policy. They are always the problem's.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.core.solve_record import Fingerprint, SolveRecord, StoredRecord
from toc_opt.errors import InputError
from toc_opt.policies.fingerprints import differing_parts, fingerprint, share_numbers
from toc_opt.problems.option_reading import check_keys, with_rules
from toc_opt.problems.options import is_set
from toc_opt.problems.problem import Problem

_MODELLING = ("ask_cost", "average", "horizon", "obey")
_CAP = ("cap", "cap_every")
_LIMITS = ("max_asks", *_CAP, "deterministic", "max_memory")


class ProblemRecord:
    """The `SolveRecord` of a problem in hand. It costs nothing until it is read."""

    def __init__(self, problem: Problem, budget: float) -> None:
        self.problem = copy.copy(problem)  # without its caches, which may be large
        self.budget = budget
        self.discount = problem.discount

    def __reduce__(self) -> tuple[type[StoredRecord], tuple[Any, ...]]:
        """Leave the problem out of a pickle."""
        return StoredRecord, (self.budget, self.discount, self.options, self.fingerprint)

    @cached_property
    def options(self) -> dict[str, Any]:
        given = self.problem.given_options
        stated = _plain_options(self.problem)
        if not given.isdisjoint(_CAP):
            given = given.union(_CAP)
        in_force = {name for name, value in stated.items() if is_set(value)}
        modelling = [name for name in _MODELLING if name in in_force | given]
        limits = [name for name in _LIMITS if name in in_force & given]
        options = {name: stated[name] for name in modelling + limits}
        if stated["humans"]:
            options["humans"] = stated["humans"]
        return options

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.problem)


def _plain_options(problem: Problem) -> dict[str, Any]:
    """Return each option that can be recorded, as plain data. Of humans, that is their costs."""
    rules = problem.rules
    options = {name: getattr(rules, name) for name in (*_MODELLING, *_LIMITS)}
    costs = rules.ask_cost
    if costs is not None and np.ptp(costs) == 0:
        options["ask_cost"] = float(costs[0])
    elif costs is not None:
        options["ask_cost"] = {problem.states[at]: float(costs[at]) for at in np.flatnonzero(costs)}
    options["humans"] = {
        human.name: {"ask_cost": human.ask_cost}
        for human in rules.humans
        if human.ask_cost is not None
    }
    return options


def options_to_apply(problem: Problem, record: SolveRecord) -> dict[str, Any]:
    """Return the recorded options that change a problem, as `with_rules` takes them."""
    recorded = record.options
    check_keys("the policy's options", recorded, (*_MODELLING, *_LIMITS, "humans"))
    stated = _plain_options(problem)
    options = _criterion(problem, recorded) | _limits(problem, recorded)
    if "obey" in recorded and "obey" not in problem.given_options:
        options["obey"] = recorded["obey"]
    options = {name: value for name, value in options.items() if value != stated[name]}
    return _ask_costs(problem, stated, recorded) | options


def _criterion(problem: Problem, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Return `average` and `horizon`, of which each rules out the other."""
    given = problem.given_options
    options = {}
    for name, other in (("average", "horizon"), ("horizon", "average")):
        other_stands = other in given and is_set(getattr(problem.rules, other))
        if name not in recorded or name in given or other_stands:
            continue
        options[name] = recorded[name]
        if recorded[name]:
            options[other] = None if other == "horizon" else False
    return options


def _limits(problem: Problem, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recorded limits of the kinds that a problem neither states nor is rid of."""
    rules = problem.rules
    settled = problem.given_options | {name for name in _LIMITS if is_set(getattr(rules, name))}
    if "cap" in settled:
        settled |= {"cap_every"}
    if "memory" in settled and not rules.memory:
        settled |= {"max_memory"}
    if rules.average:  # where there is no total to limit
        settled |= {"max_asks"}
    return {name: recorded[name] for name in _LIMITS if name in recorded and name not in settled}


def _ask_costs(
    problem: Problem, stated: Mapping[str, Any], recorded: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `ask_cost` and the humans' own costs, which go together, unless they are as stated."""
    given = problem.given_options
    if "ask_cost" in given or recorded.keys().isdisjoint(("ask_cost", "humans")):
        return {}
    general = recorded.get("ask_cost", stated["ask_cost"])
    own = recorded.get("humans", {})
    check_keys("the policy's options: humans", own, problem.humans)
    if "humans" in given:
        own = own | stated["humans"]
    if general == stated["ask_cost"] and own == stated["humans"]:
        return {}
    return {"ask_cost": general} | ({"humans": own} if own else {})


def with_recorded(problem: Problem, record: SolveRecord, options: Mapping[str, Any]) -> Problem:
    """Return the problem with the options that `options_to_apply` gave."""
    if problem.rules.average and options.get("average") is False:  # so it states no discount
        problem = replace(problem, discount=record.discount)
    try:
        return with_rules(problem, **options)
    except InputError as error:
        solved = f"the policy was solved with {in_words(options)}"
        raise InputError(f"{solved}, which this problem cannot take: {error}") from None


def in_words(options: Mapping[str, Any]) -> str:
    """Return options as a phrase, such as ``ask_cost 0.04, average``."""
    phrases = []
    for name, value in options.items():
        if name == "humans":
            phrases.append("the humans' own ask costs")
        elif isinstance(value, Mapping):
            phrases.append(f"{name} by state")
        elif value is True:
            phrases.append(name)
        elif is_set(value):
            phrases.append(f"{name} {value}")
        else:
            phrases.append(f"no {name}")
    return ", ".join(phrases)


def differences(problem: Problem, record: SolveRecord) -> list[str]:
    """Return the parts in which a problem differs from the one that a policy was solved for."""
    if isinstance(record, ProblemRecord) and share_numbers(record.problem, problem):
        parts = []
    else:
        parts = differing_parts(record.fingerprint, fingerprint(problem))
    both_discount = not (problem.rules.average or record.options.get("average"))
    if both_discount and record.discount != problem.discount:
        parts.append("discount")
    return parts
