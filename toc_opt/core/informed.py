"""The fast informed bound (Hauskrecht), on every policy with or without memory.

It lets the agent learn each pair one step late, which is more than any real agent knows. That is an
MDP whose places are the beliefs that one move can lead to. With b a belief and x a pair::

    V(b) = max over queries of: the query's reward + the sum over its signals of
           max over actions a of: sum_x b(x) says(signal | x) (reward(x, a) + ahead(x, a))
    ahead(x, a) = discount * sum_b' P(b' | x, a) V(b')

Value iteration on it starts from full information, so every iterate is a bound.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.core.ceilings import BACKUP_ROUNDING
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
from toc_opt.support.overtime import checkpoint
from toc_opt.support.work import CALL_WORK

DOOMED = -1e200
"""Stands for minus infinity, the worth of a place from which no policy surely ends."""

_CELLS_AT_ONCE = 500_000
"""A sweep takes the places in runs of so many cells, and looks at the clock between them."""

_SWEEPS_BEFORE_SOLVING = 8
"""Sweeps give early bounds and a good guess. After so many, policy iteration takes over."""

_MOST_SOLVED_PLACES = 50_000
_MOST_SOLVED_ENTRIES = 3_000_000
"""A larger MDP over beliefs is only swept."""

_MOST_SWEEPS = 20_000

_CALLS_PER_SWEEP = 30
_SWEEPS_PER_SOLVE = 20
"""Rough figures, by which the work of a sweep and of policy iteration is counted."""

_TWIN_ROUNDING = 1e-15
_SKETCH_DIGITS = 13
"""Two beliefs are one if each entry agrees to that share. Only those are compared whose products
with a random vector agree to these digits."""

_MOST_SETTLING_STEPS = 1e3
"""A change of d in a sweep leaves about d times the steps to come. No more steps are counted."""

_SETTLED_ROUNDING = 1e-14
"""A value that changes by this share of itself has changed only in its last two digits."""

_FINEST_TOLERANCE = 1e-13
"""Policy iteration is asked for no finer a relative gap than a linear solve reaches."""

_SETTLED_ALLOWANCE = 1e-3
_SETTLED_NOISE = 10
"""Residuals under the average have settled once they change by no more than that share of the
allowance, plus so many times their rounding."""

_DAMPING = 0.8
"""Sweeps under the average take this part of each step, or a periodic chain would never settle."""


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
        # Sort the entries of each row by state, and cut the row wherever the state changes.
        pairs_by_state = np.argsort(full.state, kind="stable").astype(rows.indices.dtype)
        rank_of_pair = np.argsort(pairs_by_state).astype(rows.indices.dtype)
        rows.indices = rank_of_pair[rows.indices]
        rows.has_canonical_format = False
        rows.has_sorted_indices = False
        rows.sum_duplicates()
        move = entry_rows(rows)
        pair = pairs_by_state[rows.indices]
        first = np.flatnonzero(np.diff(move, prepend=-1) | np.diff(full.state[pair], prepend=-1))
        cuts = np.append(first, rows.nnz).astype(pair.dtype)
        weights = sparse.csr_array((rows.data, pair, cuts), shape=(len(first), len(full.state)))
        return cls(weights, move[first])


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
    work : float
        What it took since the one before, as `toc_opt.support.work` counts it.
    """

    bound: float
    ahead: FloatArray | None = None
    work: float = 0.0


def _distinct_rows(rows: Sparse) -> tuple[Sparse, IntArray]:
    """Return the rows that differ by more than rounding, and which of them each row is."""
    sketch = (rows @ np.random.default_rng(0).random(rows.shape[1])).round(_SKETCH_DIGITS)
    _, first, group = np.unique(sketch, return_index=True, return_inverse=True)
    checkpoint()
    twin = first[group]
    suspects = np.flatnonzero(twin != np.arange(len(twin)))
    suspect_rows = rows[suspects]
    checkpoint()
    differences = abs(suspect_rows - rows[twin[suspects]]) > _TWIN_ROUNDING * suspect_rows
    checkpoint()
    cleared = suspects[np.diff(differences.indptr) > 0]
    twin[cleared] = cleared
    kept = twin == np.arange(len(twin))
    position_among_kept = np.cumsum(kept) - 1
    return rows[np.flatnonzero(kept)], position_among_kept[twin]


class InformedBound:
    """The bound for some dynamics, under any reward.

    Parameters
    ----------
    full : Mdp
        With full information: its places are its pairs. Pairs that can be in doubt together must
        have the same open queries and actions, and the same amounts by query.
    arrivals : Arrivals, optional
        By default the agent sees the state.

    Attributes
    ----------
    belief : sparse array of shape (places, pairs)
    moves : sparse array of shape (pairs * actions, places)
    start : ndarray of shape (places,)
    """

    def __init__(self, full: Mdp, arrivals: Arrivals | None = None) -> None:
        arrivals = arrivals or Arrivals.by_state(full)
        chance = row_sums(arrivals.weights)
        posteriors = arrivals.weights.copy()
        posteriors.data /= np.repeat(chance, np.diff(posteriors.indptr))
        belief, place = _distinct_rows(posteriors)
        moves_and_start = csr(chance, arrivals.move, place, (len(full.ending) + 1, belief.shape[0]))
        self.full = full
        self.belief = belief
        self.moves = moves_and_start[:-1]
        self.start = moves_and_start[[-1]].toarray()[0]
        # One pair of each belief tells its state, and what is open there.
        self._member: IntArray = belief.indices[belief.indptr[:-1]]

    @property
    def sweep_work(self) -> float:
        """The work of one backup of every place."""
        pairs, signals, actions = self.full.shape
        cells = (self.belief.nnz + pairs + len(self.start)) * signals * actions
        return float(self.moves.nnz + cells + _CALLS_PER_SWEEP * CALL_WORK)

    @cached_property
    def mdp(self) -> Mdp | None:
        """The MDP over beliefs, if it is small enough for policy iteration."""
        full = self.full
        member = self._member
        pairs, signals, actions = full.shape
        branches = np.diff(self.moves.indptr).reshape(pairs, actions).max(axis=1)
        signals_heard = np.count_nonzero(full.says, axis=1)
        per_pair = np.minimum(signals_heard, actions) * branches + signals_heard * actions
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
        except GainingLoopError:  # the informed agent may be unable to follow the loop
            if self.mdp is None:
                raise
        if known and self.full.criterion.average:
            yield from self._long_run(reward, deadline, allowance, known)
        elif known and known.upper_values is not None:
            yield from self._totals(reward, deadline, allowance, known)
        elif self.mdp is None:
            yield Ceiling(math.inf)
        else:
            best = optimise(self.mdp, reward, deadline)
            ahead = None if best.upper_values is None else self._ahead(_ceiling(self.mdp, best))
            yield Ceiling(best.bound, ahead, _SWEEPS_PER_SOLVE * self.sweep_work)

    def _ahead(self, values: FloatArray) -> FloatArray:
        """Return the discounted value after each (pair, action)."""
        ahead = self.moves @ (self.full.criterion.discount * values)
        return np.asarray(ahead).reshape(len(self.full.start), -1)

    def _backup(self, values: FloatArray, reward: Stream, deadline: Deadline) -> FloatArray:
        """Return one backup, which is infinite at the places that there was no time for.

        Unlike `Mdp.backup`, it holds nothing by place and signal, which may not fit in memory.
        """
        full = self.full
        pairs, signals, actions = full.shape
        action_values = self._ahead(values)
        if reward.by_action is not None:
            action_values = action_values + reward.by_action
        with_signal = action_values[:, :, None] * full.says[:, None, :]
        if reward.by_signal is not None:
            with_signal += (reward.by_signal * full.says[:, :, None]).transpose(0, 2, 1)
        query_rewards = full.payoff(Stream(by_query=reward.by_query)).by_query
        query_rewards = np.where(full.open_query, query_rewards, -np.inf)
        query_of_signal = one_hot(full.signal_query, query_rewards.shape[1])

        best = np.full(len(values), np.inf)
        places_at_once = max(_CELLS_AT_ONCE // (signals * actions), 1)
        for first in range(0, len(values), places_at_once):
            if deadline.passed:
                break
            run = slice(first, first + places_at_once)
            member = self._member[run]
            cells = self.belief[run] @ with_signal.reshape(pairs, -1)
            cells = cells.reshape(-1, actions, signals)
            if full.open_action is not None:
                cells = np.where(full.open_action[member].transpose(0, 2, 1), cells, -np.inf)
            query_values = cells.max(axis=1) @ query_of_signal + query_rewards[member]
            best[run] = query_values.max(axis=1)
        return best

    def _optimum(
        self, reward: Stream, deadline: Deadline, guess: FloatArray, tolerance: float
    ) -> Optimum | None:
        """Return the optimum of the MDP over beliefs, unless it is too large or loses its digits.

        Sweeps need no linear solve, so their bounds stand in either case.
        """
        if self.mdp is None:
            return None
        try:
            return optimise(self.mdp, reward, deadline, min(tolerance, PRECISION), guess=guess)
        except LostDigitsError:
            return None

    def _totals(
        self, reward: Stream, deadline: Deadline, allowance: float, known: Optimum
    ) -> Iterator[Ceiling]:
        """Yield bounds on a total. A backup of values that are bounds gives bounds again."""
        values = self.belief @ _ceiling(self.full, known)
        bound = known.bound
        steps = min(self.full.criterion.most_steps, _MOST_SETTLING_STEPS)
        for sweep in range(_MOST_SWEEPS):
            is_first = sweep == 0
            last = values
            values = np.minimum(
                last, self._backup(last, reward, Deadline() if is_first else deadline)
            )
            values[doomed(values)] = DOOMED
            work = self.sweep_work
            negligible = allowance / steps + _SETTLED_ROUNDING * np.abs(values)
            finished = not is_first and (last - values <= negligible).all()
            # Where a loop is free, sweeps can settle above the limit.
            if (finished or sweep == _SWEEPS_BEFORE_SOLVING) and not deadline.passed:
                tolerance = max(allowance / (abs(bound) or 1.0), _FINEST_TOLERANCE)
                guess = np.where(values > DOOMED, values, 0)
                best = self._optimum(reward, deadline, guess, tolerance)
                if self.mdp and best and best.upper_values is not None:
                    values = np.minimum(values, _ceiling(self.mdp, best))
                    work += _SWEEPS_PER_SOLVE * self.sweep_work
                    finished = True
            if (values[self.start > 0] == DOOMED).any():
                raise NoValueError("no policy is sure to end")
            bound = min(bound, float(self.start @ values))
            yield Ceiling(bound, self._ahead(values), work)
            if finished or deadline.passed:
                return

    def _long_run(
        self, reward: Stream, deadline: Deadline, allowance: float, known: Optimum
    ) -> Iterator[Ceiling]:
        """Yield bounds on the average. Whatever the values v, no policy beats ``max(Tv - v)``."""
        values = self.belief @ known.values
        bound = known.bound
        last_residual = np.full(len(values), np.inf)
        for sweep in range(_MOST_SWEEPS):
            is_first = sweep == 0
            residual = self._backup(values, reward, Deadline() if is_first else deadline) - values
            noise = BACKUP_ROUNDING * np.abs(values)
            bound = min(bound, float((residual + noise).max() * self.start.sum()))
            yield Ceiling(bound, work=self.sweep_work)
            if deadline.passed:
                return
            best = self._optimum(reward, deadline, values, PRECISION) if is_first else None
            if best:
                yield Ceiling(min(bound, best.bound), work=_SWEEPS_PER_SOLVE * self.sweep_work)
                return
            negligible = _SETTLED_ALLOWANCE * allowance + _SETTLED_NOISE * noise
            if (np.abs(residual - last_residual) <= negligible).all():
                return
            values = values + _DAMPING * (residual - residual.max())
            last_residual = residual


def _ceiling(mdp: Mdp, best: Optimum) -> FloatArray:
    """Return a bound on the total from each place, which is `DOOMED` where no policy ends."""
    ceiling = np.full(len(mdp.start), np.inf) if best.upper_values is None else best.upper_values
    if not mdp.criterion.open_ended:
        return ceiling
    _, can_end = mdp.ending_surely
    return np.where(can_end, ceiling, DOOMED)
