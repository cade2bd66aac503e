"""Which memory values to merge, judged by what each loses at the other's belief."""

import numpy as np

from toc_opt.core.core import Core
from toc_opt.solvers.memory.backup import sum_by_state
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.support.arrays import FloatArray, IntArray


def regrets(core: Core, beliefs: FloatArray, values: FloatArray) -> FloatArray:
    """Return, by (memory, other memory, state), what the first loses by the other's rule.

    That is ``sum_x beliefs(m, x) (values(m, x) - values(other, x))`` over the state's pairs x.
    """
    return np.array(
        [
            sum_by_state(core, belief * (own_values - values))
            for belief, own_values in zip(beliefs, values, strict=True)
        ]
    )


def cheapest_merges(regret: FloatArray, allowance: float, surplus: int) -> IntArray:
    """Return merges that share no memory value, cheapest first, as rows of (kept, dropped).

    Their estimated losses sum to within the allowance. But where the table has a `surplus` of
    values, there are enough merges to remove half of it, whatever they lose.
    """
    first, second = np.triu_indices(len(regret), 1)
    least_regret = np.minimum(regret, regret.transpose(1, 0, 2))
    loss = least_regret.clip(0).sum(axis=2)[first, second]
    merges: list[tuple[int, int]] = []
    taken: set[int] = set()
    total_loss = 0.0
    for at in np.argsort(loss, kind="stable").tolist():
        enough = 2 * len(merges) >= surplus if surplus else total_loss + loss[at] > allowance
        if enough:
            break
        merge = (int(first[at]), int(second[at]))
        if taken.isdisjoint(merge):
            merges.append(merge)
            taken.update(merge)
            total_loss += loss[at]
    return np.array(merges, dtype=int).reshape(-1, 2)


def merged(table: MemoryTable, regret: FloatArray, merges: IntArray) -> MemoryTable:
    """Return the table in which each merged value has, in each state, the rule of less regret."""
    memories, _, states = regret.shape
    kept, dropped = merges.T
    source = np.tile(np.arange(memories)[:, None], states)
    dropped_rule_is_better = regret[kept, dropped] < regret[dropped, kept]
    source[kept] = np.where(dropped_rule_is_better, dropped[:, None], kept[:, None])
    replacement = np.arange(memories)
    replacement[dropped] = kept
    remaining, target = np.unique(replacement, return_inverse=True)
    return table.regrouped(source[remaining], target)
