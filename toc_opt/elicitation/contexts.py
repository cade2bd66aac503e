"""The part of an elicitation's state that the agent sees, and how it moves.

A *context* is a history, with the queries that have been used up in this step. The states of the
POMDP are the contexts times the hypotheses, numbered ``context * hypotheses + hypothesis``.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.deadline import Deadline
from toc_opt.elicitation.queries import Query, query_cost, response_labels, response_table
from toc_opt.errors import InputError
from toc_opt.pomdps.pomdp import joint_label
from toc_opt.solvers.planner.blocks import OutOfTimeError
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr

MOST_STATES = 50_000

_QUICK_CONTEXTS = 20
"""So many are explored whatever the deadline."""


class _Context(NamedTuple):
    history: tuple[int, ...]
    used_queries: frozenset[int] = frozenset()


class ContextGraph:
    """The contexts that can be reached, once `explore` has found them.

    Parameters
    ----------
    transition : sparse array of shape (states * actions, states)

    Attributes
    ----------
    costs : list of lists
        Of each query in each context; infinite where it cannot be made.
    """

    def __init__(
        self,
        *,
        states: Sequence[str],
        hypotheses: Sequence[str],
        transition: Sparse,
        queries: Sequence[Query],
        window: int,
    ) -> None:
        self.states = states
        self.hypotheses = hypotheses
        self.transition = transition
        self.queries = queries
        self.window = window
        self.costs: list[list[float]] = []
        self._actions = transition.shape[0] // len(states)
        self._contexts: list[_Context] = []
        self._numbers: dict[_Context, int] = {}
        self._moves: list[list[tuple[float, int, int]]] = [
            [] for _ in range(self._actions + len(queries))
        ]
        self._responses: list[dict[int, FloatArray]] = [{} for _ in queries]

    def explore(self, start: FloatArray, deadline: Deadline) -> FloatArray:
        """Find every context that a start leads to, and return the start over contexts.

        Raises `OutOfTimeError` if they are many and the deadline runs out.
        """
        first_states = np.flatnonzero(start)
        first = [self._reach(_Context((state,))) for state in first_states.tolist()]
        for number, context in enumerate(self._contexts):  # grows as contexts are reached
            if number > _QUICK_CONTEXTS and deadline.passed:
                raise OutOfTimeError
            self._add_actions(number, context)
            self._add_queries(number, context)
        return np.bincount(first, start[first_states], len(self._contexts)).astype(float)

    def current_states(self) -> IntArray:
        """Return the state that each context is in."""
        return np.array([context.history[-1] for context in self._contexts])

    def labels(self) -> list[str]:
        """Return a name for each context, such as ``cold > warm after comfort``."""
        return [
            " > ".join(self.states[state] for state in history)
            + "".join(f" after {self.queries[query].name}" for query in sorted(used_queries))
            for history, used_queries in self._contexts
        ]

    def transitions(self) -> tuple[Sparse, ...]:
        """Return the POMDP's moves under each action and query, which keep the hypothesis."""
        size = len(self._contexts)
        same_hypothesis = sparse.eye_array(len(self.hypotheses))
        matrices = []
        for moves in self._moves:
            chance, source, target = np.array(moves).reshape(-1, 3).T
            among_contexts = csr(chance, source, target, (size, size))
            matrix = sparse.kron(among_contexts, same_hypothesis, format="csr")
            matrices.append(sparse.csr_array(matrix))
        return tuple(matrices)

    def observations(self) -> tuple[tuple[str, ...], tuple[Sparse, ...]]:
        """Return the POMDP's observations, and their chances after each action and query.

        An action shows the state, and a query its response.
        """
        labels = [joint_label(state) for state in self.states]
        first_columns = []
        for query in self.queries:
            first_columns.append(len(labels))
            responses = response_labels(query, self.hypotheses)
            labels += [joint_label(query.name, response) for response in responses]
        state = np.repeat(self.current_states(), len(self.hypotheses))
        shape = (len(state), len(labels))
        observe = [csr(1.0, np.arange(len(state)), state, shape)] * self._actions
        for tables, first_column in zip(self._responses, first_columns, strict=True):
            observe.append(self._response_matrix(tables, first_column, shape))
        return tuple(labels), tuple(observe)

    def _response_matrix(
        self, tables: dict[int, FloatArray], first_column: int, shape: tuple[int, int]
    ) -> Sparse:
        if not tables:
            return sparse.csr_array(shape)
        stacked = np.array(list(tables.values()))
        table, hypothesis, response = np.nonzero(stacked)
        state = np.array(list(tables))[table] * len(self.hypotheses) + hypothesis
        return csr(stacked[table, hypothesis, response], state, first_column + response, shape)

    def _reach(self, context: _Context) -> int:
        """Return the number of a context, which is added if it is new."""
        if context not in self._numbers:
            if (len(self._contexts) + 1) * len(self.hypotheses) > MOST_STATES:
                raise InputError(
                    f"histories times hypotheses are over the limit of {MOST_STATES:,}; "
                    "shorten the window"
                )
            self._numbers[context] = len(self._contexts)
            self._contexts.append(context)
        return self._numbers[context]

    def _add_actions(self, number: int, context: _Context) -> None:
        transition = self.transition
        for action in range(self._actions):
            row = context.history[-1] * self._actions + action
            entries = slice(transition.indptr[row], transition.indptr[row + 1])
            next_states = transition.indices[entries].tolist()
            for chance, next_state in zip(transition.data[entries], next_states, strict=True):
                if chance > 0:
                    history = (*context.history, next_state)[-self.window - 1 :]
                    self._moves[action].append((chance, number, self._reach(_Context(history))))

    def _add_queries(self, number: int, context: _Context) -> None:
        history = tuple(self.states[state] for state in context.history)
        costs = []
        for which, query in enumerate(self.queries):
            cost = np.inf if which in context.used_queries else query_cost(query, history)
            costs.append(cost)
            if cost == np.inf:
                continue
            table = response_table(query, history, self.hypotheses, is_free=cost == 0)
            after = number
            if not query.repeatable:
                after = self._reach(_Context(context.history, context.used_queries | {which}))
            self._moves[self._actions + which].append((1.0, number, after))
            self._responses[which][after] = table
        self.costs.append(costs)
