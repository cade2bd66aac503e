"""Exact value iteration by incremental pruning (Cassandra, Littman and Zhang), with LPs in HiGHS.

Between exact backups, cheap ones at the witness beliefs do most of the converging. The exact
backup then bounds the Bellman residual over all beliefs, which gives the upper bound.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from toc_opt.core.informed import doomed
from toc_opt.deadline import Deadline
from toc_opt.solvers.adapters import highs
from toc_opt.solvers.planner.lower import Lower
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray

_MOST_VECTORS = 150


class TooManyError(Exception):
    """The exact backup has outgrown its size or its time, or met a node that may never end."""


class _Envelope:
    """The upper envelope of a growing set of vectors over the simplex.

    The LP is scaled to suit the vectors `like`. Its answers are checked on the vectors as given.
    """

    def __init__(self, like: FloatArray) -> None:
        size, self.centre = like.shape[1], like.max(axis=0)
        self.vectors, self.unit = np.zeros((0, size)), (self.centre - like).max() or 1.0
        self.columns, one = np.arange(size + 1, dtype=np.int32), np.ones(1)
        simplex = sparse.csr_array(np.append(np.ones(size), 0)[None, :])
        self.solver = highs.loaded(
            np.zeros(size + 1),
            np.append(np.zeros(size), -np.inf),
            np.full(size + 1, np.inf),
            simplex,
            one,
            one,
        )
        highs.configure(self.solver, {"presolve": "off"})

    def _scaled(self, vector: FloatArray) -> FloatArray:
        return np.append((vector - self.centre) / self.unit, -1)

    def add(self, vector: FloatArray) -> None:
        self.vectors = np.vstack([self.vectors, vector])
        self.solver.addRow(-np.inf, 0.0, len(self.columns), self.columns, self._scaled(vector))

    def excess(self, vector: FloatArray, enough: float) -> tuple[float, FloatArray]:
        """Return a proved bound on how far a vector rises above the envelope, and where it does."""
        simple = float((vector - self.vectors).max(axis=1).min())
        if simple <= enough:
            return simple, vector
        self.solver.changeColsCost(len(self.columns), self.columns, self._scaled(vector))
        if highs.run(self.solver, np.inf) != "converged":
            raise TooManyError
        solution = self.solver.getSolution()
        blend, belief = np.abs(solution.row_dual[1:]), np.maximum(solution.col_value[:-1], 0)
        rise = float((blend @ (vector - self.vectors)).max() / blend.sum())
        return min(rise, simple), belief / belief.sum()


def _undominated(vectors: FloatArray) -> BoolArray:
    """Return the vectors that the best on average does not dominate, as it does a penalty."""
    kept: BoolArray = (vectors > vectors[top := vectors.sum(axis=1).argmax()]).any(axis=1)
    kept[top] = True
    return kept


def pruned(
    vectors: FloatArray, tolerance: float, deadline: Deadline
) -> tuple[IntArray, FloatArray, float]:
    """Return the vectors that matter, a witness belief for each, and the most that was lost."""
    size = vectors.shape[1]
    waiting = _undominated(vectors)
    if waiting.sum() == 1:
        return np.flatnonzero(waiting), np.full((1, size), 1 / size), 0.0
    envelope, kept, witnesses, lost = _Envelope(vectors[waiting]), [], [], 0.0
    centred = vectors - envelope.centre

    def admit(belief: FloatArray) -> None:
        best = int(np.where(waiting, centred @ (belief + 1e-10), -np.inf).argmax())
        envelope.add(vectors[best])
        waiting[(vectors <= vectors[best]).all(axis=1)] = False
        kept.append(best)
        witnesses.append(belief)

    admit(np.full(size, 1 / size))
    while waiting.any():
        if deadline.passed or len(kept) > _MOST_VECTORS:
            raise TooManyError
        candidate = int(waiting.argmax())
        excess, belief = envelope.excess(vectors[candidate], tolerance)
        if excess > tolerance:
            admit(belief)
        else:
            waiting[candidate], lost = False, max(lost, excess)
    return np.array(kept), np.array(witnesses), lost


def _exact_backup(
    lower: Lower, block: int, tolerance: float, deadline: Deadline
) -> tuple[IntArray, IntArray, FloatArray, float]:
    """Return the actions, choices by branch and witnesses of the backup, and the most lost."""
    own = lower.model.blocks[block]
    if deadline.passed:
        raise TooManyError
    onward = own.onward.toarray() if sparse.issparse(own.onward) else own.onward
    projected = [
        vectors
        for fan in own.fans
        for vectors in np.einsum(
            "sbt,vt->bvs",
            onward[:, fan.columns].reshape(len(own.states), -1, lower.vectors[fan.block].shape[1]),
            lower.vectors[fan.block],
        )
    ]
    by_action, worst = [], 0.0
    for action in np.flatnonzero(own.barred == 0):
        sums, choices, lost = (
            own.reward[None, :, action],
            np.zeros((1, len(own.action)), dtype=int),
            0.0,
        )
        for branch in np.flatnonzero(own.action == action):
            useful, _, first_loss = pruned(projected[branch], tolerance, deadline)
            crossed = (sums[:, None] + projected[branch][useful]).reshape(-1, sums.shape[1])
            kept, loss = np.arange(len(crossed)), 0.0
            if min(len(sums), len(useful)) > 1:
                kept, _, loss = pruned(crossed, tolerance, deadline)
            sums, choices, lost = (
                crossed[kept],
                choices[kept // len(useful)],
                lost + first_loss + loss,
            )
            choices[:, branch] = useful[kept % len(useful)]
        by_action.append((sums, np.full(len(sums), action), choices))
        worst = max(worst, lost)
    vectors, actions, choices = map(np.concatenate, zip(*by_action, strict=True))
    kept, witnesses, lost = pruned(vectors, tolerance, deadline)
    return actions[kept], choices[kept], witnesses, worst + lost


def _ending(vectors: FloatArray) -> IntArray:
    """Return the vectors but for those that may never end and that another dominates."""
    lost = doomed(vectors).any(axis=1)
    beaten = np.any((vectors[:, None] <= vectors[~lost]).all(axis=2), axis=1)
    return np.flatnonzero(~(lost & beaten))


def exact_bounds(lower: Lower, allowed: Callable[[], float], deadline: Deadline) -> Iterator[float]:
    """Improve `lower` by exact backups, and yield the upper bound at the start after each."""
    model, steps, last = lower.model, lower.model.dynamics.most_steps, np.inf
    blocks = range(len(model.blocks))
    witnesses = {block: np.eye(len(model.blocks[block].states)) for block in blocks}
    while not deadline.passed:
        share = allowed() / steps / (4 * len(model.pomdp.observations) + 4)
        tolerance = max(share, 10 * lower.noise)
        for block in blocks:
            lower.keep(block, _ending(lower.vectors[block]))
            if doomed(lower.vectors[block]).any():
                raise TooManyError
        backups = [_exact_backup(lower, block, tolerance, deadline) for block in blocks]
        built = [lower.built(block, *backups[block][:2]) for block in blocks]
        residual = 0.0
        for block, (vectors, _) in enumerate(built):
            old = lower.vectors[block][_undominated(lower.vectors[block])]
            envelope = _Envelope(old)
            for vector in old:
                envelope.add(vector)
            rise = max(envelope.excess(vector, 0.0)[0] for vector in vectors)
            residual = max(residual, rise + backups[block][3])
        bound = lower.at_start()[0]
        if steps < np.inf:
            bound += (residual + lower.noise) * steps
        elif residual > 0.03 * lower.noise:  # with no limit on steps, only a fixed point is a proof
            bound = np.inf
        for block in blocks:
            lower.add(block, *built[block])
        witnesses = {
            b: np.vstack([backups[b][2], witnesses[b][: 2 * _MOST_VECTORS]]) for b in blocks
        }
        lower.close_loops(witnesses)
        yield bound
        if last <= residual <= 100 * tolerance:
            return
        last = residual
        for sweep in range(int(min(15 * steps, 3000))):
            if sweep % 4 == 3:
                lower.close_loops(witnesses)
            for block in blocks:
                # Several vectors can tie at a witness, and be best on different sides of it.
                worth = witnesses[block] @ lower.vectors[block].T
                tied = worth >= worth.max(axis=1, keepdims=True) - tolerance
                lower.keep(block, np.flatnonzero(tied.any(axis=0)))
            if (
                deadline.passed
                or max(lower.back_up(block, witnesses[block]).max() for block in blocks)
                <= tolerance / 10
            ):
                break
