"""Exact value iteration by incremental pruning (Cassandra, Littman and Zhang).

The backup TV of a set of vectors V is, for each action, the cross sum over its observations of V
taken one step back. Pruning after each sum keeps the sets small. With N the most steps,

    optimum <= V(start) + N * max_b (TV - V)(b),

which is the upper bound. Between exact backups, cheap ones at their witness beliefs do most of the
converging.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from toc_opt.core.informed import doomed
from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.envelope import (
    MOST_VECTORS,
    CannotPruneError,
    Envelope,
    UsefulVectors,
    undominated,
    useful_vectors,
)
from toc_opt.solvers.planner.lower import LowerBound
from toc_opt.support.arrays import FloatArray, IntArray

_SHARE_LOST_TO_PRUNING = 0.5
"""The most of the allowed gap that may go on vectors which are dropped as all but useless."""

_LEAST_TOLERANCE_IN_NOISE = 10
_FIXED_POINT_IN_NOISE = 0.03
"""In units of `LowerBound.noise`: the finest tolerance, and the residual that counts as none."""

_STALLED_TOLERANCES = 100
"""A residual within so many tolerances that has stopped falling is the pruning's own loss."""

_PROGRESS_RATIO = 0.999
_MOST_IDLE_BACKUPS = 20
"""Backups have stalled too if so many on end leave that share of the lowest residual."""

_SETTLED_TOLERANCES = 0.1
_SWEEPS_PER_STEP = 15
_MOST_SWEEPS = 3000
"""Sweeps stop at a gain of that many tolerances. Fifteen a step shrink an error by e**-15."""

_SWEEPS_PER_CLOSING = 4
_MOST_OLD_WITNESSES = 2 * MOST_VECTORS


class _LimitReachedError(Exception):
    """The work or the time has run out. An exact backup is of no use unfinished."""


class _ExactBackup(NamedTuple):
    """A block's useful new nodes, as `LowerBound.new_nodes` takes them, and what pruning lost."""

    action: IntArray
    rows: IntArray
    witnesses: FloatArray
    loss: float


class IncrementalPruning:
    """Improves a lower bound by exact backups, each of which proves an upper bound.

    Parameters
    ----------
    allowed_gap : callable
        Returns the distance between the bounds that will do.

    Attributes
    ----------
    bound : float
        The least that was proved on the value at the start.
    can_improve : bool
        False once the backups have stalled, or cannot be made.
    """

    def __init__(
        self, lower: LowerBound, allowed_gap: Callable[[], float], deadline: Deadline
    ) -> None:
        self.lower = lower
        self.model = lower.model
        self.meter = lower.meter
        self.allowed_gap = allowed_gap
        self.deadline = deadline
        self.bound = math.inf
        self.can_improve = True
        self._work_limit = math.inf
        self._blocks = range(len(self.model.blocks))
        self._tolerance = 0.0
        self._has_backed_up = False
        self._witnesses = {
            block: np.eye(len(support.states)) for block, support in enumerate(self.model.blocks)
        }

    def iterations(self, allowance: float) -> Iterator[None]:
        """Yield after each exact backup, until they can do no more or have done so much work."""
        self._work_limit = self.meter.work + allowance
        last_residual = math.inf
        lowest_residual = math.inf
        idle_backups = 0
        try:
            while self.can_improve:
                self._tolerance = self._pruning_tolerance()
                if self._has_backed_up:
                    self._sweep_witnesses()
                residual = self._iterate()
                self._has_backed_up = True
                made_progress = residual < _PROGRESS_RATIO * lowest_residual
                idle_backups = 0 if made_progress else idle_backups + 1
                at_tolerance = last_residual <= residual <= _STALLED_TOLERANCES * self._tolerance
                self.can_improve = not at_tolerance and idle_backups < _MOST_IDLE_BACKUPS
                last_residual = residual
                lowest_residual = min(lowest_residual, residual)
                yield
        except CannotPruneError:
            self.can_improve = False
        except _LimitReachedError:
            return

    def _check_limits(self) -> None:
        if self.meter.work > self._work_limit or self.deadline.passed:
            raise _LimitReachedError

    def _useful(self, vectors: FloatArray) -> UsefulVectors:
        return useful_vectors(vectors, self._tolerance, self.meter, self._check_limits)

    def _iterate(self) -> float:
        """Back up every block exactly, and lower `bound`. Return the Bellman residual."""
        lower = self.lower
        for block in self._blocks:
            self._drop_doomed(block)
        backups = [self._exact_backup(block) for block in self._blocks]
        additions = []
        residual = 0.0
        for block, backup in enumerate(backups):
            vectors, nodes = lower.new_nodes(block, backup.action, backup.rows)
            additions.append((vectors, nodes))
            rise, peaks = self._rise(block, vectors)
            residual = max(residual, rise + backup.loss)
            old_witnesses = self._witnesses[block][:_MOST_OLD_WITNESSES]
            self._witnesses[block] = np.vstack([backup.witnesses, *peaks, old_witnesses])
        self.bound = min(self.bound, self._residual_bound(residual))
        for block, (vectors, nodes) in enumerate(additions):
            lower.add(block, vectors, nodes)
        lower.close_loops(self._witnesses)
        return residual

    def _pruning_tolerance(self) -> float:
        """Return what one pruning may lose. A backup prunes up to twice for each observation."""
        prunings = 2 * (len(self.model.pomdp.observations) + 1)
        per_step = _SHARE_LOST_TO_PRUNING * self.allowed_gap() / self.model.mdp.most_steps
        return max(per_step / prunings, _LEAST_TOLERANCE_IN_NOISE * self.lower.noise)

    def _drop_doomed(self, block: int) -> None:
        """Drop the vectors that may never end. Each must be dominated, as no LP can hold it."""
        vectors = self.lower.vectors[block]
        may_not_end = doomed(vectors).any(axis=1)
        dominated = np.any((vectors[:, None] <= vectors[~may_not_end]).all(axis=2), axis=1)
        self.lower.keep(block, np.flatnonzero(~(may_not_end & dominated)))
        if doomed(self.lower.vectors[block]).any():
            raise CannotPruneError

    def _exact_backup(self, block: int) -> _ExactBackup:
        self._check_limits()
        projections = self._projections(block)
        by_action = []
        largest_loss = 0.0
        for action in self.model.blocks[block].allowed_actions:
            sums, rows, loss = self._cross_sum(block, action, projections)
            by_action.append((sums, np.full(len(sums), action), rows))
            largest_loss = max(largest_loss, loss)
        vectors, actions, rows = map(np.concatenate, zip(*by_action, strict=True))
        kept, witnesses, loss = self._useful(vectors)
        return _ExactBackup(actions[kept], rows[kept], witnesses, largest_loss + loss)

    def _projections(self, block: int) -> list[FloatArray]:
        """Return, for each branch, the vectors of the block it leads to, taken one step back."""
        support = self.model.blocks[block]
        onward = support.onward
        if not isinstance(onward, np.ndarray):
            onward = onward.toarray()
        projections: list[FloatArray] = []
        for group in support.groups:
            moves = onward[:, group.columns].reshape(len(support.states), group.size, -1)
            projections.extend(np.einsum("sbt,vt->bvs", moves, self.lower.vectors[group.block]))
        return projections

    def _cross_sum(
        self, block: int, action: int, projections: list[FloatArray]
    ) -> tuple[FloatArray, IntArray, float]:
        """Return an action's useful vectors, the row that each takes by branch, and the loss."""
        support = self.model.blocks[block]
        sums = support.reward[None, :, action]
        rows = np.zeros((1, len(support.action)), dtype=int)
        loss = 0.0
        for branch in np.flatnonzero(support.action == action):
            terms, _, terms_loss = self._useful(projections[branch])
            loss += terms_loss
            crossed = (sums[:, None] + projections[branch][terms]).reshape(-1, sums.shape[1])
            kept: IntArray = np.arange(len(crossed))
            if len(sums) > 1 and len(terms) > 1:
                kept, _, crossed_loss = self._useful(crossed)
                loss += crossed_loss
            which_sum, which_term = np.divmod(kept, len(terms))
            sums = crossed[kept]
            rows = rows[which_sum]
            rows[:, branch] = terms[which_term]
        return sums, rows, loss

    def _rise(self, block: int, new_vectors: FloatArray) -> tuple[float, list[FloatArray]]:
        """Return how far new vectors rise above the lower bound, and a belief where they do.

        That belief must be a witness. Otherwise the sweeps may drop the vector that rises there,
        and the next backup find it again, for ever.
        """
        old_vectors = self.lower.vectors[block][undominated(self.lower.vectors[block])]
        envelope = Envelope(old_vectors, self.meter)
        for vector in old_vectors:
            envelope.add(vector)
        excesses = [envelope.excess(vector, enough=0.0) for vector in new_vectors]
        rise, peak = max(excesses, key=lambda excess: excess[0])
        return rise, [] if peak is None else [peak]

    def _residual_bound(self, residual: float) -> float:
        """Return the bound at the start. With no limit on steps, only a fixed point is a proof."""
        value, _ = self.lower.at_start()
        steps = self.model.mdp.most_steps
        if steps < math.inf:
            return value + (residual + self.lower.noise) * steps
        is_fixed_point = residual <= _FIXED_POINT_IN_NOISE * self.lower.noise
        return value if is_fixed_point else math.inf

    def _sweep_witnesses(self) -> None:
        """Back up at the witnesses alone, until the bound has settled there."""
        lower = self.lower
        sweeps = int(min(_SWEEPS_PER_STEP * self.model.mdp.most_steps, _MOST_SWEEPS))
        for sweep in range(1, sweeps + 1):
            if sweep % _SWEEPS_PER_CLOSING == 0:
                lower.close_loops(self._witnesses)
            for block, witnesses in self._witnesses.items():
                # Several vectors can tie at a witness, and be best on different sides of it.
                scores = witnesses @ lower.vectors[block].T
                tied = scores >= scores.max(axis=1, keepdims=True) - self._tolerance
                lower.keep(block, np.flatnonzero(tied.any(axis=0)))
            self._check_limits()
            gain = max(lower.back_up(block, self._witnesses[block]).max() for block in self._blocks)
            if gain <= _SETTLED_TOLERANCES * self._tolerance:
                return
