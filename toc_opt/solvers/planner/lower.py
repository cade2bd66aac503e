"""The lower bound: vectors that are each the exact worth of a node in a controller."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.informed import DOOMED, doomed
from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.blocks import Compiled
from toc_opt.support.arrays import FloatArray, IntArray, csr, ranges, row_sums

_MOST_LINKS = 1_000_000
_MOST_COMPARED = 5_000_000


@dataclass(frozen=True, eq=False)
class Node:
    """Take `action`; after each of its branches in `block`, go on to the node in `onward`."""

    block: int
    action: int
    onward: IntArray


class Lower:
    """For each block, the useful vectors and their nodes.

    The first nodes repeat one action. A backup adds a node that points to older ones. A vector is
    `DOOMED` in the states from which its node may never end.

    Attributes
    ----------
    noise : float
        A gain that rounding could explain. It follows the value at the start, so that a penalty
        which the policy avoids has no part in it.
    """

    def __init__(self, model: Compiled, deadline: Deadline) -> None:
        self.model, pomdp, count = model, model.pomdp, len(model.blocks)
        self.nodes: list[Node] = []
        blind = []
        for at, action in enumerate(model.dynamics.liked[: len(pomdp.actions) - pomdp.queries]):
            values, choice = model.dynamics.repeating(action)
            blind.append(values)
            for number, block in enumerate(model.blocks):
                taken = int(choice[block.states[0]])
                self.nodes.append(
                    Node(number, taken, at * count + block.target[block.action == taken])
                )
            if deadline.passed and len(self.nodes) + len(blind) * len(values) > 2000:
                break
        table = np.array(blind)
        self.vectors = [table[:, block.states] for block in model.blocks]
        self.numbers = [np.arange(len(blind)) * count + number for number in range(count)]
        self._roots: dict[int, list[FloatArray]] = {}
        for _, number, belief in model.roots:
            self._roots.setdefault(number, []).append(belief)
        self.noise = 0.0
        self.at_start()

    def value(self, block: int, beliefs: FloatArray) -> FloatArray:
        return np.asarray((beliefs @ self.vectors[block].T).max(axis=-1))

    def best(self, block: int, beliefs: FloatArray) -> IntArray:
        """Return the best vector at each belief."""
        return np.asarray((beliefs @ self.vectors[block].T).argmax(axis=-1))

    def at_start(self) -> tuple[float, float]:
        """Return the value, and the same with its worth from every state counted as positive."""
        value = gross = 0.0
        for _, block, belief in self.model.roots:
            vector = self.vectors[block][self.best(block, belief)]
            value, gross = value + float(belief @ vector), gross + float(belief @ np.abs(vector))
        self.noise = 1e-12 * (gross if gross and not doomed(value) else self.model.dynamics.finest)
        return value, gross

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
        most = worth.max(axis=1)
        gain = most - self.value(block, beliefs)
        gain[(gain <= self.noise + 1e-14 * np.abs(most)) | doomed(most)] = 0
        if (better := gain > 0).any():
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
        vectors = (own.reward[:, action] + own.onward @ then.T).T
        return np.where(doomed(vectors), DOOMED, vectors), nodes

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
        plans, chosen = {}, {}
        for block, known in beliefs.items():
            rows, witness = np.unique(self.best(block, known), return_index=True)
            branches, best = self.branches(block, known[witness])
            plans[block] = self.model.blocks[block].worth(known[witness], branches).argmax(1), best
            chosen[block] = np.arange(len(self.vectors[block]))
            chosen[block][rows] = -1 - np.arange(len(rows))
        for block, (_, best) in plans.items():
            for fan in self.model.blocks[block].fans:
                if fan.block in chosen:
                    best[:, fan.branches] = chosen[fan.block][best[:, fan.branches]]
        self.link(plans)

    def link(self, plans: Mapping[int, tuple[IntArray, IntArray]]) -> None:
        """Add nodes that may point to one another, at their exact worth, unless they are too many.

        For each block, `plans` has the new nodes' actions, and for each node and branch what comes
        next: a vector of the branch's block, or for -1 - k that block's kth new node.
        """
        model, widths = self.model, np.array([len(own.states) for own in self.model.blocks])
        counts = np.zeros(len(widths), dtype=int)
        counts[list(plans)] = [len(action) for action, _ in plans.values()]
        new = np.append(0, np.cumsum(counts * widths))
        old = np.append(0, np.cumsum([vectors.size for vectors in self.vectors])) + new[-1]
        earned, ending, entries, links = np.zeros(new[-1]), np.zeros(new[-1]), [], 0
        for block, (action, then) in plans.items():
            own, span = model.blocks[block], slice(new[block], new[block + 1])
            earned[span] = own.reward[:, action].T.ravel()
            ending[span] = model.dynamics.ending[own.states][:, action].T.ravel()
            onward, width = sparse.coo_array(own.onward), widths[own.target]
            by_action = np.argsort(taken := own.column_action[onward.col], kind="stable")
            sizes = np.bincount(taken, minlength=len(own.barred))
            if (links := links + sizes[action].sum()) > _MOST_LINKS:
                return
            node = np.repeat(np.arange(len(action)), sizes[action])
            entry = by_action[ranges((np.cumsum(sizes) - sizes)[action], sizes[action])]
            branch = np.repeat(np.arange(len(width)), width)[onward.col[entry]]
            first = np.where(
                then < 0, new[own.target] + ~then * width, old[own.target] + then * width
            )
            target = first[node, branch] + onward.col[entry] - (np.cumsum(width) - width)[branch]
            source = new[block] + node * widths[block] + onward.row[entry]
            entries.append((onward.data[entry], source, target))
        weight, source, target = map(np.concatenate, zip(*entries, strict=True))
        chain = csr(weight, source, target, (new[-1], old[-1]))
        leaving, known = chain[:, new[-1] :], np.concatenate([v.ravel() for v in self.vectors])
        values = model.dynamics.worth(
            chain[:, : new[-1]], earned + leaving @ known, ending + row_sums(leaving)
        )
        numbers, count = list(self.numbers), len(self.nodes)
        for block in plans:
            added, count = count + np.arange(counts[block]), count + counts[block]
            numbers[block] = np.append(numbers[block], added[::-1])
        for block, (action, then) in plans.items():
            own, onward = model.blocks[block], np.zeros_like(then)
            for fan in own.fans:
                onward[:, fan.branches] = numbers[fan.block][then[:, fan.branches]]
            self.nodes += [
                Node(block, a, row[own.action == a])
                for a, row in zip(action.tolist(), onward, strict=True)
            ]
            vectors = values[new[block] : new[block + 1]].reshape(len(action), -1)
            self._put_first(block, vectors, numbers[block][::-1][: len(action)])

    def _put_first(self, block: int, vectors: FloatArray, numbers: IntArray) -> None:
        """Add vectors, which win ties, and drop the old ones that they dominate."""
        ends, kept = ~doomed(vectors).all(axis=1), np.ones(len(self.vectors[block]), dtype=bool)
        vectors, numbers = vectors[ends], numbers[ends]
        if len(kept) * vectors.size <= _MOST_COMPARED:
            above = self.vectors[block][:, None] > vectors + self.noise
            kept[:] = np.all(above.any(axis=2), axis=1)
        self.vectors[block] = np.vstack([vectors, self.vectors[block][kept]])
        self.numbers[block] = np.append(numbers, self.numbers[block][kept])

    def keep(self, block: int, rows: IntArray) -> None:
        """Keep only these vectors of a block, and the best at the start."""
        if block in self._roots:
            rows = np.union1d(rows, self.best(block, np.array(self._roots[block])))
        self.vectors[block], self.numbers[block] = (
            self.vectors[block][rows],
            self.numbers[block][rows],
        )
