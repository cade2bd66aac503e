"""How each solver spells the shared options, and which of its own we set."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toc_opt.errors import InputError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters import statuses
from toc_opt.solvers.adapters.interface import SOLVER_GAP_SHARE, Result
from toc_opt.solvers.adapters.trust import smallest_number
from toc_opt.solvers.settings import Settings

_SOLVER_TIME_SHARE = 0.95
"""The share of the time left that a solver gets. The rest is for handing its point back."""

SHORTEST_LIMIT = 0.01
"""In seconds. Some solvers take a limit of zero for no limit."""

_LONGEST_LIMIT = 1e9
"""In seconds. So long a limit is left out, as if there were none."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One solver's names for the shared options, and the options that we add.

    Attributes
    ----------
    seconds : tuple of str
        Its option for the time limit, then any other names for that.
    gap : tuple of str
        The same for the relative gap.
    tight : mapping
        Options without which its own bound would be looser or less safe than we take it to be.
    careful, careful_below
        Further options for programs that need branching and have a coefficient below that size,
        relative to the largest in its row.
    outcome : callable, optional
        Reads the stop, message and bound from its own model.
    """

    seconds: tuple[str, ...] = ()
    gap: tuple[str, ...] = ()
    tight: Mapping[str, Any] = field(default_factory=dict)
    careful: Mapping[str, Any] = field(default_factory=dict)
    careful_below: float = math.inf
    outcome: Callable[[Any], Result] | None = None

    def options(
        self, given: Mapping[str, Any], settings: Settings, program: Program
    ) -> dict[str, Any]:
        """Return the user's options with ours. Theirs win, but never lengthen the time limit."""
        ours = {name: value for name, value in self.tight.items() if not _spelling(given, name)}
        if program.branching or (program.vector_cones and self.outcome):
            if self.careful and smallest_number(program) < self.careful_below:
                ours |= self.careful
            if self.gap and not _spelling(given, *self.gap):
                ours[self.gap[0]] = min(SOLVER_GAP_SHARE * settings.gap, 1.0)
        return ours | dict(given) | self._time_limit(given, settings.deadline.remaining)

    def _time_limit(self, given: Mapping[str, Any], remaining: float) -> dict[str, float]:
        """Return the option that stops the solver in time, unless the user's own already does."""
        seconds = max(_SOLVER_TIME_SHARE * remaining, SHORTEST_LIMIT)
        if not self.seconds or seconds >= _LONGEST_LIMIT:
            return {}
        name = _spelling(given, *self.seconds) or self.seconds[0]
        try:
            users_seconds = float(given.get(name, math.inf))
        except (TypeError, ValueError):
            raise InputError(f"the option {name} is {given[name]!r}; expected seconds") from None
        return {} if 0 < users_seconds < seconds else {name: seconds}


def _spelling(given: Mapping[str, Any], *names: str) -> str | None:
    """Return the user's spelling of an option with any of these names, if they gave it."""
    wanted = {_folded(name) for name in names}
    return next((name for name in given if _folded(name) in wanted), None)


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace(".", "")


DIALECTS = {
    "gurobi": Dialect(
        seconds=("TimeLimit",),
        gap=("MIPGap",),
        tight={"FeasibilityTol": 1e-8, "OptimalityTol": 1e-8, "IntFeasTol": 1e-8},
        outcome=statuses.gurobi_outcome,
    ),
    "cplex": Dialect(
        seconds=("timelimit",),
        gap=("mip.tolerances.mipgap", "mipgap"),
        tight={
            "mip.tolerances.absmipgap": 0.0,
            "mip.tolerances.integrality": 1e-8,
            "simplex.tolerances.feasibility": 1e-8,
            "simplex.tolerances.optimality": 1e-8,
        },
        outcome=statuses.cplex_outcome,
    ),
    "xpress": Dialect(
        seconds=("timelimit",),
        gap=("miprelstop", "mipgap"),
        # By default its bound leaves out nodes within 1e-4 of its best point.
        tight={
            "miprelcutoff": 0.0,
            "mipaddcutoff": 0.0,
            "feastol": 1e-8,
            "optimalitytol": 1e-8,
            "miptol": 1e-8,
        },
        outcome=statuses.xpress_outcome,
    ),
    "scip": Dialect(
        seconds=("limits/time",),
        gap=("limits/gap",),
        # Its objective can overstate what its policy earns by this tolerance times the horizon.
        tight={"numerics/feastol": 1e-7},
        # Aggregating through a coefficient of 1e-5 has been seen to cut off the optimum.
        careful={"presolving/donotaggr": True, "presolving/donotmultaggr": True},
        careful_below=1e-4,
        outcome=statuses.scip_outcome,
    ),
    "highs": Dialect(
        seconds=("time_limit",),
        gap=("mip_rel_gap",),
        tight={
            "mip_abs_gap": 0.0,
            "mip_feasibility_tolerance": 1e-9,
            "primal_feasibility_tolerance": 1e-9,
            "dual_feasibility_tolerance": 1e-9,
        },
        careful={"presolve": "off"},
    ),
    "cbc": Dialect(
        seconds=("sec", "seconds"), gap=("ratioGap", "ratio"), tight={"increment": 1e-9}
    ),
    "glpk": Dialect(seconds=("tmlim",)),  # it reports no bound when it stops at a gap
    "ipopt": Dialect(seconds=("max_cpu_time",)),
    "baron": Dialect(seconds=("MaxTime",), gap=("EpsR",)),
    "mosek": Dialect(seconds=("MSK_DPAR_OPTIMIZER_MAX_TIME",), gap=("MSK_DPAR_MIO_TOL_REL_GAP",)),
    "scipy": Dialect(seconds=("time_limit",), gap=("mip_rel_gap",)),
    "osqp": Dialect(seconds=("time_limit",)),
    "scs": Dialect(seconds=("time_limit_secs",), tight={"eps_abs": 1e-7, "eps_rel": 1e-7}),
    "clarabel": Dialect(
        seconds=("time_limit",),
        tight={"tol_feas": 1e-10, "tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "accept_unknown": True},
    ),
}
"""By the solver's name in lower case.

The tolerances of a solver that branches are at most those that `statuses` claims for its proofs.
"""


def dialect_of(solver: str) -> Dialect:
    """Return a solver's dialect. One that is not listed gets only the user's options."""
    return DIALECTS.get(solver, Dialect())
