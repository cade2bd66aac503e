"""The time limit of a call whose user gave none."""

import math

import numpy as np

from toc_opt.models.extension import Extension
from toc_opt.problems.problem import Problem
from toc_opt.solvers.backends import backend_named
from toc_opt.support.validation import checked_number

NONCONVEX_SECONDS = 60.0
"""The default for nonconvex and integer programs, whose proofs can take for ever."""


def finite_seconds(time_limit: float | None) -> float:
    """Return the time limit of work that always has one."""
    if time_limit is None:
        return NONCONVEX_SECONDS
    return checked_number("time limit", time_limit, 0)


def seconds_for(
    problem: Problem,
    time_limit: float | None,
    backend: str = "auto",
    formulation: str | None = None,
    *,
    extension: Extension | None = None,
) -> float:
    """Return the time limit in force. By default a convex program has none."""
    if time_limit == math.inf:
        return math.inf
    if time_limit is not None:
        return finite_seconds(time_limit)
    if extension is not None and any(np.any(block.integer) for block in extension.columns):
        return NONCONVEX_SECONDS
    linear_problem = problem.reduced.core.fresh and not problem.rules.deterministic
    searches = backend != "auto" and backend_named(backend).searches
    linear_method = not searches and formulation in (None, "lp")
    return math.inf if linear_problem and linear_method else NONCONVEX_SECONDS
