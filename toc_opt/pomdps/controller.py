"""A policy with memory as a finite controller: stored, run and simulated."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError, listing
from toc_opt.pomdps.belief_filter import observation_label
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.solvers.planner.dynamics import Dynamics
from toc_opt.solvers.planner.lower import Lower
from toc_opt.support.arrays import (
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    row_sums,
    scale_rows,
)
from toc_opt.support.files import PathLike, read_json, write_json
from toc_opt.support.sampling import Interval, Sampler, mean_interval, steps_to_run

FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Controller:
    """Nodes that each name an action, and the node to go to after each observation.

    `start` gives the first node for each first observation, or for "" where there is none.
    """

    actions: tuple[str, ...]
    onward: tuple[Mapping[str, int], ...]
    start: Mapping[str, int]

    def __repr__(self) -> str:
        return f"<Controller: {len(self.actions):,} nodes>"

    @classmethod
    def of(cls, lower: Lower) -> "Controller":
        """Return the nodes that the best start can reach."""
        model, pomdp = lower.model, lower.model.pomdp
        first = {
            "" if pomdp.first is None else pomdp.observations[seen]: int(
                lower.numbers[block][lower.best(block, belief)]
            )
            for seen, block, belief in model.roots
        }
        waiting = list(dict.fromkeys(first.values()))
        number, actions, onward = {node: at for at, node in enumerate(waiting)}, [], []

        @cache
        def observations(block: int, action: int) -> list[str]:
            own = model.blocks[block]
            return [pomdp.observations[seen] for seen in own.observation[own.action == action]]

        for node in map(lower.nodes.__getitem__, waiting):  # grows as nodes are reached
            for then in filterfalse(number.__contains__, following := node.onward.tolist()):
                number[then] = len(waiting)
                waiting.append(then)
            actions.append(pomdp.actions[node.action])
            seen = observations(node.block, node.action)
            onward.append(dict(zip(seen, map(number.__getitem__, following), strict=True)))
        return cls(tuple(actions), tuple(onward), {o: number[node] for o, node in first.items()})

    def save(self, path: PathLike, about: Mapping[str, Any] | None = None) -> None:
        """Write the controller as JSON, with any further keys in `about`."""
        nodes = [
            {"action": action, "next": then}
            for action, then in zip(self.actions, self.onward, strict=True)
        ]
        write_json(
            path,
            {
                **(about or {}),
                "format": FORMAT,
                "controller": {"start": self.start, "nodes": nodes},
            },
        )

    @classmethod
    def load(cls, path: PathLike) -> "Controller":
        """Read a saved controller."""
        document = read_json(path, FORMAT)
        try:
            start, nodes = dict(document["controller"]["start"]), document["controller"]["nodes"]
            controller = cls(
                tuple(str(node["action"]) for node in nodes),
                tuple(dict(node["next"]) for node in nodes),
                start,
            )
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} holds no controller, with a start and nodes") from None
        for links in (start, *controller.onward):
            for node in links.values():
                if type(node) is not int or not 0 <= node < len(nodes):
                    raise InputError(f"{path}: there is no node {node!r}")
        return controller


def reactive_controller(dynamics: Dynamics, votes: FloatArray) -> tuple[Controller, float] | None:
    """Return a controller that goes by the last observation alone, and its net worth.

    It takes the action with most votes, which have shape (states, actions), from the states that
    could give that observation. There is none if the observation does not tell what is allowed.
    """
    pomdp, discount = dynamics.pomdp, dynamics.full.criterion.discount
    (size, count), onward, steps = votes.shape, [], []
    node_of = np.zeros(count, dtype=int)
    actions: list[int] = []

    def follow(observe: Sparse, arrives: IntArray) -> tuple[dict[int, int], Sparse] | None:
        """Return the node for each observation, and each state's chance of each (node, state)."""
        seen = scale_rows(observe, np.bincount(arrives, minlength=size).clip(0, 1) * 1.0)
        possible = np.flatnonzero(row_sums(seen.T))
        closed = seen.T @ ~pomdp.allowed > 0
        if closed[possible].all(axis=1).any():
            return None
        choice = np.where(closed, -np.inf, seen.T @ votes).argmax(axis=1)
        actions.extend(a for a in np.unique(choice[possible]).tolist() if a not in actions)
        node_of[actions], state = np.arange(len(actions)), entry_rows(seen)
        column = node_of[choice[seen.indices]] * size + state
        links = dict(zip(possible.tolist(), node_of[choice[possible]].tolist(), strict=True))
        return links, csr(seen.data, state, column, (size, size * count))

    first = sparse.csr_array(np.ones((size, 1))) if pomdp.first is None else pomdp.first
    if (opening := follow(first, np.flatnonzero(pomdp.start))) is None:
        return None
    for action in actions:  # grows as actions are needed
        if (after := follow(pomdp.observe[action], dynamics.moves[action].indices)) is None:
            return None
        onward.append({pomdp.observations[seen]: node for seen, node in after[0].items()})
        steps.append(discount * dynamics.moves[action] @ after[1])
    values = dynamics.worth(
        sparse.vstack(steps, format="csr")[:, : size * len(actions)],
        dynamics.reward[:, actions].T.ravel(),
        dynamics.ending[:, actions].T.ravel(),
    )
    start = {"" if pomdp.first is None else pomdp.observations[o]: n for o, n in opening[0].items()}
    controller = Controller(tuple(pomdp.actions[a] for a in actions), tuple(onward), start)
    return controller, float((pomdp.start @ opening[1])[: len(values)] @ values)


class Runner:
    """Runs a controller: read `action`, take it, and pass what is seen to `observe`."""

    def __init__(self, controller: Controller, observation: object = None) -> None:
        self.controller = controller
        self.node = self._follow(controller.start, observation, "at the start")

    @property
    def action(self) -> str:
        return self.controller.actions[self.node]

    def observe(self, observation: object) -> str:
        """Take in an observation, such as a (state, advice) tuple; return the next action."""
        self.node = self._follow(
            self.controller.onward[self.node], observation, f"after {self.action!r}"
        )
        return self.action

    @staticmethod
    def _follow(links: Mapping[str, int], observation: object, when: str) -> int:
        if (name := observation_label(observation, links)) not in links:
            raise InputError(
                f"the observation {name!r} is impossible {when}; expected one of "
                f"{listing(list(links))}"
            )
        return links[name]


def _numbered(pomdp: Pomdp, controller: Controller) -> tuple[IntArray, Any]:
    """Return each node's action, and one more than the next node by node and observation."""
    action, seen = (
        {name: at for at, name in enumerate(names)} for names in (pomdp.actions, pomdp.observations)
    )
    try:
        links = [
            (node, seen[name] if name else 0, then + 1)
            for node, links in enumerate((*controller.onward, controller.start))
            for name, then in links.items()
        ]
        node, column, then = np.array(links).reshape(-1, 3).T
        return np.array([action[name] for name in controller.actions]), sparse.csr_array(
            (then, (node, column)), shape=(len(controller.actions) + 1, len(seen))
        )
    except KeyError as error:
        raise InputError(
            f"the controller was made for another model: this one has no {error}"
        ) from None


def simulate_controller(
    pomdp: Pomdp,
    controller: Controller,
    episodes: int = 5000,
    steps: int | None = None,
    seed: int = 0,
) -> tuple[Interval, FloatArray]:
    """Return the controller's value as estimated from seeded episodes, and each one's return.

    Parameters
    ----------
    pomdp : Pomdp
    controller : Controller
    episodes : int
    steps : int, optional
        The most in an episode; by default enough that the rest adds next to nothing.
    seed : int
    """
    steps, random, size = (
        steps_to_run(pomdp.discount, episodes, steps),
        np.random.default_rng(seed),
        len(pomdp.states),
    )
    actions, links = _numbered(pomdp, controller)

    def with_end(rows: Any) -> Sampler:
        short = 1 - row_sums(rows)
        return Sampler(
            sparse.hstack(
                [rows, sparse.csr_array((short * (short > 1e-12))[:, None])], format="csr"
            )
        )

    def follow(node: IntArray, seen: IntArray) -> IntArray:
        then = links[node, seen] - 1 if len(node) else node
        if (then < 0).any():
            raise InputError(
                "the controller has no rule for the observation "
                f"{pomdp.observations[seen[then.argmin()]]!r}"
            )
        return np.asarray(then)

    moves, observe = (
        with_end(sparse.vstack(pomdp.transition)),
        Sampler(sparse.vstack(pomdp.observe)),
    )
    state = with_end(sparse.csr_array(pomdp.start[None, :])).draw(
        np.zeros(episodes, dtype=int), random
    )
    episode = np.flatnonzero(state < size)
    state = state[episode]
    node = follow(
        np.full(len(state), len(actions)),
        0 * state if pomdp.first is None else Sampler(pomdp.first).draw(state, random),
    )
    returns, taken = np.zeros(episodes), np.zeros(episodes, dtype=int)
    for _ in range(steps * (1 + 100 * pomdp.queries)):
        if not len(episode):
            break
        action = actions[node]
        returns[episode] += pomdp.discount ** taken[episode] * pomdp.reward[state, action]
        taken[episode] += ~pomdp.is_query[action]
        state = moves.draw(action * size + state, random)
        going = (state < size) & (taken[episode] < steps) & (pomdp.discounts[action] > 0)
        episode, state = episode[going], state[going]
        node = follow(node[going], observe.draw(action[going] * size + state, random))
    cut = (
        0.0
        if pomdp.discount == 1
        else 2 * pomdp.discount**steps * np.abs(pomdp.reward).max() / (1 - pomdp.discount)
    )
    return mean_interval(pomdp.sign * returns, bias=cut), pomdp.sign * returns
