"""A policy with memory as a finite controller: stored, run and simulated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, listing
from toc_opt.pomdps.belief_filter import observation_label
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.support.arguments import checks_arguments
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, row_sums
from toc_opt.support.files import PathLike, read_json, write_json
from toc_opt.support.sampling import Interval, Sampler, mean_interval, steps_to_run

FORMAT = 1

_ROW_ROUNDING = 1e-12
"""A row that lacks less than this sums to one, but for rounding."""

_MOST_REPEATS = 100
"""A simulation leaves room for each query to be made so often a step, on average."""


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
            {"action": action, "next": onward}
            for action, onward in zip(self.actions, self.onward, strict=True)
        ]
        controller = {"start": self.start, "nodes": nodes}
        write_json(path, {**(about or {}), "format": FORMAT, "controller": controller})

    @classmethod
    def load(cls, path: PathLike) -> "Controller":
        """Read a saved controller."""
        document = read_json(path, FORMAT)
        try:
            nodes = document["controller"]["nodes"]
            controller = cls(
                actions=tuple(str(node["action"]) for node in nodes),
                onward=tuple(dict(node["next"]) for node in nodes),
                start=dict(document["controller"]["start"]),
            )
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} holds no controller, with a start and nodes") from None
        for links in (controller.start, *controller.onward):
            for node in links.values():
                if type(node) is not int or not 0 <= node < len(nodes):
                    raise InputError(f"{path}: there is no node {node!r}")
        return controller


class Runner:
    """Runs a controller: read `action`, take it, and pass what is seen to `observe`."""

    @checks_arguments
    def __init__(self, controller: Controller, observation: object = None) -> None:
        self.controller = controller
        self.node = self._follow(controller.start, observation, "at the start")

    @property
    def action(self) -> str:
        return self.controller.actions[self.node]

    def observe(self, observation: object) -> str:
        """Take in an observation, such as a (state, advice) tuple; return the next action."""
        links = self.controller.onward[self.node]
        self.node = self._follow(links, observation, f"after {self.action!r}")
        return self.action

    @staticmethod
    def _follow(links: Mapping[str, int], observation: object, when: str) -> int:
        name = observation_label(observation, links)
        if name not in links:
            raise InputError(
                f"the observation {name!r} is impossible {when}; expected one of "
                f"{listing(list(links))}"
            )
        return links[name]


class _NumberedController:
    """A controller in a POMDP's positions, to run many episodes at once.

    Attributes
    ----------
    actions : ndarray of shape (nodes,)
    start : int
        Stands for a node before the first observation.
    """

    def __init__(self, controller: Controller, pomdp: Pomdp) -> None:
        self._observations = pomdp.observations
        self.start = len(controller.actions)
        action_at = {name: at for at, name in enumerate(pomdp.actions)}
        observation_at = {name: at for at, name in enumerate(pomdp.observations)}
        try:
            links = [
                (node, observation_at[name] if name else 0, next_node)
                for node, onward in enumerate((*controller.onward, controller.start))
                for name, next_node in onward.items()
            ]
            self.actions = np.array([action_at[name] for name in controller.actions])
        except KeyError as error:
            raise InputError(
                f"the controller was made for another model: this one has no {error}"
            ) from None
        source, observation, target = np.array(links).reshape(-1, 3).T
        shape = (self.start + 1, len(observation_at))
        # One more than the next node, so that a missing rule reads as zero.
        self._links = sparse.csr_array((target + 1, (source, observation)), shape=shape)

    def next_nodes(self, node: IntArray, observation: IntArray) -> IntArray:
        if not len(node):
            return node
        next_node = self._links[node, observation] - 1
        if (next_node < 0).any():
            name = self._observations[observation[next_node.argmin()]]
            raise InputError(f"the controller has no rule for the observation {name!r}")
        return np.asarray(next_node)


def _sampler_with_end(rows: Sparse) -> Sampler:
    """Return a sampler of some rows, with one more column for the probability that each lacks."""
    lacking = 1 - row_sums(rows)
    lacking[lacking <= _ROW_ROUNDING] = 0
    return Sampler(sparse.hstack([rows, sparse.csr_array(lacking[:, None])], format="csr"))


def simulate_controller(
    pomdp: Pomdp,
    controller: Controller,
    episodes: int = 5000,
    steps: int | None = None,
    seed: int = 0,
    *,
    clock: Any = None,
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
    clock : Deadline, optional
        Once it has passed, the episodes are left unfinished, and the result is of no use.
    """
    steps = steps_to_run(pomdp.discount, episodes, steps)
    random = np.random.default_rng(seed)
    numbered = _NumberedController(controller, pomdp)
    returns = pomdp.sign * _returns(pomdp, numbered, episodes, steps, random, clock or Deadline())
    left_out = 0.0
    if pomdp.discount < 1:
        left_out = 2 * pomdp.discount**steps * np.abs(pomdp.reward).max() / (1 - pomdp.discount)
    return mean_interval(returns, bias=left_out), returns


def _returns(
    pomdp: Pomdp,
    controller: _NumberedController,
    episodes: int,
    steps: int,
    random: np.random.Generator,
    clock: Deadline,
) -> FloatArray:
    """Return each episode's discounted reward. All run side by side, and drop out as they end."""
    states = len(pomdp.states)
    moves = _sampler_with_end(sparse.vstack(pomdp.transition))
    observe = Sampler(sparse.vstack(pomdp.observe))
    start = _sampler_with_end(sparse.csr_array(pomdp.start[None, :]))

    state = start.draw(np.zeros(episodes, dtype=int), random)
    running = np.flatnonzero(state < states)
    state = state[running]
    observation = np.zeros_like(state)
    if pomdp.first is not None:
        observation = Sampler(pomdp.first).draw(state, random)
    node = controller.next_nodes(np.full(len(state), controller.start), observation)

    returns = np.zeros(episodes)
    steps_taken = np.zeros(episodes, dtype=int)
    for _ in range(steps * (1 + _MOST_REPEATS * pomdp.queries)):
        if not len(running) or clock.passed:
            break
        action = controller.actions[node]
        returns[running] += pomdp.discount ** steps_taken[running] * pomdp.reward[state, action]
        steps_taken[running] += ~pomdp.is_query[action]
        state = moves.draw(action * states + state, random)
        goes_on = (state < states) & (steps_taken[running] < steps) & (pomdp.discounts[action] > 0)
        running = running[goes_on]
        state = state[goes_on]
        observation = observe.draw(action[goes_on] * states + state, random)
        node = controller.next_nodes(node[goes_on], observation)
    return returns
