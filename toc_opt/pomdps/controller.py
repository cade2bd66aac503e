"""A policy with memory as a finite controller: stored, run and simulated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError, listing
from toc_opt.pomdps.belief_filter import observation_label
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.support.arrays import (
    FloatArray,
    IntArray,
    row_sums,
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
