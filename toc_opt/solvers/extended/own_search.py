"""Our own backends on an extended model.

`local` rounds the added integers and improves on them. `global` also runs `tree`, in turns with
ever dearer bounds on the whole model, and leaves to SCIP what that cannot settle. `dp` takes a
model that is only a fresh core with other limits and another reward.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from toc_opt.deadline import Stop
from toc_opt.errors import UnsuitableError
from toc_opt.solvers.backends import backend_named
from toc_opt.solvers.bounds.driver import Bound, BoundDriver, Turn
from toc_opt.solvers.extended.direct import solve_directly
from toc_opt.solvers.extended.interface import ExtendedAnswer, ExtendedTask
from toc_opt.solvers.extended.neighbours import improvements
from toc_opt.solvers.extended.regions import Region, Search
from toc_opt.solvers.extended.space import SearchSpace
from toc_opt.solvers.extended.tree import (
    FIRST_PROOF_WORK,
    MOST_PAIRS_TO_RELAX_EACH,
    NO_POINT,
    PROOF_GROWTH,
    Tree,
)
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.marginal import with_prices
from toc_opt.support.overtime import OverdueError
from toc_opt.support.parallel import one_blas_thread

BACKENDS = ("dp", "global", "local")

_STARTS = {"global": 8, "local": 16}
"""How many numbered starts the best values of the integers get by default."""

_FORMULATIONS = ("lp", "product", "printed")
"""Those that state a core's own tables, and no more or fewer."""

_FIRST_STARTS = range(3)

_TURN_WORK = 2 * FIRST_PROOF_WORK

_ROOT_DELAY = 4 * _TURN_WORK
"""On a small problem the tree often ends within this work, and needs no other bound."""


def is_plain(task: ExtendedTask) -> bool:
    """Return whether the model is linear, and fixes all of its own variables."""
    return task.extension.convex is None and bool((task.lower == task.upper).all())


def solve(task: ExtendedTask, backend: str) -> ExtendedAnswer:
    """Solve by ``"global"``, ``"local"`` or ``"dp"``."""
    starts = _checked_starts(task, backend)
    search = Search(SearchSpace(task))
    deadline = task.settings.deadline
    if search.space.root is None:
        return _with_bound(ExtendedAnswer(backend=backend, stop="limit"), task, NO_POINT)

    root = search.region(search.space.root)
    tree = Tree(search, root)
    driver = BoundDriver(
        deadline,
        suffices=lambda bound: bound <= search.cutoff,
        report=lambda least: deadline.report(search.score, max(least.value, search.score)),
    )
    prices = ExtendedAnswer(backend=backend, stop="limit")
    with suppress(OverdueError), one_blas_thread():  # then what has been found stands
        _find_first_policy(search, root)
        if backend == "local":
            driver.run(improvements(search, root, starts))
        else:
            _prove(search, root, tree, driver, starts)
        if is_plain(task) and root.projected.is_on_steps:
            prices = _with_duals(prices, search, root)

    answer = replace(prices, best=search.candidates.best, details={"nodes": tree.nodes})
    if backend == "local":
        stop: Stop = "local_optimum" if answer.best else "local_infeasible"
        return replace(answer, stop=deadline.stop(stop))
    answer = _with_bound(answer, task, tree.bound)
    if answer.stop == "limit" and backend == "global" and backend_named("scip").available:
        return _with_scip(answer, task)
    return answer


def _checked_starts(task: ExtendedTask, backend: str) -> int:
    """Return the number of starts, and refuse what the backend cannot take."""
    if reason := backend_named(backend).refusal(task.formulation.core):
        raise UnsuitableError(reason)
    if task.formulation.name not in _FORMULATIONS:
        raise UnsuitableError(
            f"{backend} cannot take what you added to the formulation {task.formulation.name}; use "
            "auto"
        )
    if backend != "dp":
        return task.settings.checked_options(backend, starts=_STARTS[backend])["starts"]
    task.settings.checked_options(backend)
    if not is_plain(task):
        raise UnsuitableError(
            "dp takes only linear rows and a linear objective, with no new variables; use auto"
        )
    return 0


def _find_first_policy(search: Search, root: Region) -> None:
    """Climb with the integers free, round them to suit that policy, and climb again."""
    core = root.projected.core
    root.explore(None, _FIRST_STARTS)
    if not core.fresh:
        root.bound_crudely()
    if root.is_leaf:
        return
    if root.can_relax and (core.fresh or core.pairs <= MOST_PAIRS_TO_RELAX_EACH):
        root.relax()
    box = search.space.rounded(root.box, root.guide)
    if box is not None:
        search.region(box).explore(root.best.table if root.best else None, _FIRST_STARTS[:1])


def _prove(search: Search, root: Region, tree: Tree, driver: BoundDriver, starts: int) -> None:
    """Share out the work until the tree ends."""
    is_small = root.projected.core.pairs <= MOST_PAIRS_TO_RELAX_EACH
    branching = Turn(tree.bounds(), _TURN_WORK, patient=True)
    whole = Turn(_root_bounds(root), _TURN_WORK, debt=_ROOT_DELAY * is_small, patient=True)
    improving = Turn(improvements(search, root, starts), _TURN_WORK, patient=True)
    if not root.is_leaf:  # a good incumbent makes most regions cheap to rule out
        turns = [improving, whole, branching]
    elif root.core_may_suffice:
        turns = [branching]
    else:
        turns = [branching, improving, whole]
    while branching in turns and not driver.done:
        driver.take_turns(turns, until_work=0.0)


def _root_bounds(root: Region) -> Iterator[Bound]:
    """Yield ever dearer bounds on the whole model, which hold however little the tree has done."""
    space = root.space
    is_continuous = (root.box.least < root.box.most) & ~space.program.integer
    if is_continuous[space.width :].any():  # the core takes each at its best, which may be far out
        yield from _relaxed_bound(root)
    work = FIRST_PROOF_WORK
    while root.projected.offset < math.inf and not root.core_is_spent:
        done = root.bound_core(work, to_optimum=True)
        yield root.bound._replace(work=done)
        work *= PROOF_GROWTH
    yield from _relaxed_bound(root)


def _relaxed_bound(root: Region) -> Iterator[Bound]:
    if root.can_relax and not root.relaxed:
        done = root.relax()
        yield root.bound._replace(work=done)


def _with_bound(answer: ExtendedAnswer, task: ExtendedTask, bound: Bound) -> ExtendedAnswer:
    if bound.value == -math.inf and answer.best is None:
        return replace(answer, stop="infeasible", bound=bound.value, bound_source=bound.source)
    is_proved = answer.best is not None and answer.best.is_within(task.settings.gap, bound.value)
    stop = "converged" if is_proved else task.settings.deadline.stop("limit")
    if bound.value == math.inf:
        return replace(answer, stop=stop)
    return replace(answer, stop=stop, bound=bound.value, bound_source=bound.source)


def _with_scip(answer: ExtendedAnswer, task: ExtendedTask) -> ExtendedAnswer:
    """Return the better point and the lower bound of an answer and of SCIP's."""
    other = solve_directly(replace(task, settings=replace(task.settings, options={})), "scip")
    found = [own.best for own in (answer, other) if own.best is not None]
    best = max(found, key=lambda candidate: candidate.score, default=None)
    merged = replace(other, backend=answer.backend, best=best)
    if answer.bound is not None and (other.bound is None or answer.bound < other.bound):
        return replace(merged, bound=answer.bound, bound_source=answer.bound_source)
    return merged


def _with_duals(answer: ExtendedAnswer, search: Search, root: Region) -> ExtendedAnswer:
    """Return the answer to a plain model, with the prices that its core gives the rows."""
    if root.best is None:
        return answer
    solved = root.solved or Answer(stop="converged", formulation="", table=root.best.table)
    prices = (solved if solved.prices is not None else with_prices(root.task, solved)).prices
    if prices is None:
        return answer
    space = search.space
    own_prices, added_prices = np.split(prices, [len(space.task.formulation.core.constraints)])
    stated = root.projected.stated
    multipliers = np.zeros(len(space.program.limit))
    np.add.at(multipliers, space.row[stated], space.side[stated] * added_prices)
    duals = space.extended.duals(multipliers)
    if space.task.extension.objective is None:  # the value may be a cost
        duals = root.projected.core.sign * duals + 0.0
    unknown = set(space.extended.member[space.row[root.projected.unpriced]].tolist())
    names = space.task.row_names
    known = {name: float(duals[at]) for at, name in enumerate(names) if at not in unknown}
    return replace(answer, duals=known, multipliers=own_prices)
