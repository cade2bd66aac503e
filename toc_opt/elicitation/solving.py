"""Solving an elicitation problem, and saying what to ask when."""

import heapq
from collections import defaultdict
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any

import numpy as np

from toc_opt.answers.solution import Status
from toc_opt.answers.solving import finite_seconds, solve
from toc_opt.arrays import FloatArray, IntArray, csr
from toc_opt.elicitation.belief_lp import belief_graph, context_of
from toc_opt.elicitation.model import Elicitation
from toc_opt.planning.controller import Controller
from toc_opt.planning.planner import plan_within
from toc_opt.problems.graph import reachable
from toc_opt.problems.rules import checked_number
from toc_opt.solvers.adapters import highs
from toc_opt.solvers.interface import Settings
from toc_opt.watch import Watch

_SITUATIONS_WALKED = 1500


@dataclass(frozen=True)
class Ask:
    """A situation in which the policy makes a query, and how often (discounted) it does."""

    state: str
    belief: dict[str, float]
    query: str
    probability: float
    frequency: float


@dataclass(frozen=True, eq=False)
class Elicited:
    """A policy's exact value, a bound on all policies, and the two values they lie between.

    `policy` is a controller for ``problem.pomdp``; under a budget, the policy is randomised and
    is given by `rules`: a state, the hypotheses still possible, a choice and its probability.
    """

    status: Status
    method: str
    value: float
    bound: float
    no_queries: float
    full_knowledge: float
    asks: tuple[Ask, ...]
    policy: Controller | None = None
    budget: float | None = None
    query_share: float | None = None
    rules: tuple[tuple[str, str, str, float], ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "policy"} | {
            "asks": list(map(asdict, self.asks))
        }


def no_query_value(problem: Elicitation) -> float:
    """Return the optimum without queries: that of the MDP with the expected reward (Obs. 2)."""
    return _optimum(problem, np.tensordot(problem.prior, problem.reward, 1))


def _optimum(problem: Elicitation, reward: FloatArray) -> float:
    return solve(problem.with_reward(reward), backend="dp").value or 0.0


def elicit(
    problem: Elicitation,
    budget: float | None = None,
    time_limit: float | None = None,
    gap: float = 1e-7,
) -> Elicited:
    """Return the best policy of actions and queries found within `time_limit`, by default 60 s.

    A `budget` on queries per step, by default the problem's, needs noise-free queries.
    """
    budget = problem.budget if budget is None else checked_number("budget", budget, 0)
    watch = Watch(finite_seconds(time_limit))
    full = float(
        sum(
            p * _optimum(problem, reward)
            for p, reward in zip(problem.prior, problem.reward, strict=True)
            if p
        )
    )
    references: dict[str, Any] = {"no_queries": no_query_value(problem), "full_knowledge": full}
    with watch.catching_interrupt():
        if budget is not None:
            return _within_budget(
                problem, budget, references, Settings(watch, checked_number("gap", gap, 0))
            )
        plan = plan_within(problem.pomdp, watch, gap)
    return Elicited(
        plan.status,
        plan.method,
        plan.value,
        plan.bound,
        asks=_walk(problem, plan.policy),
        policy=plan.policy,
        **references,
    )


def _belief(problem: Elicitation, states: IntArray, weights: FloatArray) -> dict[str, float]:
    return {
        problem.hypotheses[s % len(problem.hypotheses)]: float(p)
        for s, p in zip(states, weights, strict=True)
    }


def _within_budget(
    problem: Elicitation, budget: float, references: dict[str, Any], settings: Settings
) -> Elicited:
    graph, steps = belief_graph(problem), 1 / (1 - problem.discount)
    program, unit, _ = graph.program(budget).scaled()
    result = highs.solve(program, settings)
    bound = (
        references["full_knowledge"]
        if result.duals is None
        else min(unit * program.dual_bound(result.duals), references["full_knowledge"])
    )
    point = np.zeros(len(graph.node)) if result.point is None else np.maximum(result.point, 0)
    policy, occupation = graph.evaluated(point)
    if (
        used := occupation @ graph.asks
    ) > budget * steps:  # blend in the same policy without queries
        part = budget * steps / used * (1 - 1e-12)
        policy, occupation = graph.evaluated(
            part * occupation + (1 - part) * graph.evaluated(point * (1 - graph.asks))[1]
        )
    value = float(occupation @ graph.reward)
    asks = [
        Ask(
            graph.situation(graph.node[at])[0],
            _belief(problem, *graph.beliefs[graph.node[at]]),
            problem.pomdp.actions[graph.action[at]],
            policy[at],
            occupation[at],
        )
        for at in np.flatnonzero(occupation * graph.asks > 1e-12)
    ]
    rules = tuple(
        (
            *graph.situation(graph.node[at]),
            problem.pomdp.actions[graph.action[at]],
            float(policy[at]),
        )
        for at in np.flatnonzero(policy)
    )
    closed = bound - value <= max(
        settings.gap * abs(value), 1e-9 * float(occupation @ np.abs(graph.reward))
    )
    return Elicited(
        "optimal" if closed else "feasible",
        "LP over beliefs",
        value,
        max(bound, value),
        asks=tuple(sorted(asks, key=lambda ask: -ask.frequency)),
        budget=budget,
        query_share=float(occupation @ graph.asks / steps),
        rules=rules,
        **references,
    )


def _walk(problem: Elicitation, policy: Controller) -> tuple[Ask, ...]:
    """Follow the controller's likeliest paths, and gather the situations in which it asks."""
    pomdp, order = problem.pomdp, count()
    moves, observe = (
        [move.T.tocsr() for move in pomdp.transition],
        [seen.tocsc() for seen in pomdp.observe],
    )
    seen_at = {name: at for at, name in enumerate(pomdp.observations)}
    waiting: list[tuple[float, int, int, IntArray, FloatArray]] = []
    found: dict[tuple[bytes, bytes, str], float] = defaultdict(float)

    def branch(weights: FloatArray, matrix: Any, links: Any) -> None:
        for name, node in links.items():
            entries = slice(*matrix.indptr[seen_at[name] : seen_at[name] + 2])
            joint = weights[matrix.indices[entries]] * matrix.data[entries]
            if joint.sum() > 1e-9:
                heapq.heappush(
                    waiting,
                    (
                        -joint.sum(),
                        next(order),
                        node,
                        matrix.indices[entries][joint > 0],
                        joint[joint > 0],
                    ),
                )

    assert pomdp.first is not None
    branch(pomdp.start, pomdp.first.tocsc(), policy.start)
    asking = _may_ask_later(problem, policy)
    for _ in range(_SITUATIONS_WALKED):
        while waiting and waiting[0][2] not in asking:
            heapq.heappop(waiting)
        if not waiting:
            break
        minus_mass, _, node, states, weights = heapq.heappop(waiting)
        action = pomdp.actions.index(policy.actions[node])
        if pomdp.is_query[action]:
            found[
                states.astype(int).tobytes(),
                (weights / -minus_mass).round(6).tobytes(),
                policy.actions[node],
            ] -= minus_mass
        arrived = moves[action] @ np.bincount(
            states, pomdp.discounts[action] * weights, len(pomdp.states)
        )
        branch(arrived, observe[action], policy.onward[node])
    asks = []
    for (states_key, belief_key, query), frequency in sorted(
        found.items(), key=lambda item: -item[1]
    ):
        states = np.frombuffer(states_key, dtype=int)
        asks.append(
            Ask(
                context_of(problem, int(states[0])),
                _belief(problem, states, np.frombuffer(belief_key)),
                query,
                1.0,
                frequency,
            )
        )
    return tuple(asks)


def _may_ask_later(problem: Elicitation, policy: Controller) -> set[int]:
    links = np.array(
        [(then, node) for node, onward in enumerate(policy.onward) for then in onward.values()]
    ).reshape(-1, 2)
    asks = ~np.isin(policy.actions, problem.actions)
    return set(
        np.flatnonzero(
            reachable(csr(1.0, links[:, 0], links[:, 1], (len(asks), len(asks))), asks)
        ).tolist()
    )
