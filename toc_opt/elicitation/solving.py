"""Solving an elicitation problem, and saying what to ask when."""

import heapq
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from toc_opt.answers.pipeline import finite_seconds
from toc_opt.answers.planning import plan_within
from toc_opt.chains.graph import reachable
from toc_opt.core.criteria import Criterion
from toc_opt.core.gaps import Status
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.elicitation.belief_lp import belief_graph, context_of
from toc_opt.elicitation.model import Elicitation
from toc_opt.pomdps.controller import Controller
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.solvers.planner.blocks import OutOfTimeError
from toc_opt.solvers.planner.gap_scale import PlannerGapScale
from toc_opt.support.arrays import FloatArray, IntArray, csr, ratio
from toc_opt.support.validation import checked_number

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
    A number that was not proved in time is None, and `notes` tells of any bound that was dropped.
    """

    status: Status
    method: str
    value: float
    bound: float | None
    no_queries: float | None
    full_knowledge: float | None
    asks: tuple[Ask, ...]
    policy: Controller | None = None
    budget: float | None = None
    query_share: float | None = None
    rules: tuple[tuple[str, str, str, float], ...] = ()
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "policy"} | {
            "asks": list(map(asdict, self.asks))
        }


class _Baselines:
    """The MDPs with the expected reward (Obs. 2), and with each hypothesis known.

    Attributes
    ----------
    value, gross, bound : float
        Net, as `measure` takes them. The first two are of the policy `action`, with no queries.
    """

    def __init__(self, problem: Elicitation, deadline: Deadline) -> None:
        self.problem, steps, held = problem, 1 / (1 - problem.discount), problem.prior > 0
        self.measure = PlannerGapScale(problem.reward[held], steps, True)
        prior, rewards = problem.prior[held], problem.reward[held] - self.measure.offset
        allowed = np.ones(rewards.shape[1:], dtype=bool)
        self._mdp = Mdp.plain(
            Criterion(problem.discount), problem.start, problem.transition, allowed
        )
        self.action, self.value, self.gross, bound = self._solved(
            np.tensordot(prior, rewards, 1), deadline
        )
        self.no_queries = self._if_proved(self.value, self.gross, bound)
        self.bound, value, gross = 0.0, 0.0, 0.0
        for at, (chance, reward) in enumerate(zip(prior.tolist(), rewards, strict=True)):
            if deadline.passed and at > 20:
                own = float(reward.min()) * steps, 0.0, float(reward.max()) * steps
            else:
                own = self._solved(reward, deadline)[1:]
            value, gross = value + chance * own[0], gross + chance * own[1]
            self.bound += chance * own[2]
        self.full_knowledge = self._if_proved(value, gross, self.bound)

    def _solved(
        self, reward: FloatArray, deadline: Deadline
    ) -> tuple[IntArray, float, float, float]:
        best = optimise(self._mdp, Stream(reward), deadline, 1e-12)
        action, start = best.course.strategy.action[:, 0], self._mdp.start
        earned = reward[np.arange(len(action)), action]
        value, gross = (float(start @ best.chain.values(x)) for x in (earned, np.abs(earned)))
        return action, value, gross, best.bound

    def _if_proved(self, value: float, gross: float, bound: float) -> float | None:
        verdict = self.measure.verdict(value, gross, [bound], 1e-7)
        return verdict.value if verdict.status == "optimal" else None

    def controller(self) -> Controller:
        """Return the policy with no queries, which has a node for each state."""
        problem, seen = self.problem, list(map(joint_label, self.problem.states))
        moves = problem.transition[np.arange(len(seen)) * len(problem.actions) + self.action]
        return Controller(
            tuple(problem.actions[action] for action in self.action),
            tuple(
                {seen[then]: then for then in following.tolist()}
                for following in np.split(moves.indices, moves.indptr[1:-1])
            ),
            {seen[state]: state for state in np.flatnonzero(problem.start).tolist()},
        )

    def answer(self, budget: float | None, gap: float) -> Elicited:
        """Return the policy with no queries, for when there is no time to find a better one."""
        problem = self.problem
        verdict = self.measure.verdict(self.value, self.gross, [self.bound], gap)
        answer = Elicited(
            **vars(verdict),
            method="the MDP with no queries",
            no_queries=self.no_queries,
            full_knowledge=self.full_knowledge,
            asks=(),
        )
        if budget is None:
            return replace(answer, policy=self.controller())
        possible = " or ".join(np.array(problem.hypotheses)[problem.prior > 0])
        rules = tuple(
            (joint_label(state), possible, problem.actions[action], 1.0)
            for state, action in zip(problem.states, self.action, strict=True)
        )
        return replace(answer, budget=budget, query_share=0.0, rules=rules)


def elicit(
    problem: Elicitation,
    budget: float | None = None,
    time_limit: float | None = None,
    gap: float = 1e-7,
) -> Elicited:
    """Return the best policy of actions and queries found within `time_limit`, by default 60 s.

    Parameters
    ----------
    problem : Elicitation
    budget : float, optional
        On queries per step; by default the problem's. It needs noise-free queries.
    time_limit : float, optional
        In seconds.
    gap : float
        The relative gap at which a policy is optimal.
    """
    budget = problem.budget if budget is None else checked_number("budget", budget, 0)
    deadline, gap = Deadline(finite_seconds(time_limit)), checked_number("gap", gap, 0)
    with deadline.catching_interrupt():
        baselines = _Baselines(problem, deadline.part(0.3))
        silent = baselines.answer(budget, gap)
        with suppress(OutOfTimeError):
            if budget is None:
                return _by_planning(baselines, silent, deadline, gap)
            return _within_budget(baselines, silent, budget, deadline, gap)
    return silent


def _by_planning(
    baselines: _Baselines, silent: Elicited, deadline: Deadline, gap: float
) -> Elicited:
    problem, measure = baselines.problem, baselines.measure
    plan = plan_within(problem.pomdp_within(deadline.part(0.7)), deadline.part(0.95), gap)
    answer = replace(silent, status=plan.status, bound=plan.bound, notes=plan.notes)
    if plan.status == "optimal" or plan.value >= silent.value:
        walk = Deadline(
            min(0.1 * deadline.elapsed + 0.1 + deadline.remaining, 0.5 if deadline.passed else 5)
        )
        asks = _walk(problem, plan.pomdp, plan.policy, walk)
        answer = replace(
            answer, method=plan.method, value=plan.value, policy=plan.policy, asks=asks
        )
    if plan.status == "optimal":
        return answer
    value = answer.value - measure.constant
    bounds = [baselines.bound, math.inf if plan.bound is None else plan.bound - measure.constant]
    verdict = measure.verdict(value, abs(value), bounds, gap)
    notes = plan.notes + verdict.notes
    return replace(answer, status=verdict.status, bound=verdict.bound, notes=notes)


def _belief(problem: Elicitation, states: IntArray, weights: FloatArray) -> dict[str, float]:
    return {
        problem.hypotheses[s % len(problem.hypotheses)]: float(p)
        for s, p in zip(states, weights, strict=True)
    }


def _within_budget(
    baselines: _Baselines, silent: Elicited, budget: float, deadline: Deadline, gap: float
) -> Elicited:
    problem = baselines.problem
    graph = belief_graph(problem, deadline.part(0.8))
    occupation, bound = graph.solved(budget, deadline.part(0.8))
    bounds = [bound, baselines.bound + (baselines.measure.constant - graph.measure.constant)]
    value, gross = (float(occupation @ x) for x in (graph.reward, np.abs(graph.reward)))
    verdict = graph.measure.verdict(value, gross, bounds, gap)
    if verdict.status != "optimal" and verdict.value < silent.value:
        return silent
    visits = np.bincount(graph.node, occupation)[graph.node]
    policy = ratio(occupation, visits, graph.action == 0)
    asks = [
        Ask(
            graph.situation(graph.node[at])[0],
            _belief(problem, *graph.beliefs[graph.node[at]]),
            graph.pomdp.actions[graph.action[at]],
            policy[at],
            occupation[at],
        )
        for at in np.flatnonzero(occupation * graph.asks > 1e-12)
    ]
    rules = tuple(
        (
            *graph.situation(graph.node[at]),
            graph.pomdp.actions[graph.action[at]],
            float(policy[at]),
        )
        for at in np.flatnonzero(policy)
    )
    return replace(
        silent,
        **vars(verdict),
        method="LP over beliefs",
        asks=tuple(sorted(asks, key=lambda ask: -ask.frequency)),
        query_share=float(occupation @ graph.asks) * (1 - problem.discount),
        rules=rules,
    )


def _walk(
    problem: Elicitation, pomdp: Pomdp, policy: Controller, deadline: Deadline
) -> tuple[Ask, ...]:
    """Follow the controller's likeliest paths, and gather the situations in which it asks."""
    order = count()
    moves, observe = (
        [move.T.tocsr() for move in pomdp.transition],
        [seen.tocsc() for seen in pomdp.observe],
    )
    seen_at = {name: at for at, name in enumerate(pomdp.observations)}
    waiting: list[tuple[float, int, int, IntArray, FloatArray]] = []
    frequencies: dict[tuple[bytes, bytes, str], float] = defaultdict(float)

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
        if not waiting or deadline.passed:
            break
        minus_mass, _, node, states, weights = heapq.heappop(waiting)
        action = pomdp.actions.index(policy.actions[node])
        if pomdp.is_query[action]:
            frequencies[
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
        frequencies.items(), key=lambda item: -item[1]
    ):
        states = np.frombuffer(states_key, dtype=int)
        asks.append(
            Ask(
                context_of(problem, pomdp, int(states[0])),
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
