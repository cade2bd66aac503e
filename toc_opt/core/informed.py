"""The fast informed bound (Hauskrecht), on every policy with or without memory.

It lets the agent learn each pair one step late, which is more than any real agent knows. That is an
MDP whose places are the beliefs that one move can lead to. Value iteration on it starts from full
information, so every iterate is a bound.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import PRECISION, GainingLoopError, Optimum
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError, NoValueError
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    one_hot,
    row_sums,
)

DOOMED = -1e200
"""Stands for minus infinity, the worth of a place from which no policy surely ends."""

_CELLS_AT_ONCE = 500_000
_SWEEPS_BEFORE_SOLVING = 8
_MOST_SOLVED_PLACES = 50_000
_MOST_SOLVED_ENTRIES = 3_000_000
_MOST_SWEEPS = 20_000


def doomed(values: FloatArray | float) -> BoolArray:
    """Return which values have some chance of `DOOMED` in them."""
    return np.asarray(values < -math.sqrt(-DOOMED))


@dataclass(frozen=True, eq=False)
class Arrivals:
    """The moves and the start, each split by what is seen next.

    Attributes
    ----------
    weights : sparse array of shape (arrivals, pairs)
        The probability of each pair together with what is seen. No row is empty.
    move : ndarray of shape (arrivals,)
        The row of `Mdp.moves` that each is a part of. The start counts as one more, at the end.
    """

    weights: Sparse
    move: IntArray

    @classmethod
    def by_state(cls, full: Mdp) -> "Arrivals":
        """Return the arrivals of an agent that sees the state of each pair."""
        rows = sparse.vstack([full.moves.tocsr(), sparse.csr_array(full.start[None])], format="csr")
        rows.eliminate_zeros()
        order = np.argsort(full.state, kind="stable")
        rows.indices = np.argsort(order).astype(rows.indices.dtype)[rows.indices]
        rows.has_canonical_format = rows.has_sorted_indices = False
        rows.sum_duplicates()
        move, pair = entry_rows(rows), order.astype(rows.indices.dtype)[rows.indices]
        first = np.flatnonzero(np.diff(move, prepend=-1) | np.diff(full.state[pair], prepend=-1))
        parts = (rows.data, pair, np.append(first, rows.nnz).astype(pair.dtype))
        return cls(sparse.csr_array(parts, shape=(len(first), len(order))), move[first])


@dataclass(frozen=True, eq=False)
class Ceiling:
    """Bounds on every policy that ends.

    Attributes
    ----------
    bound : float
        On the total from the start. It is infinite where none could be proved.
    ahead : ndarray of shape (pairs, actions), optional
        A belief times this bounds the discounted total after each action, wherever a policy that
        ends can be. It is absent under the average, and where the bound is infinite.
    """

    bound: float
    ahead: FloatArray | None = None


def _distinct_rows(rows: Sparse) -> tuple[Sparse, IntArray]:
    """Return the rows that differ by more than rounding, and which of them each row is."""
    sketch = (rows @ np.random.default_rng(0).random(rows.shape[1])).round(13)
    _, first, group = np.unique(sketch, return_index=True, return_inverse=True)
    twin = first[group]
    later = np.flatnonzero(twin != np.arange(len(twin)))
    own = rows[later]
    apart = later[np.diff((abs(own - rows[twin[later]]) > 1e-15 * own).indptr) > 0]
    twin[apart] = apart
    kept = twin == np.arange(len(twin))
    return rows[np.flatnonzero(kept)], (np.cumsum(kept) - 1)[twin]


class InformedBound:
    """The bound for some dynamics, under any reward.

    Parameters
    ----------
    full : Mdp
        With full information: its places are its pairs. Pairs that can be in doubt together must
        have the same open queries and actions, and the same amounts by query.
    arrivals : Arrivals, optional
        By default the agent sees the state.
    """

    def __init__(self, full: Mdp, arrivals: Arrivals | None = None) -> None:
        arrivals = arrivals or Arrivals.by_state(full)
        chance, posteriors = row_sums(arrivals.weights), arrivals.weights.copy()
        posteriors.data /= np.repeat(chance, np.diff(posteriors.indptr))
        self.full, (self.belief, place) = full, _distinct_rows(posteriors)
        moves = csr(chance, arrivals.move, place, (len(full.ending) + 1, self.belief.shape[0]))
        self.moves, self.start = moves[:-1], moves[[-1]].toarray()[0]
        self._member: IntArray = self.belief.indices[self.belief.indptr[:-1]]

    @cached_property
    def mdp(self) -> Mdp | None:
        """The MDP over beliefs, if it is small enough for policy iteration."""
        full, member, (pairs, signals, actions) = self.full, self._member, self.full.shape
        branches = np.diff(self.moves.indptr).reshape(pairs, actions).max(axis=1)
        told = np.count_nonzero(full.says, axis=1)
        per_pair = np.minimum(told, actions) * branches + told * actions
        entries = per_pair[self.belief.indices].sum() + len(member) * signals * actions
        if len(member) > _MOST_SOLVED_PLACES or entries > _MOST_SOLVED_ENTRIES:
            return None
        return replace(
            full,
            start=self.start,
            state=full.state[member],
            belief=self.belief,
            moves=self.moves,
            open_query=full.open_query[member],
            open_action=None if full.open_action is None else full.open_action[member],
        )

    def bounds(
        self,
        reward: Stream,
        deadline: Deadline,
        allowance: float = 0.0,
        known: Optimum | None = None,
    ) -> Iterator[Ceiling]:
        """Yield ever tighter bounds until they settle; the first comes even if time is up.

        Parameters
        ----------
        allowance : float
            How far above its limit the bound may be left, in units of reward.
        known : Optimum, optional
            That of `full` under this reward, if it is at hand.

        Raises
        ------
        GainingLoopError
            If the informed agent gains without limit or, where its MDP is too large to tell, the
            agent with full information does.
        NoValueError
            If not even that agent has a policy that surely ends.
        """
        try:
            known = known or optimise(self.full, reward, deadline)
        except GainingLoopError:
            if self.mdp is None:
                raise
        if known and self.full.criterion.average:
            yield from self._long_run(reward, deadline, allowance, known)
        elif known and known.ceiling is not None:
            yield from self._totals(reward, deadline, allowance, known)
        elif self.mdp is None:
            yield Ceiling(math.inf)
        else:
            best = optimise(self.mdp, reward, deadline)
            values = _ceiling(self.mdp, best)
            yield Ceiling(best.bound, None if best.ceiling is None else self._ahead(values))

    def _ahead(self, values: FloatArray) -> FloatArray:
        ahead = self.moves @ (self.full.criterion.discount * values)
        return np.asarray(ahead).reshape(len(self.full.start), -1)

    def _swept(self, values: FloatArray, reward: Stream, deadline: Deadline) -> FloatArray:
        """Return one backup, which is infinite at the places that there was no time for.

        Unlike `Mdp.backup`, it holds nothing by place and signal, which may not fit in memory.
        """
        full, (pairs, signals, actions) = self.full, self.full.shape
        worth = self._ahead(values) + (0 if reward.by_action is None else reward.by_action)
        told = worth[:, :, None] * full.says[:, None, :]
        if reward.by_signal is not None:
            told += (reward.by_signal * full.says[:, :, None]).transpose(0, 2, 1)
        by_query = full.payoff(Stream(by_query=reward.by_query)).by_query
        by_query = np.where(full.open_query, by_query, -np.inf)
        owner = one_hot(full.signal_query, by_query.shape[1])
        best, step = np.full(len(values), np.inf), max(_CELLS_AT_ONCE // (signals * actions), 1)
        for first in range(0, len(values), step):
            if deadline.passed:
                break
            run = slice(first, first + step)
            member, belief = self._member[run], self.belief[run]
            cells = (belief @ told.reshape(pairs, -1)).reshape(-1, actions, signals)
            if full.open_action is not None:
                cells = np.where(full.open_action[member].transpose(0, 2, 1), cells, -np.inf)
            best[run] = (cells.max(axis=1) @ owner + by_query[member]).max(axis=1)
        return best

    def _solved(
        self, reward: Stream, deadline: Deadline, guess: FloatArray, tolerance: float
    ) -> Optimum | None:
        if self.mdp is None:
            return None
        try:
            return optimise(self.mdp, reward, deadline, min(tolerance, PRECISION), guess=guess)
        except LostDigitsError:
            return None

    def _totals(
        self, reward: Stream, deadline: Deadline, allowance: float, known: Optimum
    ) -> Iterator[Ceiling]:
        values, bound = self.belief @ _ceiling(self.full, known), known.bound
        steps = min(self.full.criterion.most_steps, 1e3)
        for sweep in range(_MOST_SWEEPS):
            last, solved = values, False
            values = np.minimum(
                values, self._swept(values, reward, deadline if sweep else Deadline())
            )
            values[doomed(values)] = DOOMED
            settled = (last - values <= allowance / steps + 1e-14 * np.abs(values)).all()
            # Where a loop is free, sweeps can settle above the limit.
            if sweep and (settled or sweep == _SWEEPS_BEFORE_SOLVING) and not deadline.passed:
                tolerance = max(allowance / (abs(bound) or 1.0), 1e-13)
                best = self._solved(
                    reward, deadline, np.where(values > DOOMED, values, 0), tolerance
                )
                if self.mdp and best and best.ceiling is not None:
                    values, solved = np.minimum(values, _ceiling(self.mdp, best)), True
            if (values[self.start > 0] == DOOMED).any():
                raise NoValueError("no policy is sure to end")
            bound = min(bound, float(self.start @ values))
            yield Ceiling(bound, self._ahead(values))
            if solved or (sweep and settled) or deadline.passed:
                return

    def _long_run(
        self, reward: Stream, deadline: Deadline, allowance: float, known: Optimum
    ) -> Iterator[Ceiling]:
        """No policy earns more a step than the largest residual, whatever the values."""
        values, bound, last = self.belief @ known.values, known.bound, np.inf
        for sweep in range(_MOST_SWEEPS):
            residual = self._swept(values, reward, deadline if sweep else Deadline()) - values
            noise = 4e-16 * np.abs(values)
            bound = min(bound, float((residual + noise).max() * self.start.sum()))
            yield Ceiling(bound)
            if deadline.passed:
                return
            if not sweep and (best := self._solved(reward, deadline, values, PRECISION)):
                yield Ceiling(min(bound, best.bound))
                return
            if (np.abs(residual - last) <= 1e-3 * allowance + 10 * noise).all():
                return
            # A part of the step damps a periodic chain.
            values, last = values + 0.8 * (residual - residual.max()), residual


def _ceiling(mdp: Mdp, best: Optimum) -> FloatArray:
    ceiling = np.full(len(mdp.start), np.inf) if best.ceiling is None else best.ceiling
    return np.where(mdp.ending_surely[1], ceiling, DOOMED) if mdp.criterion.open_ended else ceiling
