"""The confidence with which the limits of an estimated problem must hold."""

from toc_opt.errors import InputError
from toc_opt.learning.counts import check_identified
from toc_opt.problems.margins import NO_MARGIN
from toc_opt.problems.problem import Problem
from toc_opt.support.validation import checked_number

USUAL_CONFIDENCE = 0.95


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
