"""Margins: how far inside its limits a policy stays, because the problem is only an estimate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toc_opt.errors import InputError
from toc_opt.problems.option_changes import with_tighter_limits
from toc_opt.problems.problem import Problem
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import percent, shown

NO_MARGIN = 0.5
"""The confidence of a policy that just meets its limits in the fitted model."""

USUAL_CONFIDENCE = 0.95


def checked_confidence(confidence: float | None) -> float:
    """Return the confidence that was asked for, or else the usual one."""
    if confidence is None:
        return USUAL_CONFIDENCE
    if not NO_MARGIN <= checked_number("confidence", confidence) < 1:
        raise InputError(f"confidence is {confidence!r}; expected at least 0.5 and below 1")
    return float(confidence)


def tightened(
    problem: Problem, budget: float, amounts: Mapping[str, float]
) -> tuple[Problem, float]:
    """Return the problem and budget with each named constraint tighter by so much."""
    return with_tighter_limits(problem, amounts), max(budget - amounts.get("budget", 0.0), 0.0)


@dataclass(frozen=True)
class Margin:
    """By how much constraints were tightened, so that each holds in truth with `confidence`.

    Attributes
    ----------
    amounts : mapping
        By the constraint's name. One that needs no margin is left out.
    failure : str, optional
        Why the confidence is not assured, if it is not.
    cut_short : bool
        Whether the time limit or Ctrl-C left fewer resamples or solves than were wanted, so that
        another run may find other amounts.
    optimism : tuple of float, optional
        For each constraint, the part that comes from choosing a policy on the log, if that was
        measured. It serves again for a policy that is made from the first.
    """

    confidence: float
    amounts: Mapping[str, float] = field(default_factory=dict)
    failure: str | None = None
    cut_short: bool = False
    optimism: tuple[float, ...] | None = field(default=None, repr=False)

    def exceeds(self, other: "Margin") -> bool:
        """Return whether it is wider than another on any constraint."""
        return any(amount > other.amounts.get(name, 0.0) for name, amount in self.amounts.items())

    def to_dict(self) -> dict[str, Any]:
        return {
            "confidence": self.confidence,
            "amounts": dict(self.amounts),
            "failure": self.failure,
        }

    def __str__(self) -> str:
        sizes = ", ".join(_in_words(name, amount) for name, amount in self.amounts.items())
        if self.failure:
            return f"{sizes or 'none'}; the true limits may be broken, because {self.failure}"
        if self.confidence == NO_MARGIN:
            return "none, so a limit that is just met is broken in truth about half the time"
        text = (
            f"{sizes or 'none needed'}, for {percent(self.confidence)} confidence that each "
            "limit holds in truth"
        )
        return f"{text} (the search for it was cut short)" if self.cut_short else text


def _in_words(constraint: str, amount: float) -> str:
    if constraint == "budget":
        return f"{100 * amount:.2g} points of budget"
    three_digits = float(f"{amount:.3g}")
    return f"{shown(three_digits)} on {constraint}"
