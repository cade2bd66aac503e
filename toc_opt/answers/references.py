"""The baselines that a budgeted policy is judged against."""

import math
from dataclasses import dataclass, replace

import numpy as np

from toc_opt.answers.solving import solve_within
from toc_opt.arrays import one_hot
from toc_opt.policies.evaluation import NeverEndsError, evaluate_acting
from toc_opt.policies.full_information import best_values, from_start
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import reduced, staged, uniform_acting
from toc_opt.solvers.interface import Settings
from toc_opt.watch import Watch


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
    problem: Problem, time_limit: float = 10.0, *, clock: Watch | None = None
) -> dict[str, Baseline]:
    """Return the human alone, random, never ask, always ask and full information.

    Never ask and always ask are the best such agents: they keep the limits on costs and actions,
    pay for their asks, and are free of the rules on when to ask. The other three keep no limits.
    An estimated problem has no full information, since a log tells only what the advice reveals.

    `time_limit` is for the two searches on a nonconvex problem. All five share the deadline and
    Ctrl-C of `clock`; without one, Ctrl-C raises KeyboardInterrupt.
    """
    core, watch = reduced(problem), clock or Watch()
    everywhere = np.ones(len(core.states), dtype=bool)
    free = replace(
        core.rules, max_asks=None, groups=(), must_ask=None, never_ask=None, deterministic=False
    )
    may_ask = not core.rules.obey or replace(core, rules=free).may_ask.all()
    names = ["human alone", "random", "never ask", "always ask"]
    found = dict.fromkeys(names + ["full information"] * (problem.counts is None), _NOT_REACHED)
    with watch.catching_interrupt():
        if not watch.over:
            found["human alone"] = _human(core)
        if not watch.over:
            found["random"] = Baseline(evaluate_acting(core, uniform_acting(core)).value)
        searches = watch.part(0.8, time_limit if core.draw is None else math.inf)
        if not watch.over:
            never = replace(core, rules=replace(free, never_ask=everywhere))
            found["never ask"] = _best(never, searches.part(0.5))
        if not watch.over:
            always = replace(core, rules=replace(free, must_ask=everywhere)) if may_ask else None
            found["always ask"] = _best(always, searches)
        if "full information" in found and not watch.over:
            found["full information"] = _full_information(problem, found["always ask"], watch)
    if clock is None and watch.interrupted:
        raise KeyboardInterrupt
    return found


def _full_information(problem: Problem, always_ask: Baseline, watch: Watch) -> Baseline:
    core, timed = reduced(problem), staged(problem)
    unhindered = not (core.rules.obey or core.rules.limits or core.ask_cost.any())
    if timed is core and core.reveals and unhindered and always_ask.proved:
        return always_ask
    values, _ = best_values(timed, timed.reward, watch)
    # An unfinished figure is below the true one, and would pass for a ceiling.
    return _NOT_REACHED if watch.over else Baseline(problem.sign * from_start(timed, values) + 0.0)


def _human(problem: Problem) -> Baseline:
    acting = problem.human @ one_hot(problem.advice_action, len(problem.actions))
    if (problem.advice_action < 0).any() or (acting * ~problem.defined).any():
        return Baseline(None)
    try:
        return Baseline(evaluate_acting(problem, acting).value)
    except NeverEndsError:
        return Baseline(None)


def _best(problem: Problem | None, watch: Watch) -> Baseline:
    if problem is None:
        return Baseline(None)
    small = (
        problem.draw is not None
        or problem.pairs <= 30
        or (problem.reveals and problem.must_ask.all())
    )
    settings = Settings(watch, 1e-6, {} if small else {"starts": 4})
    solution = solve_within(problem, 1.0, "auto" if small else "local", settings)
    proved = solution.status in ("optimal", "infeasible")
    # The proof search plans by its clock, so it can give up for want of time before the deadline.
    hurried = watch.over or solution.stop in ("time_limit", "limit")
    return Baseline(solution.value, proved, cut_short=hurried and not proved)
