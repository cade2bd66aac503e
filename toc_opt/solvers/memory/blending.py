"""One table in place of a mixture of tables that share the meaning of their memory values.

Each rule of the *blend* draws among theirs, in proportion to how often each is used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.solvers.memory.evaluation import MemoryEvaluation, evaluation_if_any
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.solvers.priced.master_lp import NO_WEIGHT
from toc_opt.support.arrays import FloatArray, normalised, ratio, row_sums, scale_rows

_MOST_BLENDS = 12

_VISIT_ROUNDING = 1e-12
"""A table with a smaller share of a node's visits has only their rounding."""

_SLACK_WORTH_USING = 1e-6
"""A blend is final if what it leaves of the limits is worth under this share of its reward."""

_TIGHTENING = 1.3
_LOOSENING = 0.9
_LEAST_TIGHTENING = 1e-9
"""A blend uses not quite what its mixture does, so the mixture's limits are moved: in by more than
any excess, and at least by that share of the row's size; and out by less than any slack."""


def blended(parts: Sequence[MemoryEvaluation], weights: FloatArray) -> MemoryTable:
    """Return one table that behaves much as a mixture of tables of one size does.

    At each node, a part's share is its weight times its visits. After a signal, it is that times
    its chance of making the query. A node that no part visits has the rule of the heaviest.
    """
    core = parts[0].core
    tables = [part.table for part in parts]
    node_visits = np.array([(core.by_state @ part.visits.T).T for part in parts])
    node_visits *= weights[:, None, None]
    node_visits[node_visits < _VISIT_ROUNDING * node_visits.sum(axis=0)] = 0
    is_heaviest = (weights == weights.max()).astype(float)
    shares = ratio(node_visits, node_visits.sum(axis=0), otherwise=is_heaviest[:, None, None])
    asks = shares[..., None] * np.array([table.ask for table in tables])

    signal_shares = asks[..., core.queries.of_signal]
    never_heard = signal_shares.sum(axis=0) == 0
    signal_shares[0][never_heard] = 1.0
    first, *rest = (
        scale_rows(table.choices, share.ravel())
        for table, share in zip(tables, signal_shares, strict=True)
    )
    choices = sum(rest, first).copy()
    choices.eliminate_zeros()
    choices.data /= np.repeat(row_sums(choices), np.diff(choices.indptr))
    start = normalised(weights @ np.array([table.start for table in tables]))
    return MemoryTable(start, normalised(asks.sum(axis=0)), choices)


@dataclass(frozen=True, eq=False, kw_only=True)
class Variant(Proposal):
    """A table as it is at some prices. A blend needs its visits too."""

    evaluation: MemoryEvaluation


def blends(
    core: Core, master: RestrictedMaster[Variant], deadline: Deadline
) -> Iterator[MemoryEvaluation]:
    """Yield blends of a master's variants, until one keeps the limits and uses them."""
    tighter = np.zeros(len(master.limits))
    for _ in range(_MOST_BLENDS):
        mixture = master.best_mixture(tighter)
        if mixture is None or not mixture.feasible:
            return
        used = np.flatnonzero(mixture.weights > NO_WEIGHT)
        parts = [master.proposals[at].evaluation for at in used]
        blend = evaluation_if_any(core, blended(parts, mixture.weights[used]))
        if blend is None:
            return
        yield blend

        excess = blend.totals[1:] - master.limits
        uses_the_limits = -excess @ mixture.prices < _SLACK_WORTH_USING * abs(blend.reward)
        if master.keeps_limits(blend.totals) and (uses_the_limits or deadline.passed):
            return
        inwards = _TIGHTENING * excess + _LEAST_TIGHTENING * master.sizes[1:]
        outwards = np.where(mixture.prices > 0, _LOOSENING * excess, 0.0)
        tighter += np.where(excess > 0, inwards, outwards)
