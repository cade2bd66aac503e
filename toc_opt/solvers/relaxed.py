"""The `rlt` and `sdp` backends: a bound from a relaxation, and a policy rounded from it.

A small relaxation is written out in full for an outside solver. A larger one keeps the rows that
`Lifting` gives, and is solved by our own splitting method.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from toc_opt.deadline import Stop
from toc_opt.errors import InputError, NotInstalledError, UnsuitableError
from toc_opt.models.catalogue import formulation_of
from toc_opt.models.moment_size import estimate, is_small
from toc_opt.solvers.bounds import rlt_dual
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.bounds.lifted_relaxations import BlockSdp, DenseSdp, Rlt
from toc_opt.solvers.bounds.proof import Proof
from toc_opt.solvers.bounds.splitting import MOST_ENTRIES, Splitting
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.outside import solve_formulation
from toc_opt.support.parallel import one_blas_thread

_MOST_DENSE_FOR_MOSEK = 3e7
_MOST_DENSE_FOR_CLARABEL = 3e5
"""With more entries in their dense blocks, a first-order method is quicker."""

_SOLVER_SHARE = 0.9
"""Of a time limit, for an outside solver. The rest is kept back to round its answer in."""

_MOST_SPLITTING_STEPS = 30_000
_LONGEST_RLT_RUN = 2000

_MOST_ENTRIES_TO_SPLIT_AT_ONCE = 1500
_COPIES_FIRST_WORK = 2e9
"""With more entries, splitting takes seconds to give any bound. The RLT dual goes first, for this
much work."""


def solve_rlt(task: Task) -> Answer:
    """Solve the RLT relaxation. Options are HiGHS's, and giving any leaves the work to it."""
    core = task.core
    if core.fresh or task.settings.options or is_small(core):
        return _written_out("highs", "rlt", task)
    if not (Rlt.fits(core) or rlt_dual.applies(core)):
        return _written_out("highs", "rlt", task)

    proof = _with_first_policy(task)
    if Rlt.fits(core):
        if rlt_dual.applies(core) and not Rlt.fits(core, _MOST_ENTRIES_TO_SPLIT_AT_ONCE):
            proof.driver.run(_rlt_dual_bounds(proof), _COPIES_FIRST_WORK)
        return _by_splitting(Rlt, "rlt", proof)
    if proof.best.table is None:  # the dual has nothing to start from
        return _written_out("highs", "rlt", task)
    proof.driver.run(_rlt_dual_bounds(proof))
    return _rounded(_answer("rlt", proof, "limit"), proof)


def solve_sdp(task: Task) -> Answer:
    """Solve the moment relaxation. Options are `order`, `dense`, `solver`, and the solver's own."""
    core = task.core
    order, dense, options = _sdp_options(task)
    if dense and not core.fresh:
        if not DenseSdp.fits(core):
            raise UnsuitableError(
                f"the dense SDP needs a limit on the steps, and a matrix of at most "
                f"{MOST_ENTRIES:,} rows; use the backend global"
            )
        return _by_splitting(DenseSdp, "dense sdp", _with_first_policy(task))

    for_outside_solver = order > 1 or core.fresh or options or is_small(core)
    if not for_outside_solver and BlockSdp.fits(core):
        return _by_splitting(BlockSdp, "sdp", _with_first_policy(task))
    return _by_conic_solver(task, order, options)


def _sdp_options(task: Task) -> tuple[int, bool, dict[str, Any]]:
    """Return the order, whether the SDP is the dense one, and the other options."""
    order = task.settings.count("order", 1)
    if order > 2:
        raise InputError(f"the option order is {order}; expected 1 or 2")
    options = {key: value for key, value in task.settings.options.items() if key != "order"}
    dense = options.pop("dense", False)
    if not isinstance(dense, bool):
        raise InputError(f"the option dense is {dense!r}; expected true or false")
    if dense and (options or order > 1):
        raise InputError("the option dense is for order 1, and takes no solver or solver's options")
    return order, dense, options


def _by_conic_solver(task: Task, order: int, options: dict[str, Any]) -> Answer:
    """Give the SDP to the solver that the options name, or else to the best for its size."""
    own_options = {key: value for key, value in options.items() if key != "solver"}
    name = "sdp" if order == 1 else "sdp2"

    def using(solver: str) -> Answer:
        settings = replace(task.settings, options=own_options, solver=solver)
        answer = _written_out("through_cvxpy", name, replace(task, settings=settings))
        return replace(answer, details={**answer.details, "solver": solver.upper()})

    if "solver" in options:
        return using(str(options["solver"]))
    dense_entries = 0 if task.core.fresh else estimate(task.core, order).dense
    if dense_entries <= _MOST_DENSE_FOR_MOSEK and find_spec("mosek"):
        with suppress(NotInstalledError):  # it installs without a licence
            answer = using("MOSEK")
            if answer.stop != "failed":
                return answer
    return using("CLARABEL" if dense_entries <= _MOST_DENSE_FOR_CLARABEL else "SCS")


def _written_out(adapter: str, name: str, task: Task) -> Answer:
    """Give the relaxation to an outside solver. A fresh problem gets its exact LP instead."""
    deadline = task.settings.deadline
    formulation = formulation_of(task.core, "lp" if task.core.fresh else name)
    build_seconds = deadline.elapsed
    settings = replace(task.settings, deadline=deadline.part(_SOLVER_SHARE))
    answer = solve_formulation(adapter, formulation, settings)
    return _rounded(replace(answer, build_seconds=build_seconds), Proof(task))


def _with_first_policy(task: Task) -> Proof:
    """Return a proof whose incumbent is one local optimum, by which a relaxation is scaled."""
    proof = Proof(task)
    core = cautious(task.core)
    proof.best.offer(Ascent(core, proof.with_grace()).climb(starting_table(core)))
    return proof


def _rlt_dual_bounds(proof: Proof) -> Iterator[Bound]:
    dual = proof.rlt_dual()
    if dual is not None:
        yield from dual.bounds(proof.deadline, _LONGEST_RLT_RUN)


def _by_splitting(kind: type[Splitting], name: str, proof: Proof) -> Answer:
    """Solve a relaxation until its bound is within the gap of the policy, or of its own optimum."""
    stop: Stop = "limit"
    with one_blas_thread():
        relaxation = None if proof.driver.done else proof.splitting(kind)
        if relaxation is None:
            return _rounded(_answer(name, proof, stop), proof)
        build_seconds = proof.deadline.elapsed
        for least in proof.driver.steps(relaxation.bounds(proof.deadline)):
            if relaxation.error(least.value) <= proof.allowance(proof.gap):
                stop = "converged"
                break
            if relaxation.iterations >= _MOST_SPLITTING_STEPS:
                break
    answer = _answer(name, proof, stop)
    answer = replace(
        answer,
        table=relaxation.table(),
        claimed=relaxation.claimed if answer.stop == "converged" else None,
        details={"solver": "splitting", "iterations": relaxation.iterations},
        build_seconds=build_seconds,
    )
    return _rounded(answer, proof)


def _answer(name: str, proof: Proof, unproved_stop: Stop) -> Answer:
    """Return the incumbent and the least bound, given why the method ended if the gap is open."""
    least = proof.driver.least
    bounded = least.value < math.inf
    return Answer(
        stop=proof.stop("converged" if proof.driver.proved else unproved_stop),
        formulation=name,
        table=proof.best.table,
        bound=least.value if bounded else None,
        bound_source=least.source if bounded else None,
    )


def _rounded(answer: Answer, proof: Proof) -> Answer:
    """Climb from the policy of a relaxation's first moments, and make sure of some bound."""
    best = proof.best
    best.offer(answer.table)
    start = answer.table if answer.table and best.table else starting_table(proof.core)
    best.offer(start)
    proof.climb(start)

    # The dual of a solve cut short can be far too weak, or absent.
    if (answer.stop != "converged" or answer.bound is None) and not proof.core.fresh:
        proof.bound_crudely()
        if proof.bound < (math.inf if answer.bound is None else answer.bound):
            answer = replace(answer, bound=proof.bound, bound_source=proof.driver.least.source)
    if answer.stop in ("converged", "limit"):  # the clock may have cut the climb short
        answer = replace(answer, stop=proof.deadline.stop(answer.stop))
    return replace(answer, table=best.table)
