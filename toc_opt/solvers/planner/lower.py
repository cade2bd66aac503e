"""The lower bound: vectors that are each the exact value of a node in a controller.

A node that takes action a, and goes on to the node n(o) after observation o, has the vector

    alpha(s) = R(s, a) + discount * sum_{t, o} T(t | s, a) O(o | t, a) alpha_n(o)(t).

The bound at a belief b is the largest ``b @ alpha``, which that node earns.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from toc_opt.core.informed import DOOMED, doomed
from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.blocks import CompiledPomdp
from toc_opt.solvers.planner.linking import LinkedNodes, linked_values, new_node_code
from toc_opt.solvers.planner.meter import WorkMeter
from toc_opt.support.arrays import FloatArray, IntArray

_SOLVE_ROUNDING = 1e-12
_BACKUP_ROUNDING = 1e-14
"""The relative errors that are allowed for in a linear solve, and in one backup."""

_QUICK_BLIND_SIZE = 2000
"""Blind policies are added whatever the deadline while they have so few nodes and entries."""

_MOST_COMPARED = 5_000_000
"""The most entries in a comparison of every old vector with every new one."""


@dataclass(frozen=True, eq=False)
class Node:
    """Take `action`; after each of its branches in `block`, go on to the node in `onward`."""

    block: int
    action: int
    onward: IntArray


class LowerBound:
    """For each block, the useful vectors and their nodes.

    The first nodes are the blind policies, which repeat one action. A backup adds a node that
    points to older ones. A vector is `DOOMED` in the states from which its node may never end.

    Attributes
    ----------
    nodes : list of Node
        All that were ever added, since a useful one may point to any.
    vectors : list of ndarray of shape (rows, states)
        For each block.
    numbers : list of ndarray of shape (rows,)
        For each block, the node of each of its vectors.
    noise : float
        A gain that rounding could explain. It follows the value at the start, so that a penalty
        which the policy avoids has no part in it.
    """

    def __init__(self, model: CompiledPomdp, meter: WorkMeter, deadline: Deadline) -> None:
        self.model = model
        self.meter = meter
        self.nodes: list[Node] = []
        blind = self._add_blind_nodes(deadline)
        first_nodes = np.arange(len(blind)) * len(model.blocks)
        self.vectors = [blind[:, support.states] for support in model.blocks]
        self.numbers = [first_nodes + block for block in range(len(model.blocks))]
        self._root_beliefs: dict[int, list[FloatArray]] = {}
        for root in model.roots:
            self._root_beliefs.setdefault(root.block, []).append(root.belief)
        self.noise = 0.0
        self.at_start()

    def _add_blind_nodes(self, deadline: Deadline) -> FloatArray:
        """Add a node for each action and block; return the values of shape (actions, states)."""
        model = self.model
        pomdp = model.pomdp
        blind = []
        for action in model.mdp.preferred_actions[: len(pomdp.actions) - pomdp.queries]:
            values, choice = model.mdp.blind_policy(action)
            blind.append(values)
            first_node = len(self.nodes)
            for block, support in enumerate(model.blocks):
                taken = int(choice[support.states[0]])
                onward = first_node + support.target[support.action == taken]
                self.nodes.append(Node(block, taken, onward))
            self.meter.add(calls=300 + 3 * len(model.blocks), entries=50 * model.mdp.moves[0].nnz)
            size = len(self.nodes) + len(blind) * len(values)
            if size > _QUICK_BLIND_SIZE and deadline.passed:
                break
        return np.array(blind)

    def value(self, block: int, beliefs: FloatArray) -> FloatArray:
        """Return the bound at each belief."""
        return np.asarray(self._scores(block, beliefs).max(axis=-1))

    def best(self, block: int, beliefs: FloatArray) -> IntArray:
        """Return the row of the best vector at each belief."""
        return np.asarray(self._scores(block, beliefs).argmax(axis=-1))

    def _scores(self, block: int, beliefs: FloatArray) -> FloatArray:
        vectors = self.vectors[block]
        scores = beliefs @ vectors.T
        self.meter.add(calls=3, entries=scores.size, products=beliefs.size * len(vectors))
        return scores

    def best_node(self, block: int, belief: FloatArray) -> int:
        """Return the number of the best node at a belief."""
        return int(self.numbers[block][self.best(block, belief)])

    def first_nodes(self) -> dict[int, int]:
        """Return the best node to start at, for each first observation."""
        roots = self.model.roots
        return {root.observation: self.best_node(root.block, root.belief) for root in roots}

    def next_nodes(self, node: Node) -> dict[int, int]:
        """Return the node that follows this one, for each observation that can."""
        support = self.model.blocks[node.block]
        observations = support.observation[support.action == node.action]
        return dict(zip(observations.tolist(), node.onward.tolist(), strict=True))

    def at_start(self) -> tuple[float, float]:
        """Return the value, and the same with the value from every state counted as positive.

        This also brings `noise` up to date.
        """
        value = 0.0
        gross = 0.0
        for _, block, belief in self.model.roots:
            vector = self.vectors[block][self.best(block, belief)]
            value += float(belief @ vector)
            gross += float(belief @ np.abs(vector))
        has_scale = gross > 0 and not doomed(value)
        self.noise = _SOLVE_ROUNDING * (gross if has_scale else self.model.mdp.finest)
        return value, gross

    def _best_by_branch(self, block: int, beliefs: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the value of each branch from each belief, and the row of its best vector."""
        support = self.model.blocks[block]
        values = np.zeros((len(beliefs), len(support.action)))
        rows = np.zeros(values.shape, dtype=int)
        for group, successors in zip(support.groups, support.successors(beliefs), strict=True):
            possible = successors.any(axis=2)
            scores = self._scores(group.block, successors[possible])
            best = scores.argmax(axis=1)
            rows[:, group.branches][possible] = best
            values[:, group.branches][possible] = scores[np.arange(len(best)), best]
        self._count_product(block, len(beliefs))
        return values, rows

    def _count_product(self, block: int, count: int) -> None:
        """Count the work of taking so many beliefs or vectors through every branch of a block."""
        support = self.model.blocks[block]
        self.meter.add(
            calls=10 + 5 * len(support.groups),
            entries=3 * count * support.columns + 30 * count * len(support.action),
            products=count * support.onward.size,
        )

    def back_up(self, block: int, beliefs: FloatArray) -> FloatArray:
        """Add the best new node at each belief where it gains; return the gains."""
        support = self.model.blocks[block]
        branch_values, rows = self._best_by_branch(block, beliefs)
        action_values = support.action_values(beliefs, branch_values)
        backed_up = action_values.max(axis=1)
        gain = backed_up - self.value(block, beliefs)
        rounding = self.noise + _BACKUP_ROUNDING * np.abs(backed_up)
        gain[(gain <= rounding) | doomed(backed_up)] = 0
        better = gain > 0
        if better.any():
            action = action_values.argmax(axis=1)[better]
            action, rows = self._distinct(block, action, rows[better])
            self.add(block, *self.new_nodes(block, action, rows))
        return np.asarray(gain)

    def _distinct(self, block: int, action: IntArray, rows: IntArray) -> tuple[IntArray, IntArray]:
        """Return the choices that differ in their action, or in what follows its own branches."""
        if len(action) == 1:
            return action, rows
        own_branches = self.model.blocks[block].action == action[:, None]
        choices = np.column_stack([action, rows * own_branches])
        distinct = list({choice.tobytes(): at for at, choice in enumerate(choices)}.values())
        return action[distinct], rows[distinct]

    def new_nodes(
        self, block: int, action: IntArray, rows: IntArray
    ) -> tuple[FloatArray, list[Node]]:
        """Return the vectors and nodes that take each action, and then each branch's row."""
        support = self.model.blocks[block]
        next_vectors = np.zeros((len(action), support.columns))
        for group in support.groups:
            chosen = self.vectors[group.block][rows[:, group.branches]]
            next_vectors[:, group.columns] = chosen.reshape(len(action), -1)
        next_vectors *= support.column_action == action[:, None]
        vectors = (support.reward[:, action] + support.onward @ next_vectors.T).T
        self._count_product(block, len(action))
        nodes = self._nodes(block, action, rows, self.numbers)
        return np.where(doomed(vectors), DOOMED, vectors), nodes

    def _nodes(
        self, block: int, action: IntArray, rows: IntArray, numbers: list[IntArray]
    ) -> list[Node]:
        """Return a node for each action, which goes on to the `numbers` at each branch's row."""
        support = self.model.blocks[block]
        onward = np.zeros_like(rows)
        for group in support.groups:
            onward[:, group.branches] = numbers[group.block][rows[:, group.branches]]
        self.meter.add(calls=2 * len(action))
        return [
            Node(block, taken, by_branch[support.action == taken])
            for taken, by_branch in zip(action.tolist(), onward, strict=True)
        ]

    def add(self, block: int, vectors: FloatArray, nodes: list[Node]) -> None:
        """Add vectors, and drop the old ones that the first of them dominates."""
        kept = (self.vectors[block] > vectors[0]).any(axis=1)
        numbers = len(self.nodes) + np.arange(len(nodes))
        self.vectors[block] = np.vstack([self.vectors[block][kept], vectors])
        self.numbers[block] = np.append(self.numbers[block][kept], numbers)
        self.nodes += nodes
        self.meter.add(calls=10, entries=3 * self.vectors[block].size + 30 * len(kept))

    def keep(self, block: int, rows: IntArray) -> None:
        """Keep only these vectors of a block, and the best at the start."""
        if block in self._root_beliefs:
            rows = np.union1d(rows, self.best(block, np.array(self._root_beliefs[block])))
        self.vectors[block] = self.vectors[block][rows]
        self.numbers[block] = self.numbers[block][rows]
        self.meter.add(calls=10)

    def close_loops(self, beliefs: Mapping[int, FloatArray]) -> None:
        """Link the best nodes at these beliefs of each block to one another, and add them.

        This is a step of policy iteration: one linear solve does the work of hundreds of backups.
        Each best vector is backed up at one belief, and whatever would point to it points to its
        backup instead.
        """
        linked = {}
        replacement = {}
        for block, known in beliefs.items():
            used_rows, first_belief = np.unique(self.best(block, known), return_index=True)
            witnesses = known[first_belief]
            branch_values, rows = self._best_by_branch(block, witnesses)
            action_values = self.model.blocks[block].action_values(witnesses, branch_values)
            linked[block] = LinkedNodes(action_values.argmax(axis=1), rows)
            replacement[block] = np.arange(len(self.vectors[block]))
            replacement[block][used_rows] = new_node_code(len(used_rows))
        for block, (_, onward) in linked.items():
            for group in self.model.blocks[block].groups:
                if group.block in replacement:
                    onward[:, group.branches] = replacement[group.block][onward[:, group.branches]]
        self.link(linked)

    def link(self, linked: Mapping[int, LinkedNodes]) -> None:
        """Add nodes that may point to one another, at their exact values, unless too many."""
        vectors = linked_values(self.model, self.vectors, linked, self.meter)
        if vectors is None:
            return
        added = {}
        numbers = list(self.numbers)
        first_number = len(self.nodes)
        for block, (action, _) in linked.items():
            added[block] = first_number + np.arange(len(action))
            first_number += len(action)
            # In reverse at the end, where the negative codes of new nodes find them.
            numbers[block] = np.append(numbers[block], added[block][::-1])
        for block, (action, onward) in linked.items():
            self.nodes += self._nodes(block, action, onward, numbers)
            self._put_first(block, vectors[block], added[block])

    def _put_first(self, block: int, vectors: FloatArray, numbers: IntArray) -> None:
        """Add vectors, which win ties, and drop the old ones that they dominate."""
        can_end = ~doomed(vectors).all(axis=1)
        vectors = vectors[can_end]
        old = self.vectors[block]
        kept = np.ones(len(old), dtype=bool)
        comparisons = len(old) * vectors.size
        if comparisons <= _MOST_COMPARED:
            above = old[:, None] > vectors + self.noise
            kept[:] = np.all(above.any(axis=2), axis=1)
            self.meter.add(calls=15, entries=2 * comparisons)
        self.vectors[block] = np.vstack([vectors, old[kept]])
        self.numbers[block] = np.append(numbers[can_end], self.numbers[block][kept])
