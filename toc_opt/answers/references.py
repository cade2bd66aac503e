"""The baselines that a budgeted policy is judged against."""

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

    It is `proved` unless it is only the best found, so that the true figure may be better.
    """

    value: float | None
    proved: bool = True


def baselines(problem: Problem, time_limit: float = 10.0) -> dict[str, Baseline]:
    """Return the human alone, random, never ask, always ask and full information.

    Never ask and always ask are the best such agents: they keep the limits on costs and actions,
    pay for their asks, and are free of the rules on when to ask. The other three keep no limits.
    `time_limit` is for nonconvex problems.
    """
    core = reduced(problem)
    watch = Watch(time_limit if core.draw is None else None)
    with watch.catching_interrupt():
        everywhere = np.ones(len(core.states), dtype=bool)
        free = replace(
            core.rules, max_asks=None, groups=(), must_ask=None, never_ask=None, deterministic=False
        )
        never = replace(core, rules=replace(free, never_ask=everywhere))
        may_ask = not core.rules.obey or replace(core, rules=free).may_ask.all()
        always = replace(core, rules=replace(free, must_ask=everywhere)) if may_ask else None
        found = {
            "human alone": _human(core),
            "random": Baseline(evaluate_acting(core, uniform_acting(core)).value),
            "never ask": _best(never, watch.part(0.5)),
            "always ask": _best(always, watch),
        }
        timed = staged(problem)
        same = (
            timed is core
            and core.reveals
            and not core.rules.obey
            and not core.rules.limits
            and not core.ask_cost.any()
        )
        if same and found["always ask"].proved:
            return found | {"full information": found["always ask"]}
        values, _ = best_values(timed, timed.reward, watch if watch.interrupted else None)
        return found | {
            "full information": Baseline(
                problem.sign * from_start(timed, values) + 0.0, not watch.interrupted
            )
        }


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
    return Baseline(solution.value, solution.status in ("optimal", "infeasible"))
