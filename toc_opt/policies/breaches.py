"""Which of a problem's options a policy breaks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toc_opt.chains.copies import OVER, CopiedMoves
from toc_opt.chains.products import mixed_rows
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.core.tolerances import CHECK_TOLERANCE
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.counters import Cap
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows
from toc_opt.support.overtime import checkpoint


def usage(evaluation: Evaluation, budget: float) -> dict[str, tuple[float, float]]:
    """Return what a policy uses of each constraint, and what is allowed."""
    constraints = budgeted(evaluation.core, budget).constraints
    return {
        constraint.name: (evaluation.reading(constraint), constraint.limit)
        for constraint in constraints
    }


def breaches(problem: Problem, evaluation: Evaluation, budget: float) -> list[str]:
    """Return a sentence for each option that an evaluated policy breaks."""
    broken = [
        f"{constraint.name} is {evaluation.reading(constraint):.6g}, against {constraint.limit:.6g}"
        for constraint in budgeted(evaluation.core, budget).constraints
        if evaluation.excess(constraint) > CHECK_TOLERANCE
    ]
    for cap in caps_of(problem.rules, problem.queries):
        if _can_exceed(evaluation, cap):
            span = "an episode" if cap.every is None else f"a block of {cap.every} steps"
            broken.append(f"{cap.name} is {cap.most}, and the policy can ask more often in {span}")
    return broken + list(_closed_choices(evaluation))


def _closed_choices(evaluation: Evaluation) -> Iterator[str]:
    """Yield a sentence for each kind of closed choice that the policy can come to make."""
    core = evaluation.core
    table = evaluation.table
    if not core.deterministic and core.open_query.all() and core.open_action.all():
        return
    asking = (table.ask > 0) & ~core.open_query
    used = (table.ask[:, core.queries.of_signal] > 0) & core.possible
    acting = used & ((table.act > 0) & ~core.open_action).any(axis=2)
    mixes = (table.ask.max(axis=1) < 1) | (used & (table.act.max(axis=2) < 1)).any(axis=1)
    faults = {
        "does not always ask where it must": asking[:, NOBODY],
        "asks where it may not": asking[:, NOBODY + 1 :].any(axis=1),
        "takes a forbidden action": acting[:, NOBODY],
        "does not act as allowed after an ask": acting[:, NOBODY + 1 :].any(axis=1),
        "is not deterministic": mixes & core.deterministic,
    }
    for fault, where in faults.items():
        if not where.any():
            continue
        reached = where & (core.by_state @ evaluation.reached > 0)
        if reached.any():
            yield f"the policy {fault}: {core.named(reached)}"


def _can_exceed(evaluation: Evaluation, cap: Cap) -> bool:
    """Return whether any path that the policy can take asks more than a cap allows."""
    core = evaluation.core
    table = evaluation.table
    weights = []
    for counted in (~cap.counted, cap.counted):
        joint = PolicyTable(table.ask * counted, table.act).joint(core)
        acting = core.signal_matrix @ (joint > 0).reshape(-1, core.shape[2])
        weights.append(core.move_weights(acting))
    asking = (table.ask @ cap.counted > 0)[core.mdp.state]
    starts = core.start > 0
    moves = core.moves
    if isinstance(moves, CopiedMoves):
        # A policy that counts its asks keeps the cap whatever the state, which is quick to show.
        links = [_between_memories(part, moves) for part in weights]
        asking_memories = np.asarray(asking.reshape(moves.copies, -1).any(axis=1))
        first_memories = np.asarray(starts.reshape(moves.copies, -1).any(axis=1))
        if not _some_path_exceeds(cap, links, asking_memories, first_memories):
            return False
    links = [mixed_rows(part, moves) for part in weights]
    return _some_path_exceeds(cap, links, asking, starts)


def _between_memories(weights: Sparse, moves: CopiedMoves) -> Sparse:
    """Return which memory can follow which, by the moves that have some weight."""
    then = moves.then[weights.indices]
    going = then != OVER
    memory = entry_rows(weights) // moves.base.shape[1]
    return csr(1.0, memory[going], then[going], (moves.copies, moves.copies))


def _some_path_exceeds(cap: Cap, links: list[Sparse], asking: BoolArray, starts: BoolArray) -> bool:
    """Return whether a path can come to a point that is `asking` with the cap already used up.

    `links` has the links without an ask, and then those with one. This is a longest-path search,
    which follows the most asks with which each point can be reached.
    """
    paths = _Paths(
        source=np.concatenate([entry_rows(part) for part in links]),
        target=np.concatenate([part.indices for part in links]),
        asks=np.repeat([0, 1], [part.nnz for part in links]),
    )
    if cap.every is None:
        return _exceeds_in_episode(paths, cap.most, asking, starts)
    return _exceeds_in_block(paths, cap.most, cap.every, asking, starts)


class _Paths(NamedTuple):
    source: IntArray
    target: IntArray
    asks: IntArray

    def one_step_on(self, asks: FloatArray) -> FloatArray:
        """Return the most asks at each point a step later; minus infinity where none leads."""
        checkpoint()
        later = np.full(len(asks), -np.inf)
        np.maximum.at(later, self.target, asks[self.source] + self.asks)
        return later


def _exceeds_in_episode(paths: _Paths, most: int, asking: BoolArray, starts: BoolArray) -> bool:
    # More asks than points can only come from a loop, which can be repeated.
    most = min(most, len(starts) + 1)
    asks = np.where(starts, 0, -np.inf)
    while not (asks[asking] >= most).any():
        later = np.maximum(asks, paths.one_step_on(asks))
        if np.array_equal(later, asks):
            return False
        asks = later
    return True


def _exceeds_in_block(
    paths: _Paths, most: int, steps: int, asking: BoolArray, starts: BoolArray
) -> bool:
    """Follow one block from every point at which a block can start, until no more are found."""
    while True:
        asks = np.where(starts, 0, -np.inf)
        for _ in range(steps):
            if (asks[asking] >= most).any():
                return True
            later = paths.one_step_on(asks)
            if np.array_equal(later, asks):
                break
            asks = later
        next_starts = asks >= 0
        if starts[next_starts].all():
            return False
        starts = starts | next_starts
