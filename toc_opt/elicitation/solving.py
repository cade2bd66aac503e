"""Solving an elicitation problem, and saying what to ask when."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from toc_opt.answers.planning import plan_within
from toc_opt.answers.time_limits import finite_seconds
from toc_opt.core.gaps import Status, Verdict
from toc_opt.deadline import Deadline
from toc_opt.elicitation.asks import Ask, by_frequency, likeliest_asks
from toc_opt.elicitation.baselines import Baselines
from toc_opt.elicitation.belief_lp import BeliefGraph, belief_graph
from toc_opt.elicitation.model import Elicitation, reduced_to_pomdp
from toc_opt.pomdps.controller import Controller
from toc_opt.solvers.planner.blocks import OutOfTimeError
from toc_opt.support.arrays import FloatArray, ratio
from toc_opt.support.validation import checked_number

_BASELINES_SHARE = 0.3
"""The baselines are solves of their own, which get this share of the time."""

_POMDP_SHARE = 0.7
_PLANNING_SHARE = 0.95
_BELIEF_LP_SHARE = 0.8
"""A stage stops at this share of the time that is left, and keeps the rest back to finish in."""

_NEGLIGIBLE_FREQUENCY = 1e-12
"""A query that is made less often than this is a linear solve's rounding."""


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
        facts = {name: value for name, value in vars(self).items() if name != "policy"}
        facts["asks"] = [asdict(ask) for ask in self.asks]
        return facts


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
    deadline = Deadline(finite_seconds(time_limit))
    gap = checked_number("gap", gap, 0)
    with deadline.catching_interrupt():
        baselines = Baselines(problem, deadline.part(_BASELINES_SHARE))
        silent = _without_queries(baselines, budget, gap)
        try:
            if budget is None:
                return _by_planning(baselines, silent, deadline, gap)
            return _within_budget(baselines, silent, budget, deadline, gap)
        except OutOfTimeError:
            return silent


def _without_queries(baselines: Baselines, budget: float | None, gap: float) -> Elicited:
    """Return the policy with no queries, for when there is no time to find a better one."""
    verdict = baselines.verdict(gap)
    answer = Elicited(
        status=verdict.status,
        method="the MDP with no queries",
        value=verdict.value,
        bound=verdict.bound,
        no_queries=baselines.no_queries,
        full_knowledge=baselines.full_knowledge,
        asks=(),
        notes=verdict.notes,
    )
    if budget is None:
        return replace(answer, policy=baselines.controller())
    return replace(answer, budget=budget, query_share=0.0, rules=baselines.rules())


def _by_planning(
    baselines: Baselines, silent: Elicited, deadline: Deadline, gap: float
) -> Elicited:
    """Return the planner's controller, unless the `silent` answer is better."""
    reduced = reduced_to_pomdp(baselines.problem, deadline.part(_POMDP_SHARE))
    plan = plan_within(reduced.pomdp, deadline.part(_PLANNING_SHARE), gap)
    answer = silent
    if plan.status == "optimal" or plan.value >= silent.value:
        asks = likeliest_asks(reduced, plan.policy, deadline)
        answer = replace(
            silent, method=plan.method, value=plan.value, policy=plan.policy, asks=asks
        )
    if plan.status == "optimal":
        return replace(answer, status=plan.status, bound=plan.bound, notes=plan.notes)
    constant = baselines.gap_scale.constant
    net_value = answer.value - constant
    net_bound = None if plan.bound is None else plan.bound - constant
    bounds = [baselines.bound, net_bound]
    verdict = baselines.gap_scale.verdict(net_value, abs(net_value), bounds, gap)
    notes = plan.notes + verdict.notes
    return replace(answer, status=verdict.status, bound=verdict.bound, notes=notes)


def _within_budget(
    baselines: Baselines, silent: Elicited, budget: float, deadline: Deadline, gap: float
) -> Elicited:
    """Return the policy of the LP over beliefs, unless the `silent` answer is better."""
    graph = belief_graph(baselines.problem, deadline.part(_BELIEF_LP_SHARE))
    occupation, lp_bound = graph.solved(budget, deadline.part(_BELIEF_LP_SHARE))
    informed_bound = baselines.bound + (baselines.gap_scale.constant - graph.gap_scale.constant)
    value = float(occupation @ graph.reward)
    gross = float(occupation @ np.abs(graph.reward))
    verdict = graph.gap_scale.verdict(value, gross, [lp_bound, informed_bound], gap)
    if verdict.status != "optimal" and verdict.value < silent.value:
        return silent
    return _with_occupation(silent, graph, occupation, verdict)


def _with_occupation(
    answer: Elicited, graph: BeliefGraph, occupation: FloatArray, verdict: Verdict
) -> Elicited:
    """Return an answer whose policy makes each choice in proportion to its occupation."""
    belief_visits = np.bincount(graph.node, occupation)[graph.node]
    probability = ratio(occupation, belief_visits, otherwise=graph.action == 0)
    frequency = occupation * graph.asks
    asks = []
    rules = []
    for choice in np.flatnonzero(probability):
        node = graph.node[choice]
        context, possible = graph.situation(node)
        action = graph.pomdp.actions[graph.action[choice]]
        chance = float(probability[choice])
        rules.append((context, possible, action, chance))
        if frequency[choice] > _NEGLIGIBLE_FREQUENCY:
            belief = graph.reduced.belief(*graph.beliefs[node])
            asks.append(Ask(context, belief, action, chance, float(frequency[choice])))
    return replace(
        answer,
        status=verdict.status,
        method="LP over beliefs",
        value=verdict.value,
        bound=verdict.bound,
        notes=verdict.notes,
        asks=by_frequency(asks),
        query_share=float(frequency.sum()) * (1 - graph.pomdp.discount),
        rules=tuple(rules),
    )
