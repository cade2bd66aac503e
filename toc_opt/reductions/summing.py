"""Summing out hidden values that make no difference. Policies carry over unchanged."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.chains.products import for_each_action
from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import (
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    ratio,
    row_sums,
    scale_rows,
)
from toc_opt.support.overtime import checkpoint
from toc_opt.tables.table import Labels


def common_draw(rows: Sparse, group: IntArray, groups: int) -> FloatArray | None:
    """Return the distribution within each group of columns, if all rows agree on it."""
    total = row_sums(rows.T)
    mass = np.bincount(group, total, groups)
    draw = np.where(mass[group] > 0, total, 1.0)
    draw /= np.bincount(group, draw, groups)[group]
    first = 0
    while first < rows.shape[0]:  # the first runs are short, since most refusals come at once
        part = rows[first : (first := first + min(10 * first + 50, 100_000))]
        key = entry_rows(part).astype(np.int64) * groups + group[part.indices]
        cell = np.unique(key, return_inverse=True)[1]
        share = part.data / np.bincount(cell, part.data)[cell]
        if not np.allclose(share, draw[part.indices], rtol=1e-11, atol=0):
            return None
    return np.asarray(draw)


def _arrivals(core: Core) -> Sparse:
    """Return every way of arriving at pairs: the start, and each move that can be made."""
    rows = np.flatnonzero(core.open_move & core.live[:, None])
    checkpoint()
    return sparse.vstack(
        [sparse.csr_array(core.initial[None, :]), core.transition[rows]], format="csr"
    )


def made_fresh(core: Core) -> Core:
    """Return the core with a `draw`, if within its rules the hidden values are drawn afresh."""
    draw = None if core.fresh else common_draw(_arrivals(core), core.pair_state, len(core.states))
    if draw is None:
        return core
    return replace(
        core,
        draw=draw,
        initial=(core.by_state @ core.initial)[core.pair_state] * draw,
        moves=sparse.csr_array(core.transition @ core.by_state.T),
    )


def summed_out(core: Core) -> Core:
    """Return the core over (state, advice) pairs (Prop. 11), where one is equivalent.

    That needs a single human, and either that the belief in the hidden value, given state and
    advice, does not depend on the past, or that hidden values with the same advice behave alike.
    """
    core = made_fresh(core)
    if len(core.queries.humans) > 1 or core.reveals:
        return core
    cells = np.flatnonzero(core.possible & (np.arange(core.shape[1]) != NOBODY))
    advice = core.signal_matrix[:, cells]
    if core.draw is not None:
        return _over_advice(core, cells, advice, core.draw)
    arrivals = _arrivals(core)
    seen = row_sums(arrivals.T)
    if _belief_is_fixed(arrivals, advice, seen) or _hidden_is_idle(core, advice):
        return made_fresh(_over_advice(core, cells, advice, seen))
    return core


def _belief_is_fixed(arrivals: Sparse, advice: Sparse, seen: FloatArray) -> bool:
    # Two random blends of the arrivals have the same beliefs only if all arrivals do.
    blend = np.random.default_rng(0).random(arrivals.shape[0]) @ arrivals
    first, second = (_beliefs(advice, weights) for weights in (seen, blend))
    if abs(first - second).max() > 1e-11:
        return False
    pair, cell = advice.nonzero()
    spread = csr(advice.data, pair, np.arange(advice.nnz), (advice.shape[0], advice.nnz))
    return common_draw(arrivals @ spread, cell, advice.shape[1]) is not None


def _hidden_is_idle(core: Core, advice: Sparse) -> bool:
    pair, cell = advice.nonzero()
    some = np.empty(advice.shape[1], dtype=int)
    some[cell] = pair
    for stream in (core.reward, *(constraint.amount for constraint in core.constraints)):
        for part in (stream.by_action, stream.by_signal):
            if (
                part is not None
                and len(part) > 1
                and not np.array_equal(part[pair], part[some[cell]])
            ):
                return False
    moves = sparse.hstack([core.transition @ advice, core.ending]).reshape((core.pairs, -1)).tocsr()
    return bool((abs(moves[pair] - moves[some[cell]]) - 1e-14 * moves[pair]).max() <= 0)


def _beliefs(advice: Sparse, weights: FloatArray) -> Sparse:
    """Return the (cells, pairs) probabilities of each pair given its state and the advice."""
    joint = sparse.csr_array(scale_rows(advice, weights).T)
    joint = joint + scale_rows(sparse.csr_array(advice.T), (row_sums(joint) == 0).astype(float))
    return scale_rows(joint, ratio(1.0, row_sums(joint)))


def _over_advice(core: Core, cells: IntArray, advice: Sparse, weights: FloatArray) -> Core:
    _, signals, actions = core.shape
    (state, signal), belief = np.divmod(cells, signals), _beliefs(advice, weights)
    entries = (belief > 0).sum(axis=0) @ np.diff(core.transition.indptr[::actions])
    check_size("transitions by advice", entries)

    weights_by_action = for_each_action(belief, actions)

    def blended(rows: Sparse) -> Sparse:
        checkpoint()
        return weights_by_action @ rows

    transition = blended(core.transition)
    says = np.zeros((len(cells), signals))
    says[:, NOBODY] = says[np.arange(len(cells)), signal] = 1

    def averaged(stream: Stream) -> Stream:
        by_action, by_signal = (
            part
            if part is None or len(part) == 1
            else (belief @ part.reshape(len(part), -1)).reshape(-1, *part.shape[1:])
            for part in (stream.by_action, stream.by_signal)
        )
        return Stream(by_action, stream.by_query, by_signal)

    return replace(
        core,
        hidden={"advice": Labels(signal - 1, core.queries.advice[0])},
        pair_state=state,
        initial=core.initial @ advice,
        draw=None if core.draw is None else core.draw @ advice,
        moves=transition if core.fresh else transition @ advice,
        ending=blended(core.ending),
        says=says,
        reward=averaged(core.reward),
        constraints=tuple(constraint.mapped(averaged) for constraint in core.constraints),
    )
