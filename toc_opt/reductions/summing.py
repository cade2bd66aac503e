"""Summing out hidden values that make no difference. Policies carry over unchanged.

Here a *cell* is a state with a piece of advice that can be heard there, and `advice` is the
(pairs, cells) matrix of the chances of hearing each.
"""

from dataclasses import replace
from functools import cache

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

SAME_CHANCE = 1e-11
"""Conditional chances this close differ only by the rounding of the long sums behind them."""

_SAME_MOVE = 1e-14
"""The same, relatively, for transitions, each of which is a sum over just one state's pairs."""

# Most refusals come within a few rows, so rows are compared in runs that begin short and grow.
_FIRST_RUN = 50
_RUN_GROWTH = 10
_LONGEST_RUN = 100_000

_RESHAPING_COST = 10
"""Reshaping copies each entry several times, so it pays only for rows far smaller than a belief."""


def common_draw(rows: Sparse, group: IntArray, groups: int) -> FloatArray | None:
    """Return the distribution within each group of columns, if all rows agree on it.

    It is even in a group on which no row has any weight.
    """
    total = row_sums(rows.T)
    has_weight = np.bincount(group, total, groups) > 0
    draw = np.where(has_weight[group], total, 1.0)
    draw /= np.bincount(group, draw, groups)[group]
    first = 0
    while first < rows.shape[0]:
        last = first + min(_FIRST_RUN + _RUN_GROWTH * first, _LONGEST_RUN)
        run = rows[first:last]
        key = entry_rows(run).astype(np.int64) * groups + group[run.indices]
        _, row_and_group = np.unique(key, return_inverse=True)
        share = run.data / np.bincount(row_and_group, run.data)[row_and_group]
        if not np.allclose(share, draw[run.indices], rtol=SAME_CHANCE, atol=0):
            return None
        first = last
    return np.asarray(draw)


def summed_out(core: Core) -> Core:
    """Return the core over (state, advice) pairs (Prop. 11), where one is equivalent.

    That needs a single human, and either that the belief in the hidden value, given state and
    advice, does not depend on the past, or that hidden values with the same advice behave alike.
    """
    core = _fresh_if_possible(core)
    if len(core.queries.humans) > 1 or core.reveals:
        return core
    cells = np.flatnonzero(core.possible & (np.arange(core.shape[1]) != NOBODY))
    advice = core.signal_matrix[:, cells]
    if core.draw is not None:
        return _over_advice(core, cells, advice, weights=core.draw)
    arrivals = _arrivals(core)
    weights = row_sums(arrivals.T)
    if _belief_is_fixed(arrivals, advice, weights) or _same_advice_behaves_alike(core, advice):
        return _fresh_if_possible(_over_advice(core, cells, advice, weights))
    return core


def _arrivals(core: Core) -> Sparse:
    """Return every way of arriving at pairs: the start, and each move that can be made."""
    rows = np.flatnonzero(core.open_move & core.live[:, None])
    checkpoint()
    start = sparse.csr_array(core.initial[None, :])
    return sparse.vstack([start, core.transition[rows]], format="csr")


def _fresh_if_possible(core: Core) -> Core:
    """Return the core with a `draw`, if under its open choices hidden values are drawn afresh."""
    if core.fresh:
        return core
    draw = common_draw(_arrivals(core), core.pair_state, len(core.states))
    if draw is None:
        return core
    return replace(
        core,
        draw=draw,
        initial=(core.by_state @ core.initial)[core.pair_state] * draw,
        moves=sparse.csr_array(core.transition @ core.by_state.T),
    )


def _beliefs(advice: Sparse, weights: FloatArray) -> Sparse:
    """Return the (cells, pairs) probabilities of each pair given its state and the advice.

    This is Bayes' rule from the prior `weights`, or from an even one where those miss a cell.
    """
    joint = sparse.csr_array(scale_rows(advice, weights).T)
    is_missed = row_sums(joint) == 0
    joint = joint + scale_rows(sparse.csr_array(advice.T), is_missed.astype(float))
    return scale_rows(joint, ratio(1.0, row_sums(joint)))


def _belief_is_fixed(arrivals: Sparse, advice: Sparse, total_weights: FloatArray) -> bool:
    """Return whether every arrival leaves the same belief, once the advice has been heard."""
    # A quick refusal: if all arrivals have the same beliefs, so has any blend of them.
    random_weights = np.random.default_rng(0).random(arrivals.shape[0]) @ arrivals
    if abs(_beliefs(advice, total_weights) - _beliefs(advice, random_weights)).max() > SAME_CHANCE:
        return False
    pair, cell = advice.nonzero()
    pairs, cells = advice.shape
    to_pair_and_cell = csr(advice.data, pair, np.arange(advice.nnz), (pairs, advice.nnz))
    return common_draw(arrivals @ to_pair_and_cell, cell, cells) is not None


def _same_advice_behaves_alike(core: Core, advice: Sparse) -> bool:
    """Return whether the pairs that share a cell have the same amounts, and moves to cells."""
    pair, cell = advice.nonzero()
    example_of_cell = np.empty(advice.shape[1], dtype=int)
    example_of_cell[cell] = pair
    example = example_of_cell[cell]
    for stream in (core.reward, *(constraint.amount for constraint in core.constraints)):
        for part in (stream.by_action, stream.by_signal):
            if part is None or len(part) == 1:
                continue
            if not np.array_equal(part[pair], part[example]):
                return False
    moves = sparse.hstack([core.transition @ advice, core.ending]).reshape((core.pairs, -1)).tocsr()
    excess = abs(moves[pair] - moves[example]) - _SAME_MOVE * moves[pair]
    return bool(excess.max() <= 0)


def _over_advice(core: Core, cells: IntArray, advice: Sparse, weights: FloatArray) -> Core:
    """Return the core whose pairs are the cells, each the mean of its belief's pairs."""
    _, signals, actions = core.shape
    state, signal = np.divmod(cells, signals)
    belief = _beliefs(advice, weights)
    copies_of_pair = (belief > 0).sum(axis=0)
    check_size("transitions by advice", copies_of_pair @ np.diff(core.transition.indptr[::actions]))

    @cache
    def belief_by_action() -> Sparse:
        return for_each_action(belief, actions)

    def mean_rows(rows: Sparse) -> Sparse:
        """Return the mean of rows by (pair, action), by whichever way copies less."""
        checkpoint()
        if _RESHAPING_COST * rows.nnz >= belief.nnz * actions:
            return belief_by_action() @ rows
        if not rows.nnz:
            return sparse.csr_array((len(cells) * actions, rows.shape[1]))
        means = belief @ rows.reshape((core.pairs, -1)).tocsr()
        return means.reshape((len(cells) * actions, -1)).tocsr()

    def mean_part(part: FloatArray | None) -> FloatArray | None:
        if part is None or len(part) == 1:
            return part
        return np.asarray(belief @ part.reshape(len(part), -1)).reshape(-1, *part.shape[1:])

    def mean_stream(stream: Stream) -> Stream:
        return Stream(mean_part(stream.by_action), stream.by_query, mean_part(stream.by_signal))

    transition = mean_rows(core.transition)
    says = np.zeros((len(cells), signals))
    says[:, NOBODY] = 1
    says[np.arange(len(cells)), signal] = 1
    return replace(
        core,
        hidden={"advice": Labels(signal - 1, core.queries.advice[0])},
        pair_state=state,
        initial=core.initial @ advice,
        draw=None if core.draw is None else core.draw @ advice,
        moves=transition if core.fresh else transition @ advice,
        ending=mean_rows(core.ending),
        says=says,
        reward=mean_stream(core.reward),
        constraints=tuple(constraint.mapped(mean_stream) for constraint in core.constraints),
    )
