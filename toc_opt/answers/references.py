"""The baselines that a budgeted policy is judged against."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.fallback import on_time
from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import remembers
from toc_opt.chains.long_run import LongRun
from toc_opt.core.core import Core
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, NoValueError
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import Counter
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray, normalised, one_hot
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError


@dataclass(frozen=True)
class Baseline:
    """The value of a reference policy, or None if there is none.

    It is `proved` unless it is only the best found, so that the true figure may be better. One
    that the time limit or Ctrl-C `cut_short` may also differ from run to run.
    """

    value: float | None
    proved: bool = True
    cut_short: bool = False


_NOT_REACHED = Baseline(None, proved=False, cut_short=True)


def baselines(
    problem: Problem, time_limit: float = 10.0, *, clock: Deadline | None = None
) -> dict[str, Baseline]:
    """Return each human alone, random, never ask, always ask and full information.

    Never ask and always ask are the best such agents: they keep the limits on costs and actions,
    pay for their asks, and are free of the rules on when to ask. The others keep no limits.
    An estimated problem has no full information, since a log tells only what the advice reveals.

    Parameters
    ----------
    problem : Problem
    time_limit : float
        For the two searches on a nonconvex problem.
    clock : Deadline, optional
        Whose deadline and Ctrl-C all baselines share. Without one, Ctrl-C raises.
    """
    deadline = clock or Deadline()
    results: dict[str, Baseline] = {}
    searches = deadline.part(0.8, math.inf if problem.reduced.core.fresh else time_limit)
    work: dict[str, Callable[[], Baseline]] = {
        f"{human} alone": partial(_following, problem, query)
        for query, human in enumerate(problem.humans, 1)
        if problem.has_human
    }
    work["random"] = partial(_following, problem, NOBODY)
    work["never ask"] = lambda: _best(fixed_asking(problem, "never_ask"), searches.part(0.5))
    work["always ask"] = lambda: _best(fixed_asking(problem, "must_ask"), searches)
    if problem.counts is None:
        work["full information"] = lambda: _full_information(
            problem, results["always ask"], deadline
        )
    with deadline.catching_interrupt():
        for name, baseline in work.items():
            results[name] = _NOT_REACHED
            if not deadline.passed:
                with suppress(OverdueError), on_time(problem, deadline, SEARCH_LATENESS):
                    results[name] = baseline()
    if clock is None and deadline.interrupted:
        raise KeyboardInterrupt
    return results


def fixed_asking(problem: Problem, rule: str) -> Problem | None:
    """Return the problem with "never_ask" or "must_ask" everywhere, and no other rule on asking.

    Never asking keeps a limit that rules out some actions alone.
    It is None if the advice to be obeyed could be a forbidden action, or that agent has no value.
    """
    rules = problem.rules
    lifted: dict[str, Any] = dict.fromkeys(
        ("max_asks", "must_ask", "never_ask", "cap", "cap_every")
    )
    lifted[rule] = np.ones(len(problem.states), dtype=bool)
    free = replace(
        rules,
        groups=(),
        deterministic=False,
        limits=tuple(
            limit
            for limit in rules.limits
            if limit.cost.ndim == 2 or (rule == "never_ask" and limit.at_most == 0)
        ),
        humans=tuple(replace(own, budget=None, cap=None, cap_every=None) for own in rules.humans),
        **lifted,
    )
    with suppress(InputError):
        if (fixed := replace(problem, rules=free)).reduced:
            return fixed
    return None


def _following(problem: Problem, query: int) -> Baseline:
    """Return the worth of doing as one human says, or with nobody of acting at random."""
    own = problem.queries.of_signal == query
    if query != NOBODY and (problem.signal_action[own] < 0).any():
        return Baseline(None)
    even: FloatArray = normalised(problem.allowed.astype(float))[:, None]
    act = np.where(
        (own & (query != NOBODY))[:, None],
        one_hot(problem.signal_action, len(problem.actions)),
        even,
    )
    ask = one_hot(np.full(len(act), query), len(problem.queries))
    try:
        evaluation = evaluate(
            problem, Policy.table(problem.states, problem.queries, problem.actions, ask, act)
        )
        return Baseline(
            problem.sign * evaluation.total(Stream(evaluation.core.reward.by_action)) + 0.0
        )
    except InputError:  # it never ends, or takes an action that has no transitions
        return Baseline(None)


def _seeing_all(core: Core) -> Mdp:
    """Return the MDP of an agent that sees each hidden value as it comes."""
    allowed = core.open_action[:, NOBODY]
    if not core.fresh:
        return Mdp.plain(
            core.criterion,
            core.start,
            core.moves,
            allowed[core.pair_state],
            core.ending_chance.ravel(),
        )
    rank = np.arange(core.pairs) - core.first_pair[core.pair_state]
    values = int(rank.max()) + 1
    return replace(
        core.mdp,
        says=one_hot(rank, values),
        signal_query=np.zeros(values, dtype=int),
        open_query=np.ones((len(allowed), 1), dtype=bool),
        open_action=None if allowed.all() else np.repeat(allowed[:, None], values, axis=1),
    )


def _full_information(problem: Problem, always_ask: Baseline, deadline: Deadline) -> Baseline:
    core, rules = problem.core, problem.rules
    unhindered = not (rules.obey or rules.limits) and core.reward.by_query is None
    if core.reveals and unhindered and always_ask.proved:
        return always_ask
    if counter := Counter.of(core, rules.horizon, []):
        core = counter.apply(core)
    mdp, reward = _seeing_all(core), Stream(core.reward.by_action)
    try:
        best = optimise(mdp, reward, deadline)
    except NoValueError:
        return Baseline(None)
    earned = best.course.earned(mdp.payoff(reward))
    values = best.chain.gains(earned) if isinstance(best.chain, LongRun) else best.values
    # An unfinished figure is below the true one, and would pass for a ceiling.
    return (
        _NOT_REACHED
        if deadline.passed
        else Baseline(problem.sign * float(mdp.start @ values) + 0.0)
    )


def _best(problem: Problem | None, deadline: Deadline) -> Baseline:
    if problem is None:
        return Baseline(None)
    core = problem.reduced.core
    small = (
        core.fresh or core.pairs <= 30 or (core.reveals and not core.open_query[:, NOBODY].any())
    )
    if remembers(problem):
        solution = solve_within(
            problem, 1.0, "auto", Settings(deadline, 1e-6 if core.fresh else 1e-4)
        )
    else:
        settings = Settings(deadline, 1e-6, {} if small else {"starts": 4})
        solution = solve_within(problem, 1.0, "auto" if small else "local", settings)
    proved = solution.status in ("optimal", "infeasible")
    # The proof search plans by its clock, so it can give up for want of time before the deadline.
    hurried = deadline.passed or solution.stop in ("time_limit", "limit")
    return Baseline(solution.value, proved, cut_short=hurried and not proved)
