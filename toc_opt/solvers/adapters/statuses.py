"""Each solver's own statuses in our words, and how to read its outcome from its own model.

Pyomo and CVXPY translate statuses loosely, and may fill a bound with the objective. So both are
read from the solver's own model wherever that can be reached. A status that is in no table here
counts as "failed".
"""

import math
from typing import Any, NamedTuple

from toc_opt.deadline import Stop
from toc_opt.errors import InputError, NotInstalledError
from toc_opt.solvers.adapters.interface import SOLVER_INFINITY, Result
from toc_opt.solvers.settings import Settings

PROOF_TOLERANCE = 1e-7
"""What the own bounds of SCIP, Gurobi, CPLEX and Xpress are subject to, under our options."""

HIGHS_PROOF_TOLERANCE = 1e-8
"""The same for HiGHS, whose tolerances we set tighter still."""


class NativeStatus(NamedTuple):
    """A numbered status: the solver's name for it, ours, and whether a search then has a bound."""

    name: str
    stop: Stop
    has_bound: bool = False


UNLISTED = NativeStatus("", "failed")

# No formulation is unbounded, so "infeasible or unbounded" means infeasible in every table. For a
# program that a user extended, `solve_program` tells the two apart.

HIGHS_STOPS: dict[str, Stop] = {
    "kOptimal": "converged",
    "kInfeasible": "infeasible",
    "kUnboundedOrInfeasible": "infeasible",
    "kTimeLimit": "time_limit",
    "kInterrupt": "interrupted",
    "kHighsInterrupt": "interrupted",
    "kIterationLimit": "limit",
    "kSolutionLimit": "limit",
    "kMemoryLimit": "limit",
}

SCIP_STOPS: dict[str, Stop] = {
    "optimal": "converged",
    "gaplimit": "converged",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "unbounded",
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

IPOPT_STATUSES = {
    0: NativeStatus("Solve_Succeeded", "local_optimum"),
    1: NativeStatus("Solved_To_Acceptable_Level", "local_optimum"),
    2: NativeStatus("Infeasible_Problem_Detected", "local_infeasible"),
    -1: NativeStatus("Maximum_Iterations_Exceeded", "limit"),
    -4: NativeStatus("Maximum_CpuTime_Exceeded", "time_limit"),
    -5: NativeStatus("Maximum_WallTime_Exceeded", "time_limit"),
}

GUROBI_STATUSES = {
    2: NativeStatus("OPTIMAL", "converged", has_bound=True),
    3: NativeStatus("INFEASIBLE", "infeasible"),
    4: NativeStatus("INF_OR_UNBD", "infeasible"),
    5: NativeStatus("UNBOUNDED", "unbounded"),
    6: NativeStatus("CUTOFF", "limit"),
    7: NativeStatus("ITERATION_LIMIT", "limit", has_bound=True),
    8: NativeStatus("NODE_LIMIT", "limit", has_bound=True),
    9: NativeStatus("TIME_LIMIT", "time_limit", has_bound=True),
    10: NativeStatus("SOLUTION_LIMIT", "limit", has_bound=True),
    11: NativeStatus("INTERRUPTED", "interrupted", has_bound=True),
    13: NativeStatus("SUBOPTIMAL", "limit"),
    15: NativeStatus("USER_OBJ_LIMIT", "limit", has_bound=True),
    16: NativeStatus("WORK_LIMIT", "limit", has_bound=True),
    17: NativeStatus("MEM_LIMIT", "limit", has_bound=True),
    18: NativeStatus("LOCALLY_OPTIMAL", "local_optimum"),
    19: NativeStatus("LOCALLY_INFEASIBLE", "local_infeasible"),
}

CPLEX_STATUSES = {
    # After an LP.
    1: NativeStatus("optimal", "converged"),
    3: NativeStatus("infeasible", "infeasible"),
    4: NativeStatus("infeasible_or_unbounded", "infeasible"),
    10: NativeStatus("abort_iteration_limit", "limit"),
    11: NativeStatus("abort_time_limit", "time_limit"),
    12: NativeStatus("abort_obj_limit", "limit"),
    13: NativeStatus("abort_user", "interrupted"),
    25: NativeStatus("abort_dettime_limit", "limit"),
    # After branching. Beside a limit, "infeasible" means only that it has found no point.
    101: NativeStatus("MIP_optimal", "converged", has_bound=True),
    102: NativeStatus("optimal_tolerance", "converged", has_bound=True),
    103: NativeStatus("MIP_infeasible", "infeasible"),
    104: NativeStatus("solution_limit", "limit", has_bound=True),
    105: NativeStatus("node_limit_feasible", "limit", has_bound=True),
    106: NativeStatus("node_limit_infeasible", "limit", has_bound=True),
    107: NativeStatus("MIP_time_limit_feasible", "time_limit", has_bound=True),
    108: NativeStatus("MIP_time_limit_infeasible", "time_limit", has_bound=True),
    111: NativeStatus("mem_limit_feasible", "limit", has_bound=True),
    112: NativeStatus("mem_limit_infeasible", "limit", has_bound=True),
    113: NativeStatus("MIP_abort_feasible", "interrupted", has_bound=True),
    114: NativeStatus("MIP_abort_infeasible", "interrupted", has_bound=True),
    119: NativeStatus("MIP_infeasible_or_unbounded", "infeasible"),
    131: NativeStatus("MIP_dettime_limit_feasible", "limit", has_bound=True),
    132: NativeStatus("MIP_dettime_limit_infeasible", "limit", has_bound=True),
}

XPRESS_STOP_STATUSES = {
    1: NativeStatus("TIMELIMIT", "time_limit"),
    2: NativeStatus("CTRLC", "interrupted"),
    3: NativeStatus("NODELIMIT", "limit"),
    4: NativeStatus("ITERLIMIT", "limit"),
    5: NativeStatus("MIPGAP", "converged"),
    6: NativeStatus("SOLLIMIT", "limit"),
    8: NativeStatus("MEMORYERROR", "limit"),
    9: NativeStatus("USER", "interrupted"),
    10: NativeStatus("SOLVECOMPLETE", "converged"),
    14: NativeStatus("WORKLIMIT", "limit"),
}
_XPRESS_NOT_STOPPED = 0
"""The stop status of a solve that ran to its end. Its solution status then says how it ended."""

XPRESS_SOLUTION_STATUSES = {
    1: NativeStatus("OPTIMAL", "converged"),
    2: NativeStatus("FEASIBLE", "limit"),
    3: NativeStatus("INFEASIBLE", "infeasible"),
}

XPRESS_MIP_STATUSES_WITH_BOUND = {2: "LP_OPTIMAL", 3: "NO_SOL_FOUND", 4: "SOLUTION", 6: "OPTIMAL"}
"""Until the root LP is solved, its attribute ``bestbound`` holds no bound."""


def gurobi_outcome(model: Any) -> Result:
    status = GUROBI_STATUSES.get(model.Status, UNLISTED)
    branched = model.NumIntVars > 0 or model.NumQConstrs > 0
    bound = getattr(model, "ObjBound", None) if branched and status.has_bound else None
    message = f"Gurobi status {model.Status}"
    return Result(status.stop, message, bound=bound, tolerance=PROOF_TOLERANCE)


def cplex_outcome(model: Any) -> Result:
    solution = model.solution
    status = CPLEX_STATUSES.get(solution.get_status(), UNLISTED)
    bound = solution.MIP.get_best_objective() if status.has_bound else None
    return Result(status.stop, solution.get_status_string(), bound=bound, tolerance=PROOF_TOLERANCE)


def xpress_outcome(problem: Any) -> Result:
    attributes = problem.attributes
    stop_status = int(attributes.stopstatus)
    solution_status = int(attributes.solstatus)
    if stop_status == _XPRESS_NOT_STOPPED:
        status = XPRESS_SOLUTION_STATUSES.get(solution_status, UNLISTED)
    else:
        status = XPRESS_STOP_STATUSES.get(stop_status, UNLISTED)
    branched = attributes.originalmipents > 0
    has_bound = branched and int(attributes.mipstatus) in XPRESS_MIP_STATUSES_WITH_BOUND
    bound = attributes.bestbound if has_bound else None
    message = f"Xpress stop status {stop_status}, solution status {solution_status}"
    return Result(status.stop, message, bound=bound, tolerance=PROOF_TOLERANCE)


def scip_outcome(model: Any) -> Result:
    status = model.getStatus()
    stop = SCIP_STOPS.get(status, "failed")
    return Result(stop, status, bound=model.getDualbound(), tolerance=PROOF_TOLERANCE)


def failure(name: str, error: Exception, settings: Settings) -> Result:
    """Return the result of a solver that raised, or raise if the cause is the user's to mend."""
    text = " ".join(str(error).split())
    unlicensed = any(word in text.lower() for word in ("licens", "licenc", "community edition"))
    if unlicensed:
        raise NotInstalledError(f"{name} has no licence for this program: {text}") from None
    if settings.options and not settings.deadline.passed:
        options = dict(settings.options)
        raise InputError(f"{name} failed with the options {options}: {text}") from None
    return Result(settings.deadline.stop("failed"), f"{type(error).__name__}: {text}")


def bound_within_gap(value: float | None, gap: float) -> float | None:
    """Return the bound that "optimal" implies, from a solver that gives none but was set a gap.

    The gap may be relative to the bound: ``bound - value <= gap * |bound|``.
    """
    if value is None or gap >= 1:
        return None
    return value + abs(value) * gap / (1 - gap)


def own_bound(stop: Stop, bound: float | None) -> float | None:
    """Return a maximising solver's bound, without the huge numbers that stand for none."""
    if stop == "infeasible":
        return -math.inf
    if bound is None or stop in ("failed", "unbounded", "local_optimum", "local_infeasible"):
        return None
    return float(bound) if abs(bound) < SOLVER_INFINITY else None
