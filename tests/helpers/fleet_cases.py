"""Small synthetic fleets, with the exact optimum of their joint MDP.

A `Unit` hides nothing and has one action, so all that matters is whether it is helped. Its joint
MDP is built from its own arrays, with no help from toc-opt.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

import toc_opt

DISCOUNT = 0.9
_WHO = ("", "human")


@dataclass(frozen=True, eq=False)
class Unit:
    """`move` is by (helped, state, next state), and `reward` by (helped, state). It starts at 0."""

    move: np.ndarray
    reward: np.ndarray
    as_costs: bool = False

    def problem(self, discount=DISCOUNT, **options):
        """Return the unit as a problem, with the states "0", "1", ... and the action "go"."""
        size = self.reward.shape[1]
        moves = [(s, _WHO[q], "go", t, self.move[q, s, t]) for q, s, t in np.argwhere(self.move)]
        key, sign = ("cost", -1) if self.as_costs else ("reward", 1)
        amounts = [(s, _WHO[q], "go", sign * self.reward[q, s]) for q, s in np.ndindex(2, size)]
        return toc_opt.from_frames(
            discount=None if options.get("average") else discount,
            start=_table("state probability", [(0, 1)]),
            human=_table("state advice probability", [(s, "go", 1) for s in range(size)]),
            transition=_table("state human action next_state probability", moves),
            **{key: _table(f"state human action {key}", amounts)},
            **options,
        )


def _table(columns, rows):
    return dict(zip(columns.split(), map(list, zip(*rows, strict=True)), strict=True))


def robot(seed, stages=2):
    """A robot with a route to finish. Alone it may get stuck, in an odd state, until helped."""
    random = np.random.default_rng(seed)
    size = 2 * stages + 1
    move = np.zeros((2, size, size))
    cost = np.zeros((2, size))
    for going in range(0, size - 1, 2):
        stuck, onward = going + 1, going + 2
        move[0, going, [going, stuck, onward]] = random.dirichlet([4, 4, 4])
        move[0, stuck, stuck] = 1
        move[1, going, [going, onward]] = random.dirichlet([3, 7])
        move[1, stuck, [going, stuck, onward]] = random.dirichlet([3, 3, 6])
        cost[:, [going, stuck]] = [[1, 2], [1.5, 2.5]]
    move[:, -1, -1] = 1
    return Unit(move, -cost, as_costs=True)


def periodic(length=4, onward=1.0, back=1.0):
    """A ring that pays 1 a lap. Its first half needs help at each step, and its second half none.

    Treated otherwise, it may slip back, so a rule that keeps changing whom it helps earns nothing.
    After Hong, Xie, Chen and Wang (2023).
    """
    move = np.zeros((2, length, length))
    reward = np.zeros((2, length))
    for state in range(length):
        wanted = int(state < length // 2)
        move[wanted, state, (state + 1) % length] += onward
        move[wanted, state, state] += 1 - onward
        move[1 - wanted, state, max(state - 1, 0)] += back
        move[1 - wanted, state, state] += 1 - back
    reward[0, -1] = onward
    return Unit(move, reward)


def machine(seed, size=4):
    """A machine that wears and earns less, until a human renews it."""
    random = np.random.default_rng(seed)
    move = np.zeros((2, size, size))
    for state, wear in enumerate(random.uniform(0.1, 0.5, size)):
        move[0, state, state] += 1 - wear
        move[0, state, min(state + 1, size - 1)] += wear
    move[1, :, 0] = 1
    earned = np.sort(random.random(size))[::-1]
    return Unit(move, np.array([earned, earned - 0.2]))


def fleet_of(units, capacity, count=1, discount=DISCOUNT, **options):
    """Return the fleet with `count` of each unit, whose kinds are "unit0", "unit1", ..."""
    kinds = [
        toc_opt.Kind(f"unit{position}", unit.problem(discount, **options), count)
        for position, unit in enumerate(units)
    ]
    return toc_opt.Fleet(kinds, capacity)


class JointMdp:
    """The MDP of some units together. Joint states are numbered in C order, and 0 is the start.

    Attributes
    ----------
    ways : list of tuple
        Each way to help at most `capacity` of the units, as a 0 or 1 for each.
    worth : ndarray of shape (ways, joint states)
        The optimal reward after each way.
    optimum : float
        From the start, as a cost if the units give costs.
    """

    def __init__(self, units, capacity, discount=DISCOUNT):
        self.sizes = [unit.reward.shape[1] for unit in units]
        self.discount = discount
        self.sign = -1 if units[0].as_costs else 1
        every_way = itertools.product((0, 1), repeat=len(units))
        self.ways = [way for way in every_way if sum(way) <= capacity]
        moves = []
        rewards = []
        for way in self.ways:
            helped = list(zip(units, way, strict=True))
            own_moves = [sparse.csr_array(unit.move[q]) for unit, q in helped]
            moves.append(functools.reduce(sparse.kron, own_moves))
            own_rewards = [unit.reward[q] for unit, q in helped]
            rewards.append(functools.reduce(np.add.outer, own_rewards).ravel())
        self.moves = sparse.vstack(moves, format="csr")
        self.rewards = np.array(rewards)

        values = np.zeros(self.rewards.shape[1])
        for _ in range(int(np.log(1e-14) / np.log(discount))):
            self.worth = self._backup(values)
            values = self.worth.max(axis=0)
        self.optimum = self.sign * values[0]

    def _backup(self, values):
        return self.rewards + self.discount * (self.moves @ values).reshape(self.rewards.shape)

    def value_of(self, choose):
        """Return the exact value of helping as ``choose(step, states)`` says, a 0 or 1 for each."""
        every_state = list(np.ndindex(*self.sizes))
        values = np.zeros(len(every_state))
        for step in reversed(range(int(np.log(1e-9) / np.log(self.discount)))):
            chosen = [self.ways.index(tuple(choose(step, states))) for states in every_state]
            values = self._backup(values)[chosen, np.arange(len(values))]
        return self.sign * values[0]


def joint_optimum(units, capacity, discount=DISCOUNT):
    """Return the most that any way of dispatching earns, or the least that it costs."""
    return JointMdp(units, capacity, discount).optimum
