"""The bound of an agent that learns each pair two steps late, or one step late after an ask.

It suits states with many hidden values, where a grid of beliefs is out of reach. The places are
those of the fast informed bound. A *decision* is an action taken alone, or a human to ask. Sweeps
start from that bound, so each gives another. Where steps are limited they are also extrapolated,
and the bound then adds the most that any value rose in a sweep, times the steps.
"""

from collections.abc import Iterator

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.informed import DOOMED, InformedBound, doomed
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import FloatArray, entry_rows

_CELLS_AT_ONCE = 400_000
_MOST_CELLS = 30_000_000


def fits(core: Core, informed: InformedBound) -> bool:
    """Return whether the bound's arrays are small enough to hold."""
    decisions = core.shape[2] + len(core.queries) - 1
    hidden = int(np.diff(core.first_pair).max())
    branches = min(len(core.states), hidden * int(np.diff(informed.moves.indptr).max()))
    cells = max(informed.belief.shape[0], hidden * core.shape[2] * branches)
    return bool(cells * decisions <= _MOST_CELLS)


def delayed_bounds(
    core: Core, informed: InformedBound, reward: Stream, ahead: FloatArray, allowance: float
) -> Iterator[float]:
    """Yield the best bound so far after each state is swept, given the informed bound's `ahead`."""
    (states, signals, actions), belief, moves = core.shape, informed.belief, informed.moves
    state = core.pair_state[belief.indices[belief.indptr[:-1]]]
    decisions = actions + len(core.queries) - 1
    order = np.argsort(state, kind="stable")
    places = np.split(order, np.searchsorted(state[order], np.arange(1, states)))
    worth = np.full((len(state), decisions), DOOMED)
    by_query = np.broadcast_to(
        0.0 if reward.by_query is None else reward.by_query, core.open_query.shape
    )
    none = np.zeros((1, 1, 1), dtype=int)

    def sweep(at: int, first: bool) -> None:
        pairs = np.arange(*core.first_pair[at : at + 2])
        earned = Stream(reward.by_action, None, reward.by_signal).at(
            pairs[:, None, None], none, none, np.arange(signals)[:, None], np.arange(actions)
        )
        later, alone = ahead[pairs], None
        if not first:
            part = moves[pairs[0] * actions : (pairs[-1] + 1) * actions]
            pair, action = np.divmod(entry_rows(part), actions)
            branches, branch = np.unique(action * states + state[part.indices], return_inverse=True)
            then = worth[part.indices] * (core.criterion.discount * part.data[:, None])
            best = np.bincount(entry_rows(part), then.max(axis=1), later.size)
            later = best.reshape(-1, actions).astype(float)
            alone = np.zeros((len(pairs), decisions, len(branches)))
            alone[pair, :, branch] = then
            of_action = (branches // states)[:, None] == np.arange(actions)
        told = ((earned + later[:, None]) * core.says[pairs, :, None]).transpose(0, 2, 1).copy()
        closed = np.where(core.open_action[at].T, 0.0, DOOMED)
        own = belief[places[at]][:, pairs[0] : pairs[-1] + 1]
        step = 1 + _CELLS_AT_ONCE // (told[0].size if alone is None else 1 + alone[0].size)
        for low in range(0, own.shape[0], max(step, 16)):
            some = own[low : low + max(step, 16)]
            count = some.shape[0]
            new = np.full((count, decisions), DOOMED)
            if core.open_query[at, NOBODY + 1 :].any():
                cells = (some @ told.reshape(len(pairs), -1)).reshape(count, actions, signals)
                asked = (cells + closed).max(axis=1) @ core.queries.membership + by_query[at]
                new[:, actions:] = np.where(core.open_query[at], asked, DOOMED)[:, NOBODY + 1 :]
            if core.open_query[at, NOBODY]:
                if alone is None:
                    silent = some @ told[:, :, NOBODY]
                else:
                    cells = (some @ alone.reshape(len(pairs), -1)).reshape(count, decisions, -1)
                    silent = some @ earned[:, NOBODY] + cells.max(axis=1) @ of_action
                new[:, :actions] = silent + by_query[at, NOBODY] + closed[:, NOBODY]
            rows = places[at][low : low + count]
            worth[rows] = np.maximum(new, DOOMED)

    bound = np.inf
    reached = [at for at in range(states) if len(places[at])]
    for at in reached:
        sweep(at, True)
        yield bound
    steps, totals = core.criterion.most_steps, [float(informed.start @ worth.max(axis=1))]
    while True:
        before = worth.copy()
        for at in reversed(reached):  # a counter's later values come last
            sweep(at, False)
            yield bound
        fall = np.where(doomed(worth) | doomed(before), 0.0, before - worth)
        totals.append(float(informed.start @ worth.max(axis=1)))
        rise = max(-float(fall.min()), 0.0) if steps < np.inf else 0.0
        yield (bound := min(bound, totals[-1] + (rise and rise * steps)))
        if np.abs(fall).max() <= allowance / min(steps, 1e3) + 1e-14 * abs(totals[-1]):
            return
        drops = -np.diff(totals[-3:])
        if steps < np.inf and len(totals) > 3 and rise * steps < drops[1] < drops[0]:
            worth -= min(0.5 * drops[1] / (drops[0] - drops[1]), steps) * np.maximum(fall, 0)
            totals.clear()
            totals.append(float(informed.start @ worth.max(axis=1)))
