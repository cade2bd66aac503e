"""The upper bound: the fast informed bound, lowered at beliefs by sawtooth interpolation."""

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.planning.blocks import Compiled
from toc_opt.watch import Watch


def most_steps(model: Compiled) -> float:
    """Return a bound on the discounted number of actions that are not queries."""
    pomdp = model.pomdp
    if pomdp.discount < 1:
        return 1 / (1 - pomdp.discount)
    steps, error = model.known_state(np.ones(pomdp.reward.shape))
    return float(steps.max() / (1 - error))


class _Points:
    """Beliefs in one block at which the bound is known to be below the plane of the corners."""

    def __init__(self, informed: FloatArray) -> None:
        self.informed, self.corners = informed, informed.max(axis=1)
        self.beliefs, self.values = np.zeros((0, len(informed))), np.zeros(0)
        self.inverse, self.absent = self.beliefs, self.beliefs
        self.known: dict[bytes, int] = {}

    def value(self, beliefs: FloatArray) -> FloatArray:
        bound = beliefs @ self.corners
        if len(self.values):
            # How much of each known belief fits inside each of these.
            fits = np.full((len(beliefs), len(self.values)), np.inf)
            for state in range(beliefs.shape[1]):
                np.minimum(
                    fits,
                    np.outer(beliefs[:, state], self.inverse[:, state]) + self.absent[:, state],
                    out=fits,
                )
            bound += np.minimum((fits * (self.values - self.beliefs @ self.corners)).min(axis=1), 0)
        return np.asarray(np.minimum(bound, (beliefs @ self.informed).max(axis=1)))

    def lower(self, belief: FloatArray, value: float) -> None:
        if np.count_nonzero(belief) == 1:
            self.corners[belief.argmax()] = min(self.corners[belief.argmax()], value)
            return
        at = self.known.setdefault(belief.astype(np.float32).tobytes(), len(self.values))
        if at == len(self.values):
            self.beliefs, self.inverse, self.absent = (
                np.vstack([x, belief]) for x in (self.beliefs, self.inverse, self.absent)
            )
            self.values = np.append(self.values, value)
        self.beliefs[at], self.values[at] = belief, value
        self.inverse[at], self.absent[at] = (
            1 / np.maximum(belief, 1e-300) * (belief > 0),
            np.where(belief > 0, 0, 1e30),
        )


class Upper:
    """A bound on the optimal value at every belief. Beliefs need not sum to one."""

    def __init__(self, model: Compiled, watch: Watch) -> None:
        self.model, pomdp = model, model.pomdp
        values, error = model.known_state(pomdp.reward)
        values = values + error * most_steps(model) * (1 + pomdp.queries)
        worth = np.where(
            pomdp.allowed,
            pomdp.reward + np.column_stack([move @ values for move in model.moves]),
            -np.inf,
        )
        tables = [worth[block.states][:, block.barred == 0] for block in model.blocks]
        for _ in range(2000):
            change = 0.0
            for number, block in enumerate(model.blocks):
                if watch.over:
                    break
                branches = np.zeros((len(block.states), len(block.action)))
                for fan in block.fans:
                    branches[:, fan.branches] = _best_after(
                        block.onward[:, fan.columns], tables[fan.block]
                    )
                better = np.minimum(
                    (block.reward + block.by_action(branches))[:, block.barred == 0], tables[number]
                )
                change, tables[number] = max(change, (tables[number] - better).max()), better
            if change <= 1e-9 * np.abs(values).max():
                break
        self.points = [_Points(table) for table in tables]

    def value(self, block: int, beliefs: FloatArray) -> FloatArray:
        return self.points[block].value(beliefs)

    def at_start(self) -> float:
        return float(
            sum(self.value(block, belief[None])[0] for _, block, belief in self.model.roots)
        )

    def back_up(self, block: int, belief: FloatArray) -> tuple[int, FloatArray, list[FloatArray]]:
        """Lower the bound at a belief; return the best action, branches' worth and successors."""
        own, pomdp = self.model.blocks[block], self.model.pomdp
        following, branches = (
            [part[0] for part in own.successors(belief[None])],
            np.zeros(len(own.action)),
        )
        for fan, beliefs in zip(own.fans, following, strict=True):
            possible = beliefs.any(axis=1)
            branches[fan.branches][possible] = self.value(fan.block, beliefs[possible])
        worth = own.worth(belief, branches)
        if pomdp.queries:
            worth[idle_queries(self.model, block, belief, following)] = -np.inf
        self.points[block].lower(
            belief, float(min(worth.max(), self.value(block, belief[None])[0]))
        )
        return int(worth.argmax()), branches, following


def idle_queries(
    model: Compiled, block: int, belief: FloatArray, following: list[FloatArray]
) -> np.ndarray:
    """Return the queries that would leave the belief as it is. No optimal policy needs them."""
    own, idle = model.blocks[block], model.pomdp.is_query.copy()
    for fan, beliefs in zip(own.fans, following, strict=True):
        moved = beliefs.any(axis=1)
        if fan.block == block:
            moved = (np.abs(beliefs - np.outer(beliefs.sum(axis=1), belief)) > 1e-12 * beliefs).any(
                axis=1
            )
        idle[own.action[fan.branches][moved]] = False
    return idle


def _best_after(onward: FloatArray, table: FloatArray) -> FloatArray:
    """Return, for each state and branch, the best action's worth at the belief that follows."""
    rows = onward.reshape((-1, len(table)))
    return np.asarray((rows @ table).max(axis=1).reshape(onward.shape[0], -1))
