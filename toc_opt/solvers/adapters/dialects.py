"""How each solver spells the shared options, and reports its outcome.

Pyomo and CVXPY translate statuses loosely, and may fill a bound with the objective. So both are
read from the solver's own model wherever that can be reached.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toc_opt.deadline import Stop
from toc_opt.errors import InputError, NotInstalledError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.adapters.trust import smallest_number
from toc_opt.solvers.settings import Settings

SCIP_STOPS: dict[str, Stop] = {
    "optimal": "converged",
    "gaplimit": "converged",
    "infeasible": "infeasible",
    "timelimit": "time_limit",
    "userinterrupt": "interrupted",
    "nodelimit": "limit",
    "totalnodelimit": "limit",
    "stallnodelimit": "limit",
    "memlimit": "limit",
    "sollimit": "limit",
    "bestsollimit": "limit",
    "restartlimit": "limit",
    "primallimit": "limit",
    "duallimit": "limit",
}
GUROBI_STOPS: dict[int, Stop] = {
    2: "converged",
    3: "infeasible",
    4: "infeasible",  # or unbounded, which no formulation is
    9: "time_limit",
    11: "interrupted",
    18: "local_optimum",
    19: "local_infeasible",
    # A cutoff, a suboptimal end, and limits on iterations, nodes, solutions, work and memory.
    **dict.fromkeys((6, 7, 8, 10, 13, 15, 16, 17), "limit"),
}
CPLEX_STOPS: dict[int, Stop] = {
    **dict.fromkeys((1, 101, 102), "converged"),
    **dict.fromkeys((3, 4, 103, 119), "infeasible"),
    **dict.fromkeys((11, 107, 108), "time_limit"),
    **dict.fromkeys((13, 113, 114), "interrupted"),
    **dict.fromkeys((10, 12, 25, 104, 105, 106, 111, 112, 131, 132), "limit"),
}
XPRESS_STOPS: dict[int, Stop] = {
    1: "time_limit",
    2: "interrupted",
    5: "converged",
    10: "converged",
    9: "interrupted",
    **dict.fromkeys((3, 4, 6, 8, 14), "limit"),
}
"""By STOPSTATUS, which is 0 for a solve that ran to its end."""


def _gurobi(model: Any) -> Result:
    stop = GUROBI_STOPS.get(model.Status, "failed")
    # A nonconvex program counts as a MIP, unless it was only solved locally.
    branched = (model.NumIntVars or model.NumQConstrs) and model.Status not in (6, 13, 18, 19)
    bound = getattr(model, "ObjBound", None) if branched else None
    return Result(stop, f"Gurobi status {model.Status}", bound=bound, tolerance=1e-7)


def _cplex(model: Any) -> Result:
    solution = model.solution
    stop = CPLEX_STOPS.get(solution.get_status(), "failed")
    branched = solution.get_status() > 100 and stop not in ("failed", "infeasible")
    bound = solution.MIP.get_best_objective() if branched else None
    return Result(stop, solution.get_status_string(), bound=bound, tolerance=1e-7)


def _xpress(problem: Any) -> Result:
    facts = problem.attributes
    stopped, solved = int(facts.stopstatus), int(facts.solstatus)
    ends: dict[int, Stop] = {1: "converged", 2: "limit", 3: "infeasible"}
    stop = XPRESS_STOPS.get(stopped, "failed") if stopped else ends.get(solved, "failed")
    # Until the root LP is solved, BESTBOUND holds no bound.
    branched = facts.originalmipents and int(facts.mipstatus) in (2, 3, 4, 6)
    message = f"Xpress stop status {stopped}, solution status {solved}"
    return Result(stop, message, bound=facts.bestbound if branched else None, tolerance=1e-7)


def _scip(model: Any) -> Result:
    status = model.getStatus()
    return Result(
        SCIP_STOPS.get(status, "failed"), status, bound=model.getDualbound(), tolerance=1e-7
    )


@dataclass(frozen=True)
class Dialect:
    """One solver's ways.

    Attributes
    ----------
    seconds : tuple of str
        Its option for the time limit, then any other names for that.
    gap : tuple of str
        The same for the relative gap.
    tight : mapping
        Options without which its own bound would be looser or less safe than we take it to be.
    outcome : callable, optional
        Reads the stop, message and bound from its own model.
    careful, careful_below
        Further options for programs that need branching and have coefficients below that size.
    """

    seconds: tuple[str, ...] = ()
    gap: tuple[str, ...] = ()
    tight: Mapping[str, Any] = field(default_factory=dict)
    outcome: Callable[[Any], Result] | None = None
    careful: Mapping[str, Any] = field(default_factory=dict)
    careful_below: float = 1e-4

    def options(
        self, given: Mapping[str, Any], settings: Settings, program: Program
    ) -> dict[str, Any]:
        """Return the user's options with ours. Theirs win, but never lengthen the time limit."""

        def spelled(*names: str) -> str | None:
            return next((own for own in given if _plain(own) in map(_plain, names)), None)

        options = {name: value for name, value in self.tight.items() if not spelled(name)}
        if self.careful and program.branching and smallest_number(program) < self.careful_below:
            options |= self.careful
        if self.gap and program.branching and not spelled(*self.gap):
            options[self.gap[0]] = min(settings.gap / 2, 1.0)
        options |= given
        if self.seconds and (seconds := max(0.95 * settings.deadline.remaining, 0.01)) < 1e9:
            name = spelled(*self.seconds) or self.seconds[0]
            try:
                if not 0 < float(options.get(name, math.inf)) < seconds:
                    options[name] = seconds
            except (TypeError, ValueError):
                raise InputError(
                    f"the option {name} is {given[name]!r}; expected seconds"
                ) from None
        return options


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace(".", "")


DIALECTS = {
    "gurobi": Dialect(
        ("TimeLimit",),
        ("MIPGap",),
        {"FeasibilityTol": 1e-8, "OptimalityTol": 1e-8, "IntFeasTol": 1e-8},
        _gurobi,
    ),
    "cplex": Dialect(
        ("timelimit",),
        ("mip.tolerances.mipgap", "mipgap"),
        {
            "mip.tolerances.absmipgap": 0.0,
            "mip.tolerances.integrality": 1e-8,
            "simplex.tolerances.feasibility": 1e-8,
            "simplex.tolerances.optimality": 1e-8,
        },
        _cplex,
    ),
    "xpress": Dialect(
        ("timelimit",),
        ("miprelstop", "mipgap"),
        # By default its bound leaves out nodes within 1e-4 of its best point.
        {
            "miprelcutoff": 0.0,
            "mipaddcutoff": 0.0,
            "feastol": 1e-8,
            "optimalitytol": 1e-8,
            "miptol": 1e-8,
        },
        _xpress,
    ),
    "scip": Dialect(
        ("limits/time",),
        ("limits/gap",),
        # Its objective can overstate what its policy earns by this tolerance times the horizon.
        {"numerics/feastol": 1e-7},
        _scip,
        # Aggregating through a coefficient of 1e-5 has been seen to cut off the optimum.
        careful={"presolving/donotaggr": True, "presolving/donotmultaggr": True},
    ),
    "highs": Dialect(
        ("time_limit",),
        ("mip_rel_gap",),
        {
            "mip_abs_gap": 0.0,
            "mip_feasibility_tolerance": 1e-9,
            "primal_feasibility_tolerance": 1e-9,
            "dual_feasibility_tolerance": 1e-9,
        },
        careful={"presolve": "off"},
        careful_below=2.0,  # always
    ),
    "cbc": Dialect(("sec", "seconds"), ("ratioGap", "ratio"), {"increment": 1e-9}),
    "glpk": Dialect(("tmlim",)),  # it reports no bound when it stops at a gap
    "ipopt": Dialect(("max_cpu_time",)),
    "baron": Dialect(("MaxTime",), ("EpsR",)),
    "mosek": Dialect(("MSK_DPAR_OPTIMIZER_MAX_TIME",), ("MSK_DPAR_MIO_TOL_REL_GAP",)),
    "scipy": Dialect(("time_limit",), ("mip_rel_gap",)),
    "osqp": Dialect(("time_limit",)),
    "scs": Dialect(("time_limit_secs",), tight={"eps_abs": 1e-7, "eps_rel": 1e-7}),
    "clarabel": Dialect(
        ("time_limit",),
        tight={"tol_feas": 1e-10, "tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "accept_unknown": True},
    ),
}


def failure(name: str, error: Exception, settings: Settings) -> Result:
    """Return the result of a solver that raised, or raise if the cause is the user's to mend."""
    text = " ".join(str(error).split())
    if any(word in text.lower() for word in ("licens", "licenc", "community edition")):
        raise NotInstalledError(f"{name} has no licence for this program: {text}") from None
    if settings.options and not settings.deadline.passed:
        options = dict(settings.options)
        raise InputError(f"{name} failed with the options {options}: {text}") from None
    return Result(settings.deadline.stop("failed"), f"{type(error).__name__}: {text}")


def within_gap(value: float | None, gap: float) -> float | None:
    """Return the bound that "optimal" implies, from a solver that gives none but was set a gap."""
    return None if value is None or gap >= 1 else value + abs(value) * gap / (1 - gap)


def own_bound(stop: Stop, bound: float | None) -> float | None:
    """Return a maximising solver's bound, without the huge numbers that stand for none."""
    if stop == "infeasible":
        return -math.inf
    sound = stop not in ("failed", "local_optimum", "local_infeasible")
    return float(bound) if sound and bound is not None and abs(bound) < 1e19 else None
