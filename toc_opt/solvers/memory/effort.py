"""What each step of the search is taken to cost, in the work of `toc_opt.support.work`.

The figures were fitted to timings, and are mostly right to a factor of two or three. They only
share out effort. What matters is that they are the same on every machine.
"""

import math

from toc_opt.core.core import Core
from toc_opt.solvers.memory.evaluation import MemoryEvaluation
from toc_opt.support.work import CALL_WORK

MASTER_LP_WORK = 500 * CALL_WORK


def evaluation_work(evaluation: MemoryEvaluation) -> float:
    """Return the work of building a table's chain, and solving it for the visits."""
    return 400 * CALL_WORK + 150 * evaluation.entries


def values_work(evaluation: MemoryEvaluation) -> float:
    """Return the work of solving a chain that has been built, for its values."""
    return 40 * CALL_WORK + 25 * evaluation.entries


def backup_work(core: Core, memories: int, beliefs: int) -> float:
    scores = beliefs * memories * math.prod(core.shape)
    return float(100 * CALL_WORK + 3 * memories * core.transition.nnz + scores)


def regret_work(core: Core, memories: int) -> float:
    return (10 + 2 * memories) * CALL_WORK + 3 * memories**2 * core.pairs


def ascent_work(core: Core) -> float:
    """Return the work of climbing from one start to a locally best table without memory."""
    chain_entries = core.moves.nnz / core.shape[2]
    return float(10_000 * CALL_WORK + 10_000 * chain_entries + 50_000 * math.prod(core.shape))


def minimising_work(core: Core, memories: int) -> float:
    """Return the work of finding what a table reaches, and comparing its rules."""
    return float(150 * memories * core.transition.nnz / core.shape[2] + 100 * memories * CALL_WORK)


def planner_setup_work(core: Core) -> float:
    """Return the work of making a core's POMDP ready for the planner."""
    states, signals, _ = core.shape
    return float((2_500 + 250 * states * signals) * CALL_WORK + 500 * core.transition.nnz * signals)
