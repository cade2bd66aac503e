"""An MDP whose reward is one of several hypotheses, and its reduction to a POMDP (Thm. 1)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.problems.from_arrays import from_arrays
from toc_opt.problems.indexing import rescaling
from toc_opt.problems.problem import Problem
from toc_opt.solvers.planner.blocks import OutOfTimeError
from toc_opt.support.arrays import FloatArray, Sparse, csr, freeze, row_sums, scale_rows
from toc_opt.support.validation import checked_number

MOST_STATES = 50_000
MOST_WINDOW = 1000

History: TypeAlias = tuple[str, ...]
"""The states visited within the window, oldest first and ending with the current one."""


@dataclass(frozen=True)
class Query:
    """A question, which takes no time and leaves the state as it is.

    Attributes
    ----------
    cost : float, or callable of a `History`
        Infinite where the query cannot be made.
    response : array of shape (hypotheses, responses), or callable of a `History`
    repeatable : bool
        Whether it can be made again in the same step, for an independent response.
    """

    name: str
    responses: Sequence[str]
    cost: float | Callable[[History], float]
    response: Any
    repeatable: bool = True


def _distributions(name: str, rows: Any, shape: tuple[int, ...], labels: Sequence[str]) -> Any:
    """Return a copy of some rows, rescaled to sum to one; refuse any that are not distributions."""
    rows = sparse.csr_array(
        rows if sparse.issparse(rows) else np.reshape(rows, (-1, np.shape(rows)[-1])), dtype=float
    )
    if rows.shape != shape:
        raise InputError(f"{name} has shape {rows.shape}; expected {shape}")
    if not (rows.data >= 0).all():
        raise InputError(f"{name} has the probability {rows.data[~(rows.data >= 0)][0]:g}")
    wrong, factors = rescaling(row_sums(rows))
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f"{name}: the probabilities{labels[at]} sum to {row_sums(rows)[at]:.10g}; expected 1"
        )
    return scale_rows(rows, factors).copy()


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
        if checked_number("discount", self.discount, 0, 1) == 1:
            raise InputError("discount is 1; elicitation needs one below 1")
        if type(self.window) is not int or not 0 <= self.window <= MOST_WINDOW:
            raise InputError(
                f"window is {self.window!r}; expected a whole number from 0 to {MOST_WINDOW}"
            )
        if self.budget is not None:
            checked_number("budget", self.budget, 0)
        shape = (len(self.hypotheses), len(self.states), len(self.actions))
        rows = [f" for state {s!r}, action {a!r}" for s in self.states for a in self.actions]
        checked = {
            "prior": _distributions("prior", self.prior, (1, shape[0]), [""]).toarray()[0],
            "start": _distributions("start", self.start, (1, shape[1]), [""]).toarray()[0],
            "transition": _distributions(
                "transition", self.transition, (len(rows), shape[1]), rows
            ),
            "reward": np.array(self.reward, dtype=float),
        }
        if checked["reward"].shape != shape or not np.isfinite(checked["reward"]).all():
            raise InputError(
                f"reward must be finite, of shape (hypotheses, states, actions) = {shape}"
            )
        names = [*self.actions, *(query.name for query in self.queries)]
        if len(set(names)) < len(names):
            raise InputError(f"{max(names, key=names.count)!r} names two actions or queries")
        for name, value in checked.items():
            freeze(value)
            object.__setattr__(self, name, value)

    def with_reward(self, reward: FloatArray) -> Problem:
        """Return the plain MDP with a known reward of shape (states, actions)."""
        return known_reward(
            self.discount, self.states, self.actions, self.start, self.transition, reward
        )

    def _asked(self, query: Query, history: History) -> tuple[float, FloatArray]:
        """Return a query's cost and responses. A free repeatable one is taken at its limit.

        Repeating it tells apart any hypotheses that it can tell apart at all, as surely as one
        likes, so it is stated as one noise-free response: the likeliest of those that are alike.
        """
        cost = query.cost(history) if callable(query.cost) else query.cost
        if cost == np.inf:
            return cost, np.zeros((0, 0))
        checked_number(f"the cost of {query.name!r}", cost, 0)
        given = query.response(history) if callable(query.response) else query.response
        where = [f" for hypothesis {h!r} in state {history[-1]!r}" for h in self.hypotheses]
        table = _distributions(
            f"the response to {query.name!r}", given, (len(where), len(query.responses)), where
        ).toarray()
        table = np.hstack([table, np.zeros((len(where), len(where)))])
        if cost == 0 and query.repeatable and (table.max(axis=1) < 1).any():
            _, first, kind = np.unique(
                table.round(12), axis=0, return_index=True, return_inverse=True
            )
            table = np.eye(table.shape[1])[len(query.responses) + first[kind.ravel()]]
        return float(cost), table

    @cached_property
    def pomdp(self) -> Pomdp:
        """The POMDP of Thm. 1, in which queries take no discount.

        Its states are a context times a hypothesis. A context is a history, with the queries
        that have been used up in this step.
        """
        return self.pomdp_within(Deadline())

    def pomdp_within(self, deadline: Deadline) -> Pomdp:
        """Return `pomdp`; raise `OutOfTimeError` if it is large and the deadline runs out."""
        count, actions = len(self.hypotheses), len(self.actions)
        contexts: list[tuple[tuple[int, ...], frozenset[int]]] = []
        number: dict[tuple[tuple[int, ...], frozenset[int]], int] = {}

        def reach(history: tuple[int, ...], used: frozenset[int] = frozenset()) -> int:
            context = history[-self.window - 1 :], used
            if context not in number:
                if (len(contexts) + 1) * count > MOST_STATES:
                    raise InputError(
                        f"histories times hypotheses are over the limit of {MOST_STATES:,}; "
                        "shorten the window"
                    )
                number[context] = len(contexts)
                contexts.append(context)
            return number[context]

        first = [reach((state,)) for state in np.flatnonzero(self.start).tolist()]
        moves: list[list[tuple[float, int, int]]] = [[] for _ in range(actions + len(self.queries))]
        answers: list[dict[int, FloatArray]] = [{} for _ in self.queries]
        costs = []
        for at, (history, used) in enumerate(contexts):  # grows as contexts are reached
            if at > 20 and deadline.passed:
                raise OutOfTimeError
            for action in range(actions):
                entries = slice(*self.transition.indptr[history[-1] * actions + action :][:2])
                outcomes = zip(
                    self.transition.data[entries],
                    self.transition.indices[entries].tolist(),
                    strict=True,
                )
                moves[action] += [(p, at, reach((*history, then))) for p, then in outcomes if p]
            costs.append([np.inf] * len(self.queries))
            for which, query in enumerate(self.queries):
                if which not in used:
                    costs[at][which], table = self._asked(
                        query, tuple(self.states[s] for s in history)
                    )
                    if costs[at][which] < np.inf:
                        then = at if query.repeatable else reach(history, used | {which})
                        moves[actions + which].append((1.0, at, then))
                        answers[which][then] = table
        size, state = len(contexts), np.array([history[-1] for history, _ in contexts])
        observations = [joint_label(s) for s in self.states]
        sees = csr(
            1.0, np.arange(size * count), np.repeat(state, count), (size * count, len(observations))
        )
        observe = [sees] * actions
        for query, tables in zip(self.queries, answers, strict=True):
            labels = [*query.responses, *(f"sure: like {h}" for h in self.hypotheses)]
            stacked = np.zeros((size, count, len(labels)))
            for at, table in tables.items():
                stacked[at] = table
            heard = sparse.csr_array(stacked.reshape(size * count, -1))
            observe.append(
                sparse.csr_array(
                    sparse.hstack(
                        [sparse.csr_array((size * count, len(observations))), heard], format="csr"
                    )
                )
            )
            observations += [joint_label(query.name, response) for response in labels]
        for matrix in observe:
            matrix.resize(size * count, len(observations))

        def over_hypotheses(entries: list[tuple[float, int, int]]) -> Sparse:
            weight, source, target = np.array(entries).reshape(-1, 3).T
            return sparse.csr_array(
                sparse.kron(
                    csr(weight, source, target, (size, size)), sparse.eye_array(count), format="csr"
                )
            )

        paid = np.repeat(np.reshape(costs, (size, -1)), count, axis=0)
        reward = np.hstack([self.reward[:, state].transpose(1, 0, 2).reshape(-1, actions), -paid])
        start = np.kron(np.bincount(first, self.start[self.start > 0], size), self.prior).astype(
            float
        )
        names = [
            joint_label(
                " > ".join(self.states[s] for s in history)
                + "".join(f" after {self.queries[q].name}" for q in sorted(used)),
                hypothesis,
            )
            for history, used in contexts
            for hypothesis in self.hypotheses
        ]
        return Pomdp(
            self.name,
            self.discount,
            tuple(names),
            (*self.actions, *(query.name for query in self.queries)),
            tuple(observations),
            start,
            tuple(map(over_hypotheses, moves)),
            tuple(observe),
            np.where(np.isinf(reward), 0, reward),
            first=sees,
            queries=len(self.queries),
            forbidden=np.isinf(reward),
        )


def known_reward(
    discount: float,
    states: Sequence[str],
    actions: Sequence[str],
    start: Any,
    transition: Any,
    reward: Any,
) -> Problem:
    """Return a plain MDP as a problem whose human has nothing to say."""
    return from_arrays(
        discount=discount,
        budget=0,
        start=start,
        human=np.ones((len(states), 1)),
        transition=transition,
        reward=reward,
        axes={"transition": "state action next_state", "reward": "state action"},
        labels={"state": states, "action": actions, "advice": ["none"]},
    )
