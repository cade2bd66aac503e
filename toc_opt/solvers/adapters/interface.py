"""What an outside solver returns."""

from dataclasses import dataclass

from toc_opt.deadline import Stop
from toc_opt.support.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Result:
    """An outside solver's claim about a program.

    Attributes
    ----------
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
