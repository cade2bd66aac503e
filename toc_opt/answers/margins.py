"""Margins: how far inside its limits a policy stays, because the problem is only an estimate."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from toc_opt.errors import InputError
from toc_opt.learning.counts import check_identified
from toc_opt.problems.problem import Problem
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import percent, shown

USUAL_CONFIDENCE = 0.95
NO_MARGIN = 0.5
"""The confidence of a policy that just meets its limits in the fitted model."""


def confidence_for(problem: Problem, confidence: float | None) -> float | None:
    """Return the confidence in force, or None for a problem that was not estimated.

    Parameters
    ----------
    problem : Problem
        It is refused if its rules allow what its log cannot judge.
    confidence : float, optional
        The level that the user asked for.
    """
    check_identified(problem)
    if confidence is None:
        return None if problem.counts is None else USUAL_CONFIDENCE
    if not NO_MARGIN <= checked_number("confidence", confidence) < 1:
        raise InputError(f"confidence is {confidence!r}; expected at least 0.5 and below 1")
    if problem.counts is None:
        raise InputError("confidence needs a problem from toc-opt estimate, which keeps its counts")
    return float(confidence)


def tightened(
    problem: Problem, budget: float, amounts: Mapping[str, float]
) -> tuple[Problem, float]:
    """Return the problem and budget with each named constraint tighter by so much.

    Parameters
    ----------
    problem : Problem
    budget : float
    amounts : mapping
        By the constraint's name, in the units of its limit. Caps hold whatever is true, and need
        none.
    """

    def moved(limit: float | None, name: str, direction: int) -> float | None:
        return None if limit is None else limit + direction * amounts.get(name, 0.0)

    def fewer(asks: float, name: str) -> float:
        return max(asks - amounts.get(name, 0.0), 0.0)

    rules = problem.rules
    if amounts.keys() - {"budget"}:
        rules = replace(
            rules,
            max_asks=rules.max_asks and fewer(rules.max_asks, "max_asks"),
            humans=tuple(
                replace(own, budget=own.budget and fewer(own.budget, f"human_budget[{own.name}]"))
                for own in rules.humans
            ),
            groups=tuple(
                replace(group, budget=fewer(group.budget, f"group[{group.name}]"))
                for group in rules.groups
            ),
            limits=tuple(
                replace(
                    limit,
                    at_most=moved(limit.at_most, f"at_most[{limit.name}]", -1),
                    at_least=moved(limit.at_least, f"at_least[{limit.name}]", 1),
                )
                for limit in rules.limits
            ),
        )
        problem = replace(problem, rules=rules)
    return problem, fewer(budget, "budget")


@dataclass(frozen=True)
class Margin:
    """By how much constraints were tightened, so that each holds in truth with `confidence`.

    Attributes
    ----------
    amounts : mapping
        By the constraint's name. One that needs no margin is left out.
    failure : str, optional
        Why the confidence is not assured, if it is not.
    """

    confidence: float
    amounts: Mapping[str, float] = field(default_factory=dict)
    failure: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        sizes = ", ".join(
            f"{100 * amount:.2g} points of budget"
            if name == "budget"
            else f"{shown(float(f'{amount:.3g}'))} on {name}"
            for name, amount in self.amounts.items()
        )
        if self.failure:
            return f"{sizes or 'none'}; the true limits may be broken, because {self.failure}"
        if self.confidence == NO_MARGIN:
            return "none, so a limit that is just met is broken in truth about half the time"
        return (
            f"{sizes or 'none needed'}, for {percent(self.confidence)} confidence that each "
            "limit holds in truth"
        )


def margin_of(solution: Any) -> Margin | None:
    """Return ``solution.margin``."""
    margin: Margin | None = solution.margin
    return margin
