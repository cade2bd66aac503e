"""A batch of cases as a fresh problem of one step, and the prices that solving it gives."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError
from toc_opt.problems.option_reading import with_rules
from toc_opt.problems.options import CostLimit
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, csr
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.models import Models
from toc_opt.triage.terms import MeanLimit, Terms

_END = "(decided)"

_MOST_PRICED_CELLS = 2_000_000
_LEAST_PRICED_CASES = 200
_MOST_PRICED_CASES = 10_000
"""Prices come from a sample whose problem has about so many cells, within these sizes."""

_PRICING_GAP = 1e-7
"""Far tighter than the usual gap, since the prices are wanted and not the value."""


def one_step_problem(
    job: Job,
    states: tuple[str, ...],
    *,
    belief: FloatArray,
    says: FloatArray,
    stake: FloatArray,
    weight: FloatArray,
    obey: bool,
) -> Problem:
    """Return the problem of some cases, with no budgets or limits.

    Parameters
    ----------
    states : tuple of str
        A name for each case.
    belief : ndarray of shape (cases, labels)
    says : ndarray of shape (signals, labels, cases)
        The chance of each signal of each human in turn.
    stake, weight : ndarray of shape (cases,)
    """
    cases, labels = belief.shape
    moves = belief.size * len(job.actions)
    return Problem(
        name="triage",
        discount=1.0,
        states=states,
        terminal=(_END,),
        hidden=job.labels,
        queries=Queries(job.humans, (job.signals(obey=obey),) * len(job.humans)),
        actions=job.actions,
        pair_state=np.repeat(np.arange(cases), labels),
        pair_hidden=np.tile(np.arange(labels), cases),
        initial=(belief * weight[:, None]).ravel() / weight.sum(),
        draw=belief.flatten(),
        transition=sparse.csr_array((moves, cases)),
        ending=csr(1.0, np.arange(moves), 0, (moves, 1)),
        says=says.T.reshape(belief.size, -1),
        reward=-(stake[:, None, None] * job.cost).reshape(belief.size, -1),
        minimise=True,
    )


def problem_of(models: Models, terms: Terms, cases: Cases) -> Problem:
    """Return the problem whose states are the cases, and whose hidden value is the truth."""
    job = models.job
    if len(cases) == 0:
        raise InputError("cases: the table has no rows")
    if not cases.weight.any():
        raise InputError("cases: every weight is 0")
    check_size("cases times labels times advice or actions", len(cases) * _cells_per_case(job))
    states = _state_names(cases)
    belief = models.belief(cases)
    humans = range(len(job.humans))
    says = np.concatenate(
        [models.signal_chances(human, cases, belief, obey=terms.obey) for human in humans]
    )
    groups = {
        name: {"states": np.array(states, dtype=object)[members], "budget": terms.groups[name]}
        for name, members in terms.members(cases).items()
        if members.any()
    }
    unconstrained = one_step_problem(
        job,
        states,
        belief=belief,
        says=says,
        stake=cases.stake,
        weight=cases.weight,
        obey=terms.obey,
    )
    problem = with_rules(
        unconstrained,
        budget=terms.budget,
        ask_cost=terms.ask_cost or None,
        obey=terms.obey,
        humans=terms.humans,
        groups=groups,
    )
    limits = tuple(_cost_limit(name, limit, len(cases)) for name, limit in terms.limits.items())
    return replace(problem, rules=replace(problem.rules, limits=limits))


def _cells_per_case(job: Job) -> int:
    """Return the entries that a case adds to the largest table of its problem."""
    return len(job.labels) * max(len(job.actions), len(job.words) * len(job.humans))


def _state_names(cases: Cases) -> tuple[str, ...]:
    """Return the ids if each case has its own, and else the numbers of the rows."""
    if cases.ids is not None:
        ids = cases.ids.used()
        if len(set(ids) - {"", _END}) == len(cases):
            return ids
    return tuple(map(str, range(1, len(cases) + 1)))


def _cost_limit(name: str, limit: MeanLimit, cases: int) -> CostLimit:
    """Return a limit on one case as that on a batch, whose pairs are each case with each truth."""
    truths, signals, _ = limit.cost.shape
    cost = limit.cost
    if truths > 1:
        cost = np.tile(cost, (cases, 1, 1))
    if signals == 1:
        cost = cost[:, 0]
    return CostLimit(name, cost, at_most=limit.at_most, at_least=limit.at_least)


def priced_sample(job: Job) -> int:
    """Return how many of the first cases `prices_of` takes."""
    affordable_cases = _MOST_PRICED_CELLS // _cells_per_case(job)
    return min(max(affordable_cases, _LEAST_PRICED_CASES), _MOST_PRICED_CASES)


def prices_of(models: Models, terms: Terms, cases: Cases, backend: str) -> dict[str, float]:
    """Return what to charge for each constraint, from solving the problem of shuffled cases."""
    from toc_opt.answers.solving import solve

    problem = problem_of(models, terms, cases[: priced_sample(models.job)])
    solution = solve(problem, backend=backend, gap=_PRICING_GAP)
    if solution.status == "infeasible":
        raise InputError(f"no rule keeps all of: {', '.join(solution.conflict)}")
    lacks_prices = bool(solution.usage) and not solution.multipliers
    if solution.policy is None or lacks_prices:
        raise InputError(
            f"the backend {solution.backend} gave no prices, and a rule needs them; try dp or highs"
        )
    return dict(solution.multipliers)
