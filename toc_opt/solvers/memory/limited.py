"""The best policy that can be found with a given number of memory values.

A mixture of tables needs the values of them all. So tables that share the meaning of their values
are *blended* instead: each rule draws among theirs, in proportion to how often each is used.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.reductions.memory import FixedMemory
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.memory.growth import Growth
from toc_opt.solvers.memory.tables import MemoryEvaluation, MemoryTable
from toc_opt.solvers.priced.mixing import Mixer
from toc_opt.support.arrays import FloatArray, normalised, ratio, row_sums, scale_rows

_MOST_PRODUCT_ENTRIES = 1_000_000
_PATIENCE = 60


def blended(parts: Sequence[MemoryEvaluation], weights: FloatArray) -> MemoryTable:
    """Return one table that behaves much as a mixture of tables of one size does."""
    core, tables = parts[0].core, [part.table for part in parts]
    visits = np.array([(core.by_state @ part.visits.T).T for part in parts])
    visits *= weights[:, None, None]
    shares = ratio(visits, visits.sum(axis=0), (weights == weights.max())[:, None, None] * 1.0)
    asks = shares[..., None] * np.array([table.ask for table in tables])
    heard = asks[..., core.queries.of_signal]
    heard[0] += heard.sum(axis=0) == 0
    first, *rest = (scale_rows(t.choices, x.ravel()) for t, x in zip(tables, heard, strict=True))
    choices = sum(rest, first).copy()
    choices.eliminate_zeros()
    choices.data /= np.repeat(row_sums(choices), np.diff(choices.indptr))
    start = normalised(weights @ np.array([table.start for table in tables]))
    return MemoryTable(start, normalised(asks.sum(axis=0)), choices)


class _Best:
    """The best table so far that is small enough and keeps the constraints."""

    def __init__(self, core: Core, most: int) -> None:
        self.core, self.most, self.within = core, most, Mixer(core).within
        self.worth: MemoryEvaluation | None = None

    def offer(self, worth: MemoryEvaluation) -> None:
        allowed = not (self.core.deterministic and worth.table.randomised)
        fits = allowed and len(worth.table) <= self.most and self.within(worth.totals)
        if fits and (self.worth is None or worth.totals[0] > self.worth.totals[0]):
            self.worth = worth


def _shrunk(
    start: MemoryEvaluation, best: _Best, prices: FloatArray, least: float, deadline: Deadline
) -> Iterator[MemoryEvaluation]:
    """Yield ever better tables of the size wanted, by adding values and merging them again."""
    growth, top, idle = Growth(start, best.offer), -np.inf, 0
    while idle < _PATIENCE:
        while (size := len(growth.now.table)) > best.most:
            goal = max(best.most, size // 2 if deadline.passed else size - 1 - size // 5)
            if growth.merge(prices, 0.0, goal) is None:
                return
            growth.climb(prices, 2, least, deadline)
        growth.climb(prices, 10, least, deadline)
        idle = 0 if growth.now.priced(prices) > top + least else idle + 1
        if growth.now.priced(prices) > top:
            top = growth.now.priced(prices)
            yield growth.now
        if deadline.passed:
            return
        growth.grow(prices, 1 + idle % 4)
        growth.climb(prices, 4, least, deadline)


def _blend(
    start: MemoryEvaluation, best: _Best, prices: FloatArray, deadline: Deadline
) -> MemoryEvaluation:
    """Move the prices until a blend of the table's variants keeps the limits, or nearly does."""
    mixer, parts = Mixer(start.core, prices), list[MemoryEvaluation]()

    def offer(worth: MemoryEvaluation) -> None:
        best.offer(worth)
        mixer.add(worth.totals)
        parts.append(worth)

    growth, moving = Growth(start, offer), deadline.part(0.7)
    for _ in range(12 + 6 * len(prices)):
        if moving.passed:
            break
        mixer.reprice()
        growth.climb(mixer.prices, 3, 0.0, moving)
    tighter, blend = np.zeros(len(prices)), start
    for _ in range(0 if start.core.deterministic else 12):
        if (master := mixer.solved(tighter)) is None or master.broken.any():
            break
        used = np.flatnonzero(master.weights > 1e-12)
        table = blended([parts[at] for at in used], master.weights[used])
        best.offer(blend := MemoryEvaluation(start.core, table))
        excess = blend.totals[1:] - mixer.limits
        settled = (excess * master.prices).sum() > -1e-6 * abs(blend.totals[0])
        if mixer.within(blend.totals) and (settled or deadline.passed):
            break
        tighter += np.where(
            excess > 0, 1.3 * excess + 1e-9 * mixer.sizes[1:], 0.9 * excess * (master.prices > 0)
        )
    return blend


def _climbed(start: MemoryEvaluation, deadline: Deadline) -> MemoryEvaluation | None:
    """Return a local optimum of the product of state and memory, which may draw at random."""
    core, count = start.core, len(start.table)
    if count**2 * max(core.transition.nnz, 10 * np.prod(core.shape)) > _MOST_PRODUCT_ENTRIES:
        return None
    order = np.argsort(-start.table.start, kind="stable")
    table = start.table.regrouped(np.tile(order[:, None], len(core.states)), np.argsort(order))
    fixed = FixedMemory(core, count)
    best = Incumbent(fixed.core)
    best.offer(Ascent(fixed.core, deadline).climb(fixed.table(table.ask, table.choices), 0.3, 1e-7))
    if best.table is None:
        return None
    ask = best.table.ask.reshape(table.ask.shape)
    return MemoryEvaluation(core, MemoryTable(np.eye(1, count)[0], ask, fixed.choices(best.table)))


def within_memory(
    start: MemoryEvaluation, most: int, prices: FloatArray, least: float, deadline: Deadline
) -> MemoryEvaluation | None:
    """Return a table of at most so many values that keeps the constraints, given a larger one.

    A gain below `least` is not worked for.
    """
    best = _Best(start.core, most)
    with suppress(NoValueError):
        part = deadline.part(0.5 if len(prices) else 0.8)
        records = list(_shrunk(start, best, prices, least, part))
        for table in reversed(records[-3:]):
            if len(prices):
                table = _blend(table, best, prices, deadline.part(0.5))
            if not deadline.passed and (top := _climbed(table, deadline.part(0.8))):
                best.offer(top)
            if deadline.passed:
                break
    return best.worth
