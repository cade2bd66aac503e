"""Lifting and tightening the options of a problem, as `OPTION_TABLE` says."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from toc_opt.problems.constraints import Requirement, requirements_of
from toc_opt.problems.options import Options, simplest_forbidden
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import BoolArray


def _without_transitions(problem: Problem) -> BoolArray:
    """Return the (state, query, action) cells that stay forbidden whatever is lifted."""
    lacking = ~problem.defined_after.reshape(problem.pairs, -1)
    return np.asarray(problem.core.by_state @ lacking > 0).reshape(problem.allowed_after.shape)


def liftable(problem: Problem) -> list[Requirement]:
    """Return the requirements that could be the cause of infeasibility, general ones first."""
    requirements = [one for one in requirements_of(problem.rules) if one.row.may_conflict]
    requirements.sort(key=lambda one: one.label != "")
    if np.array_equal(_without_transitions(problem), ~problem.allowed_after):
        return [one for one in requirements if one.name != "forbidden"]
    return requirements


def lifted(problem: Problem, requirement: Requirement) -> Problem:
    """Return the problem without one requirement, to learn whether the rest can hold.

    That is a question about its tables, so it no longer counts as estimated.
    """
    options = requirement.row.field.cleared(problem.rules, requirement.label)
    if requirement.name == "forbidden":
        options = replace(options, forbidden=simplest_forbidden(_without_transitions(problem)))
    return replace(problem, rules=options, counts=None)


def with_tighter_limits(problem: Problem, amounts: Mapping[str, float]) -> Problem:
    """Return the problem with some constraints tighter, or the same object if it has none of them.

    Parameters
    ----------
    problem : Problem
    amounts : mapping
        By the constraint's name, in the units of its limit. The overall budget belongs to a solve
        and not to the problem, so "budget" is passed over.
    """
    options = problem.rules
    for requirement in requirements_of(problem.rules):
        row = requirement.row
        for attribute, constraint in requirement.constraints(problem.queries).items():
            if constraint.name in amounts:
                moved = constraint.limit - constraint.side * amounts[constraint.name]
                limit = max(moved, row.lowest_limit)
                options = row.field.changed(options, requirement.label, {attribute: limit})
    return problem if options is problem.rules else replace(problem, rules=options)


def free_to_ask(options: Options, *, ever_asks: bool) -> Options:
    """Return only the options that bind the agent that always asks, or the one that never does."""
    for requirement in requirements_of(options):
        if not requirement.row.binds_fixed_asking(requirement.holder, ever_asks=ever_asks):
            options = requirement.row.field.cleared(options, requirement.label)
    return options


def with_fixed_asking(problem: Problem, *, ever_asks: bool) -> Problem:
    """Return the problem of the agent that asks in every state, or in none."""
    options = free_to_ask(problem.rules, ever_asks=ever_asks)
    everywhere = np.ones(len(problem.states), dtype=bool)
    if ever_asks:
        return replace(problem, rules=replace(options, must_ask=everywhere))
    return replace(problem, rules=replace(options, never_ask=everywhere))


def unplannable(options: Options) -> list[str]:
    """Return the names of the options in force to which a controller cannot be held."""
    rows = [requirement.row for requirement in requirements_of(options)]
    return sorted({row.field.name for row in rows if not row.plannable})
