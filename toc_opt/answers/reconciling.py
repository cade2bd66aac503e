"""Making a curve and its baselines agree, where separate searches found different things.

A baseline that keeps all the rules is a policy of the problem, at any budget that covers its asks.
And the policy at budget 0 never asks, unless on its way to the long run. So each may improve the
other.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from toc_opt.answers.curve import Frontier
from toc_opt.answers.fallback import on_time
from toc_opt.answers.known_policies import reduced_table
from toc_opt.answers.monotone import assured, no_worse_than
from toc_opt.answers.references import Baseline
from toc_opt.answers.solution import Solution
from toc_opt.core.gaps import DEFAULT_GAP, FINEST_GAP
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.policies.breaches import breaches
from toc_opt.policies.evaluation import evaluate
from toc_opt.support.overtime import OverdueError

_FROM_A_BASELINE = "the policy is that of a baseline, which the search did not beat"


def reconciled(
    curve: Frontier, references: Mapping[str, Baseline], deadline: Deadline
) -> tuple[Frontier, dict[str, Baseline]]:
    """Return the curve and the baselines of one problem, each with what the other has found."""
    points = raised_to_baselines(curve.points, references, deadline, curve.gap)
    improved = dict(references)
    first = points[0]
    never = references["never ask"]
    # The baseline is the agent that earns most, whatever a model's own objective is.
    is_comparable = first.budget == 0 and assured(first) and not first.has_own_objective
    if is_comparable and first.score > _score_of(never, first) and not _asks_in_passing(first):
        improved["never ask"] = replace(
            never,
            value=first.value,
            policy=first.policy,
            margin=first.margin,
            table=first.table,
            in_model=first,
        )
    return replace(curve, points=points), improved


def raised_to_baselines(
    points: Sequence[Solution],
    references: Mapping[str, Baseline],
    deadline: Deadline,
    gap: float = DEFAULT_GAP,
) -> tuple[Solution, ...]:
    """Return points in order of budget, with a baseline's policy wherever that is better."""
    raised = tuple(points)
    problem = raised[0].problem
    is_extended = raised[0].extension is not None
    for baseline in references.values():
        # The check is on the fitted model, so it cannot vouch for a limit that had no margin.
        lacks_a_margin = (bool(baseline.ignores) or is_extended) and problem.counts is not None
        breaks_the_model = is_extended and baseline.in_model is None
        if baseline.policy is None or lacks_a_margin or breaks_the_model:
            continue
        least_budget = 1.0 if baseline.asks else 0.0
        covering = [point for point in raised if point.budget >= least_budget]
        behind = [point for point in covering if _is_beaten(point, baseline)]
        if not behind:
            continue
        # A policy that cannot be checked, for its size or for want of time, is not taken.
        with suppress(InputError, OverdueError), on_time(problem, deadline):
            raised = no_worse_than(_checked(baseline, behind[0], least_budget), raised, gap)
    return raised


def _asks_in_passing(point: Solution) -> bool:
    """Return whether a policy can come to an ask, which under the average may cost no budget."""
    evaluation = point.evaluation
    if evaluation is None or not point.problem.rules.average:
        return False
    reached = evaluation.core.by_state @ evaluation.reached > 0
    return bool(evaluation.table.ask[reached, NOBODY + 1 :].any())


def _score_of(baseline: Baseline, point: Solution) -> float:
    return float("-inf") if baseline.objective is None else point.sign * baseline.objective


def _is_beaten(point: Solution, baseline: Baseline) -> bool:
    """Return whether a baseline is safer than a point, or better by more than rounding."""
    if point.gap_scale is None or not assured(point):
        return True
    return point.gap_scale.gap(_score_of(baseline, point) - point.score) > FINEST_GAP


def _checked(baseline: Baseline, point: Solution, budget: float) -> Solution:
    """Return a baseline as a solution of a point's problem. It has no policy if it breaks it."""
    if point.extension is not None:
        assert baseline.in_model is not None
        return replace(baseline.in_model, budget=budget, message=_FROM_A_BASELINE)
    problem = point.problem
    policy = baseline.policy
    assert policy is not None
    evaluation = evaluate(problem, policy)
    if breaches(problem, evaluation, budget):
        return replace(point, policy=None, evaluation=None)
    evaluation.lighten()
    return replace(
        point,
        budget=budget,
        policy=policy,
        evaluation=evaluation,
        table=reduced_table(problem, policy, evaluation),
        margin=baseline.margin,
        message=_FROM_A_BASELINE,
    )
