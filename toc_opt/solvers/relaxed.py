"""The `rlt` and `sdp` backends: a bound from a relaxation, and a policy rounded from it.

A small relaxation is written out in full for an outside solver. A larger one keeps the rows that
`Lifting` gives, and is solved by our own splitting method.
"""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.informed import InformedBound
from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import InputError, NotInstalledError, UnsuitableError
from toc_opt.models.catalogue import formulation_of
from toc_opt.models.lifting import Lifting
from toc_opt.models.moments import estimate, is_small
from toc_opt.solvers.bounds import informed, rlt_dual
from toc_opt.solvers.bounds.splitting import MOST_ENTRIES, BlockSdp, DenseSdp, Rlt, Splitting
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.outside import solve_formulation
from toc_opt.solvers.settings import Settings
from toc_opt.support.parallel import one_blas_thread

# Beyond these sizes a first-order method is quicker.
_MOST_DENSE = {"MOSEK": 3e7, "CLARABEL": 3e5}
_MOST_STEPS = 30_000
_COPY_SWEEPS = 2000
_LAST_SECONDS = 0.2
"""What the policy and a crude bound are each given, even when time is up."""


def _climbing(deadline: Deadline, fraction: float) -> Deadline:
    late = fraction * deadline.remaining < _LAST_SECONDS
    return Deadline(_LAST_SECONDS) if late else deadline.part(fraction)


def _rounded(answer: Answer, best: Incumbent, deadline: Deadline) -> Answer:
    """Climb from the policy of a relaxation's first moments, and make sure of some bound."""
    core = best.core
    best.offer(answer.table)
    start = answer.table if answer.table and best.table else starting_table(core)
    best.offer(start)
    best.offer(Ascent(core, _climbing(deadline, 1.0)).climb(start))
    answer = replace(answer, table=best.table)
    # The dual of a solve cut short can be far too weak, or absent.
    if (answer.stop != "converged" or answer.bound is None) and not core.fresh:
        free, brief = np.zeros(len(core.rows)), Deadline(_LAST_SECONDS)
        bounds = informed.informed_bounds(InformedBound(core.mdp), core, free, 0, brief)
        crude = next((bound.value for bound in bounds), np.inf)
        if crude < (np.inf if answer.bound is None else answer.bound):
            return replace(answer, bound=crude, bound_source=informed.SOURCE)
    return answer


def _written_out(adapter: str, name: str, core: Core, settings: Settings) -> Answer:
    """Give the relaxation to an outside solver. A fresh problem gets its exact LP instead."""
    deadline = settings.deadline
    formulation = formulation_of(core, "lp" if core.fresh else name)
    built = deadline.elapsed
    answer = solve_formulation(adapter, formulation, replace(settings, deadline=deadline.part(0.9)))
    return _rounded(replace(answer, build_seconds=built), Incumbent(core), deadline)


def _first_policy(core: Core, deadline: Deadline) -> tuple[Incumbent, Ascent]:
    best, ascent = Incumbent(core), Ascent(cautious(core), _climbing(deadline, 0.2))
    best.offer(ascent.climb(starting_table(ascent.core)))
    return best, ascent


def _split(kind: type[Splitting], name: str, task: Task) -> Answer:
    """Solve a relaxation by splitting, to the gap asked for."""
    core, deadline, gap = task.core, task.settings.deadline, task.settings.gap
    best = _first_policy(core, deadline)[0]
    if not kind.fits(core, deadline.remaining, steps=60):
        return _rounded(Answer(stop=deadline.stop("time_limit"), formulation=name), best, deadline)
    stop: Stop = "time_limit"
    with one_blas_thread():
        relaxation = kind(Lifting(core), best.evaluation)
        built, least = deadline.elapsed, np.inf
        for bound in relaxation.bounds(deadline.part(0.95)):
            least = min(least, bound)
            deadline.report(best.reward, max(least, best.reward))
            allowance = best.evaluation.gap_scale.allowance(gap) if best.evaluation else 0.0
            if least <= core.step_limit.floor:
                stop = "infeasible" if least == -np.inf else "converged"
            elif best.gap(least) <= gap or relaxation.error(least) <= allowance:
                stop = "converged"
            elif relaxation.iterations >= _MOST_STEPS:
                stop = "limit"
            if stop != "time_limit":
                break
    answer = Answer(
        stop="interrupted" if deadline.interrupted else stop,
        formulation=name,
        table=relaxation.table(),
        bound=least if least < np.inf else None,
        bound_source=kind.source if least < np.inf else None,
        claimed=relaxation.claimed if stop == "converged" else None,
        details={"solver": "splitting", "iterations": relaxation.iterations},
        build_seconds=built,
    )
    return _rounded(answer, best, deadline)


def _by_copies(task: Task) -> Answer:
    """Bound the RLT relaxation through the dual that splits into MDPs."""
    deadline = task.settings.deadline
    best, ascent = _first_policy(task.core, deadline)
    if best.evaluation is None:
        return _written_out("highs", "rlt", task.core, task.settings)
    dual, tuning = rlt_dual.RltDual(best.evaluation, ascent.prices), deadline.part(0.85)
    dual.improve(_COPY_SWEEPS, tuning, None)
    answer = Answer(
        stop=tuning.stop("limit"),
        formulation="rlt",
        table=best.table,
        bound=dual.certificate(deadline, None).bound,
        bound_source=Rlt.source,
    )
    return _rounded(answer, best, deadline)


def solve_rlt(task: Task) -> Answer:
    """Solve the RLT relaxation. Options are HiGHS's, and giving any leaves the work to it."""
    core = task.core
    if not (core.fresh or task.settings.options or is_small(core)):
        if Rlt.fits(core, task.settings.deadline.remaining, steps=1000):
            return _split(Rlt, "rlt", task)
        if rlt_dual.applies(core):
            return _by_copies(task)
    return _written_out("highs", "rlt", core, task.settings)


def solve_sdp(task: Task) -> Answer:
    """Solve the moment relaxation. Options are `order`, `dense`, `solver`, and the solver's own."""
    core, order = task.core, task.settings.count("order", 1)
    if order > 2:
        raise InputError(f"the option order is {order}; expected 1 or 2")
    options = {key: value for key, value in task.settings.options.items() if key != "order"}
    if not isinstance(one_matrix := options.pop("dense", False), bool):
        raise InputError(f"the option dense is {one_matrix!r}; expected true or false")
    if one_matrix and (options or order > 1):
        raise InputError("the option dense is for order 1, and takes no solver or solver's options")
    if one_matrix and not core.fresh:
        if not DenseSdp.fits(core):
            raise UnsuitableError(
                f"the dense SDP needs a limit on the steps, and a matrix of at most "
                f"{MOST_ENTRIES:,} rows; use the backend global"
            )
        return _split(DenseSdp, "dense sdp", task)
    if order == 1 and not (core.fresh or options or is_small(core)) and BlockSdp.fits(core):
        return _split(BlockSdp, "sdp", task)
    dense = 0 if core.fresh else estimate(core, order).dense

    def using(solver: str) -> Answer:
        settings = replace(task.settings, options=options, solver=solver)
        answer = _written_out("through_cvxpy", "sdp" if order == 1 else "sdp2", core, settings)
        return replace(answer, details={**answer.details, "solver": solver.upper()})

    if "solver" in options:
        return using(str(options.pop("solver")))
    if dense <= _MOST_DENSE["MOSEK"] and find_spec("mosek"):
        with suppress(NotInstalledError):  # it installs without a licence
            if (answer := using("MOSEK")).stop != "failed":
                return answer
    return using("CLARABEL" if dense <= _MOST_DENSE["CLARABEL"] else "SCS")
