"""An MDP whose reward is one of several hypotheses, and its reduction to a POMDP (Thm. 1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.elicitation.contexts import ContextGraph
from toc_opt.elicitation.queries import Query, distributions
from toc_opt.errors import InputError
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.problems.from_arrays import from_arrays
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, freeze
from toc_opt.support.validation import checked_number
from toc_opt.tables.labels import listed
from toc_opt.tables.table import label_list

MOST_WINDOW = 1000


@dataclass(frozen=True, eq=False)
class ElicitationPomdp:
    """The POMDP of Thm. 1, with the labels of the two parts of its states.

    State ``c * len(hypotheses) + h`` is context c under hypothesis h.
    """

    pomdp: Pomdp
    contexts: Sequence[str]
    hypotheses: Sequence[str]

    def context(self, states: IntArray) -> str:
        """Return the context that the states of one belief share, which the agent sees."""
        return self.contexts[int(states[0]) // len(self.hypotheses)]

    def belief(self, states: IntArray, chances: FloatArray) -> dict[str, float]:
        """Return the chance of each hypothesis, given those of some states."""
        return {
            self.hypotheses[state % len(self.hypotheses)]: float(chance)
            for state, chance in zip(states, chances, strict=True)
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Elicitation:
    """An experiential elicitation problem.

    Attributes
    ----------
    prior : array of shape (hypotheses,)
    start : array of shape (states,)
    transition : array of shape (states, actions, states), or sparse with the first two flattened
    reward : array of shape (hypotheses, states, actions)
    window : int
        How many earlier states a query's cost and response may depend on.
    budget : float, optional
        The most discounted queries per discounted step.
    """

    discount: float
    states: Sequence[str]
    actions: Sequence[str]
    hypotheses: Sequence[str]
    prior: FloatArray
    start: FloatArray
    transition: Sparse
    reward: FloatArray
    queries: Sequence[Query] = ()
    window: int = 0
    budget: float | None = None
    name: str = "elicitation"

    def __post_init__(self) -> None:
        for name in ("states", "actions", "hypotheses"):
            object.__setattr__(self, name, tuple(label_list(name, getattr(self, name)).tolist()))
        object.__setattr__(self, "queries", tuple(listed(self.queries)))
        self._check_settings()
        arrays = self._checked_arrays()
        names = [*self.actions, *(query.name for query in self.queries)]
        if len(set(names)) < len(names):
            raise InputError(f"{max(names, key=names.count)!r} names two actions or queries")
        for name, array in arrays.items():
            freeze(array)
            object.__setattr__(self, name, array)

    def _check_settings(self) -> None:
        if checked_number("discount", self.discount, 0, 1) == 1:
            raise InputError("discount is 1; elicitation needs one below 1")
        if type(self.window) is not int or not 0 <= self.window <= MOST_WINDOW:
            raise InputError(
                f"window is {self.window!r}; expected a whole number from 0 to {MOST_WINDOW}"
            )
        if self.budget is not None:
            checked_number("budget", self.budget, 0)

    def _checked_arrays(self) -> dict[str, FloatArray | Sparse]:
        """Return a checked copy of each array, by the name of its field."""
        hypotheses = len(self.hypotheses)
        states = len(self.states)
        rows = [f" for state {s!r}, action {a!r}" for s in self.states for a in self.actions]
        prior = distributions("prior", self.prior, (1, hypotheses), [""]).toarray()[0]
        start = distributions("start", self.start, (1, states), [""]).toarray()[0]
        transition = distributions("transition", self.transition, (len(rows), states), rows)
        reward = np.array(self.reward, dtype=float)
        shape = (hypotheses, states, len(self.actions))
        if reward.shape != shape or not np.isfinite(reward).all():
            raise InputError(
                f"reward must be finite, of shape (hypotheses, states, actions) = {shape}"
            )
        return {"prior": prior, "start": start, "transition": transition, "reward": reward}

    def with_reward(self, reward: FloatArray) -> Problem:
        """Return the plain MDP with a known reward of shape (states, actions).

        It is a problem whose human has nothing to say.
        """
        return from_arrays(
            discount=self.discount,
            budget=0,
            start=self.start,
            human=np.ones((len(self.states), 1)),
            transition=self.transition,
            reward=reward,
            axes={"transition": "state action next_state", "reward": "state action"},
            labels={"state": self.states, "action": self.actions, "advice": ["none"]},
        )

    @cached_property
    def pomdp(self) -> Pomdp:
        """The POMDP of Thm. 1, in which queries take no discount.

        Its states are a context times a hypothesis. A context is a history, with the queries
        that have been used up in this step.
        """
        return reduced_to_pomdp(self, Deadline()).pomdp


def reduced_to_pomdp(problem: Elicitation, deadline: Deadline) -> ElicitationPomdp:
    """Return `Elicitation.pomdp`; raise `OutOfTimeError` if it is large and the time runs out."""
    graph = ContextGraph(
        states=problem.states,
        hypotheses=problem.hypotheses,
        transition=problem.transition,
        queries=problem.queries,
        window=problem.window,
    )
    start = graph.explore(problem.start, deadline)
    contexts = graph.labels()
    observations, observe = graph.observations()
    by_context = problem.reward[:, graph.current_states()].transpose(1, 0, 2)
    action_rewards = by_context.reshape(-1, len(problem.actions))
    query_costs = np.repeat(np.array(graph.costs), len(problem.hypotheses), axis=0)
    reward = np.hstack([action_rewards, -query_costs])
    forbidden = np.isinf(reward)
    pomdp = Pomdp(
        name=problem.name,
        discount=problem.discount,
        states=tuple(joint_label(c, h) for c in contexts for h in problem.hypotheses),
        actions=(*problem.actions, *(query.name for query in problem.queries)),
        observations=observations,
        start=np.kron(start, problem.prior).astype(float),
        transition=graph.transitions(),
        observe=observe,
        reward=np.where(forbidden, 0, reward),
        first=observe[0],
        queries=len(problem.queries),
        forbidden=forbidden,
    )
    return ElicitationPomdp(pomdp, [joint_label(c) for c in contexts], problem.hypotheses)
