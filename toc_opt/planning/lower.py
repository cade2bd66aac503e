"""The lower bound: vectors that are each the exact worth of a node in a controller."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, csr, row_sums
from toc_opt.core.linear import Resolvent
from toc_opt.planning.blocks import Compiled
from toc_opt.problems.graph import staying_rows

_MOST_LINKS = 1_000_000


@dataclass(frozen=True, eq=False)
class Node:
    """Take `action`; after each of its branches in `block`, go on to the node in `onward`."""

    block: int
    action: int
    onward: IntArray


class Lower:
    """For each block, the useful vectors and their nodes.

    The first nodes repeat one action. A backup adds a node that points to older ones.
    """

    def __init__(self, model: Compiled) -> None:
        self.model, pomdp, count = model, model.pomdp, len(model.blocks)
        self.nodes: list[Node] = []
        blind = []
        for action in range(len(pomdp.actions) - pomdp.queries):
            choice = model.simple_choice(action)
            blind.append(model.values(choice, pomdp.reward))
            for number, block in enumerate(model.blocks):
                taken = int(choice[block.states[0]])
                self.nodes.append(
                    Node(number, taken, action * count + block.target[block.action == taken])
                )
        self.vectors = [np.array(blind)[:, block.states] for block in model.blocks]
        self.numbers = [np.arange(len(blind)) * count + number for number in range(count)]
        self.noise = 1e-12 * float(np.abs(blind).max())

    def value(self, block: int, beliefs: FloatArray) -> FloatArray:
        return np.asarray((beliefs @ self.vectors[block].T).max(axis=-1))

    def at_start(self) -> float:
        return float(sum(self.value(block, belief) for _, block, belief in self.model.roots))

    def branches(self, block: int, beliefs: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the worth of each branch from each belief, and the vector that gives it."""
        own = self.model.blocks[block]
        worth, best = (
            np.zeros((len(beliefs), len(own.action))),
            np.zeros((len(beliefs), len(own.action)), dtype=int),
        )
        for fan, following in zip(own.fans, own.successors(beliefs), strict=True):
            possible = following.any(axis=2)
            scores = following[possible] @ self.vectors[fan.block].T
            best[:, fan.branches][possible] = choice = scores.argmax(axis=1)
            worth[:, fan.branches][possible] = scores[np.arange(len(choice)), choice]
        return worth, best

    def back_up(self, block: int, beliefs: FloatArray) -> FloatArray:
        """Add the best new node at each belief where it gains; return the gains."""
        own = self.model.blocks[block]
        branches, best = self.branches(block, beliefs)
        worth = own.worth(beliefs, branches)
        gain = worth.max(axis=1) - self.value(block, beliefs)
        if (better := gain > self.noise).any():
            action, best = worth.argmax(axis=1)[better], best[better]
            if len(action) > 1:
                plans = np.column_stack([action, best * (own.action == action[:, None])])
                distinct = list({plan.tobytes(): at for at, plan in enumerate(plans)}.values())
                action, best = action[distinct], best[distinct]
            self.add(block, *self.built(block, action, best))
        return np.asarray(gain)

    def built(self, block: int, action: IntArray, best: IntArray) -> tuple[FloatArray, list[Node]]:
        """Return the vectors and nodes of taking each action, then the vectors `best`."""
        own = self.model.blocks[block]
        then, numbers = np.zeros((len(action), own.onward.shape[1])), np.zeros_like(best)
        for fan in own.fans:
            then[:, fan.columns] = self.vectors[fan.block][best[:, fan.branches]].reshape(
                len(action), -1
            )
            numbers[:, fan.branches] = self.numbers[fan.block][best[:, fan.branches]]
        then *= own.column_action == action[:, None]
        nodes = [
            Node(block, taken, row[own.action == taken])
            for taken, row in zip(action.tolist(), numbers, strict=True)
        ]
        return (own.reward[:, action] + own.onward @ then.T).T, nodes

    def add(self, block: int, vectors: FloatArray, nodes: list[Node]) -> None:
        """Add vectors, and drop the old ones that the first of them dominates."""
        kept = (self.vectors[block] > vectors[0]).any(axis=1)
        self.vectors[block] = np.vstack([self.vectors[block][kept], vectors])
        self.numbers[block] = np.append(
            self.numbers[block][kept], len(self.nodes) + np.arange(len(nodes))
        )
        self.nodes += nodes

    def close_loops(self, beliefs: Mapping[int, FloatArray]) -> None:
        """Link the best nodes at these beliefs to one another, and add them at their worth.

        This is a step of policy iteration: one linear solve does the work of hundreds of backups.
        """
        model = self.model
        first = np.append(0, np.cumsum([vectors.size for vectors in self.vectors]))
        earned, entries, linked = np.concatenate([v.ravel() for v in self.vectors]), [], {}
        for block, known in beliefs.items():
            own, size = model.blocks[block], len(model.blocks[block].states)
            rows, witness = np.unique(
                (known @ self.vectors[block].T).argmax(axis=1), return_index=True
            )
            branches, best = self.branches(block, known[witness])
            action = own.worth(known[witness], branches).argmax(axis=1)
            linked[block] = rows, action, best
            onward = sparse.coo_array(own.onward)
            if len(rows) * onward.nnz > _MOST_LINKS:
                return
            widths = np.array([self.vectors[target].shape[1] for target in own.target], dtype=int)
            node, entry = np.nonzero(action[:, None] == own.column_action[onward.col])
            branch = np.repeat(np.arange(len(widths)), widths)[onward.col[entry]]
            within = onward.col[entry] - (np.cumsum(widths) - widths)[branch]
            target = first[own.target[branch]] + best[node, branch] * widths[branch] + within
            entries.append(
                (onward.data[entry], first[block] + rows[node] * size + onward.row[entry], target)
            )
            earned[first[block] : first[block + 1]].reshape(-1, size)[rows] = own.reward[
                :, action
            ].T
        weight, source, target = map(np.concatenate, zip(*entries, strict=True))
        chain = csr(weight, source, target, (len(earned), len(earned)))
        places = np.arange(len(earned))
        if (
            model.pomdp.queries
            and staying_rows(chain, places, places, row_sums(chain) > 1 - 1e-12).any()
        ):
            return  # it would make queries for ever
        values = Resolvent(chain, 1.0).values(earned)
        numbers, count = [own.copy() for own in self.numbers], len(self.nodes)
        for block, (rows, _, _) in linked.items():
            numbers[block][rows], count = count + np.arange(len(rows)), count + len(rows)
        for block, (rows, action, best) in linked.items():
            own = model.blocks[block]
            then = np.zeros_like(best)
            for fan in own.fans:
                then[:, fan.branches] = numbers[fan.block][best[:, fan.branches]]
            self.nodes += [
                Node(block, a, row[own.action == a])
                for a, row in zip(action.tolist(), then, strict=True)
            ]
            new = values[first[block] : first[block + 1]].reshape(self.vectors[block].shape)[rows]
            kept = (self.vectors[block][:, None] > new + self.noise).any(axis=2).all(axis=1)
            self.vectors[block] = np.vstack([new, self.vectors[block][kept]])
            self.numbers[block] = np.append(numbers[block][rows], self.numbers[block][kept])

    def keep(self, block: int, rows: IntArray) -> None:
        self.vectors[block], self.numbers[block] = (
            self.vectors[block][rows],
            self.numbers[block][rows],
        )
