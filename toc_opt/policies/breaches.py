"""Which of a problem's options a policy breaks."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from toc_opt.chains.copies import OVER, CopiedMoves
from toc_opt.chains.counted_paths import some_path_exceeds
from toc_opt.chains.products import mixed_rows
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.core.tolerances import CHECK_TOLERANCE
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.counters import Cap
from toc_opt.support.arrays import Sparse, csr, entry_rows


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


def memory_breaches(problem: Problem, policy: Policy, evaluation: Evaluation) -> list[str]:
    """Return a sentence for each option that the memory of an aligned policy breaks."""
    rules = problem.rules
    broken = []
    if rules.deterministic and np.count_nonzero(policy.start) > 1:
        broken.append("the policy is not deterministic: it draws its first memory")
    if rules.max_memory is not None:
        most = rules.max_memory
        limit = f"max_memory is {most}"
    elif "memory" in problem.given_options and not rules.memory:
        most = 1
        limit = "memory is ruled out"
    else:
        return broken
    used = _memory_values(problem, policy, evaluation)
    if used > most:
        broken.append(f"{limit}, and the policy uses {used:,} memory values")
    return broken


def _memory_values(problem: Problem, policy: Policy, evaluation: Evaluation) -> int:
    """Return how many memory values can be reached, apart from the counts of a horizon or cap."""
    reached = np.flatnonzero(evaluation.core.by_state @ evaluation.reached)
    rules = reached % len(policy.node_memory)  # under a horizon they may repeat at each step
    memories = np.unique(policy.node_memory[rules]).tolist()
    if not (policy.horizon or caps_of(problem.rules, problem.queries)):
        return len(memories)
    return len({policy.memory_parts[memory].own for memory in memories})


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
    exceeds = partial(some_path_exceeds, most=cap.most, every=cap.every)
    if isinstance(moves, CopiedMoves):
        # A policy that counts its asks keeps the cap whatever the state, which is quick to show.
        links = [_between_memories(part, moves) for part in weights]
        asking_memories = np.asarray(asking.reshape(moves.copies, -1).any(axis=1))
        first_memories = np.asarray(starts.reshape(moves.copies, -1).any(axis=1))
        if not exceeds(links, asking_memories, first_memories):
            return False
    links = [mixed_rows(part, moves) for part in weights]
    return exceeds(links, asking, starts)


def _between_memories(weights: Sparse, moves: CopiedMoves) -> Sparse:
    """Return which memory can follow which, by the moves that have some weight."""
    then = moves.then[weights.indices]
    going = then != OVER
    memory = entry_rows(weights) // moves.base.shape[1]
    return csr(1.0, memory[going], then[going], (moves.copies, moves.copies))
