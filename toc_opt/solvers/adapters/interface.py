"""What an outside solver returns."""

from dataclasses import dataclass

from toc_opt.deadline import Stop
from toc_opt.support.arrays import FloatArray

SOLVER_INFINITY = 1e19
"""Solvers write infinity as 1e20 or more, so a number of this size is no bound."""

SEED_RANGE = 2**31
"""Solvers keep a seed in a signed 32-bit integer."""

SOLVER_GAP_SHARE = 0.5
"""The share of the user's gap that a solver is asked for.

The rest is left for the allowance on its bound, and for what its point loses in repair.
"""


@dataclass(frozen=True, eq=False)
class Result:
    """An outside solver's claim about a program.

    Attributes
    ----------
    stop, message
        Why it stopped, in our word and in its own.
    point : ndarray, optional
        Its best point, which may be infeasible.
    bound, bound_source : optional
        From an adapter, the solver's own bound, if it proves one by branching. From
        `solve_program`, a valid bound and what it rests on. Minus infinity means infeasible.
    duals, cone_duals : optional
        Multipliers, non-negative on ``<=`` rows. With `stop` "infeasible", a certificate.
    tolerance : float
        The solver's tolerance on reduced costs and on pruning, which its own bound is subject to.
    """

    stop: Stop
    message: str
    point: FloatArray | None = None
    bound: float | None = None
    duals: FloatArray | None = None
    cone_duals: tuple[FloatArray, ...] = ()
    tolerance: float = 1e-6
    bound_source: str | None = None
