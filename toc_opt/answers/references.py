"""The baselines that a budgeted policy is judged against."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.fallback import on_time
from toc_opt.answers.full_information import informed_reward
from toc_opt.answers.margins import confidence_for
from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import Solution, remembers
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, NoValueError
from toc_opt.models.extension import Extension
from toc_opt.models.views.reading import Stated, to_solve
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.classes import outline
from toc_opt.problems.constraints import requirements_of
from toc_opt.problems.margins import Margin
from toc_opt.problems.option_changes import with_fixed_asking
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import normalised, one_hot
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError

_SEARCH_SHARE = 0.8
"""The two searches share this much of the time. The rest is kept for full information."""

_TIGHT_GAP = 1e-6
"""Baselines are shown to about six digits."""

_GAP_WITH_MEMORY = 1e-4
"""The default of `solve`, for a persistent problem with memory, where bounds close slowly."""

_FEW_PAIRS = 30
"""Up to this size a nonconvex baseline is worth proving. A larger one gets a local search."""

_LOCAL_STARTS = 4

_KEPT_BY_NEVER_ASKING = frozenset({"never_ask", "human_budget", "max_asks", "cap", "group"})
_KEPT_BY_ALWAYS_ASKING = frozenset({"must_ask"})
_KEPT_AT_RANDOM = _KEPT_BY_NEVER_ASKING | {"obey", "forbidden"}
_KEPT_BY_FOLLOWING = _KEPT_BY_ALWAYS_ASKING | {"obey", "deterministic"}
"""The options that a baseline keeps without being held to them."""


@dataclass(frozen=True)
class Baseline:
    """The value of a reference policy, or None if there is none.

    It is `proved` unless it is only the best found, so that the true figure may be better. One
    that the time limit or Ctrl-C `cut_short` may also differ from run to run.

    Attributes
    ----------
    ignores : tuple of str
        The problem's options, apart from the budget, that it is not held to. With any, it may be
        better than every policy of the problem.
    policy : Policy, optional
    margin : Margin, optional
        For an estimated problem, that of the limits which it is held to.
    table : PolicyTable, optional
        That of the solve which found the policy.
    in_model : Solution, optional
        The policy as a solution of the user's model, if it keeps all that they added.
    has_own_objective : bool
        Whether that model optimises something other than the value.
    """

    value: float | None
    proved: bool = True
    cut_short: bool = False
    ignores: tuple[str, ...] = ()
    policy: Policy | None = field(default=None, repr=False, compare=False)
    margin: Margin | None = field(default=None, repr=False, compare=False)
    table: PolicyTable | None = field(default=None, repr=False, compare=False)
    in_model: Solution | None = field(default=None, repr=False, compare=False)
    has_own_objective: bool = field(default=False, repr=False)

    @property
    def objective(self) -> float | None:
        """The value, or a model's own objective, which only a policy that keeps its rows has."""
        if not self.has_own_objective:
            return self.value
        return None if self.in_model is None else self.in_model.objective

    @property
    def asks(self) -> bool:
        """Whether it has a policy that ever asks."""
        return self.policy is not None and bool(self.policy.ask.any())

    def to_dict(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "objective": self.objective,
            "proved": self.proved,
            "cut_short": self.cut_short,
            "ignores": list(self.ignores),
        }


_NOT_REACHED = Baseline(None, proved=False, cut_short=True)


def baselines(
    problem: Problem | Any,
    time_limit: float = 10.0,
    *,
    confidence: float | None = None,
    clock: Deadline | None = None,
) -> dict[str, Baseline]:
    """Return each human alone, random, never ask, always ask and full information.

    Never ask and always ask are the best such agents: they keep the limits on costs and actions,
    with any margin, pay for their asks, and are free of the options on when to ask. The others keep
    no limits. Each baseline says what it `ignores`.
    An estimated problem has no full information, since a log tells only what the advice reveals.

    Parameters
    ----------
    problem : Problem, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        The baselines of a model are those of its problem. One that keeps the model's constraints
        has an `objective` too, though it was not chosen for that.
    time_limit : float
        For the two searches on a nonconvex problem.
    confidence : float, optional
        As for `solve`.
    clock : Deadline, optional
        Whose deadline and Ctrl-C all baselines share. Without one, Ctrl-C raises.
    """
    stated = to_solve(problem).overridden(None, confidence)
    problem = stated.problem
    best_agent = partial(_best_agent, problem, confidence_for(problem, stated.confidence))
    deadline = clock or Deadline()
    search_seconds = math.inf if outline(problem).fresh else time_limit
    searches = deadline.part(_SEARCH_SHARE, search_seconds)

    def in_time(baseline: Callable[[], Baseline]) -> Baseline:
        if not deadline.passed:
            with suppress(OverdueError), on_time(problem, deadline, SEARCH_LATENESS):
                return baseline()
        return _NOT_REACHED

    found = {}
    with deadline.catching_interrupt():
        if problem.has_human:
            for query, human in enumerate(problem.humans, start=NOBODY + 1):
                found[f"{human} alone"] = in_time(partial(_human_alone, problem, query))
        found["random"] = in_time(partial(_following, problem, NOBODY))
        first_half = searches.part(0.5)
        found["never ask"] = in_time(partial(best_agent, first_half, ever_asks=False))
        found["always ask"] = in_time(partial(best_agent, searches, ever_asks=True))
        if problem.counts is None:
            found["full information"] = in_time(
                partial(_full_information, problem, found["always ask"], deadline)
            )
        if stated.extension is not None:
            for name, baseline in found.items():
                found[name] = _beside_model(baseline, problem, stated.extension, deadline)
    if clock is None and deadline.interrupted:
        raise KeyboardInterrupt
    return found


def model_of(solution: Solution) -> Stated:
    """Return what a solution solves, for its baselines or for a solve at another budget."""
    return Stated(solution.problem, extension=solution.extension)


def _beside_model(
    baseline: Baseline, problem: Problem, extension: Extension, deadline: Deadline
) -> Baseline:
    """Return a problem's baseline as one of a model, whose additions it was not held to."""
    from toc_opt.answers.known_policies import within_model

    in_model = None
    if baseline.policy is not None and not deadline.passed:
        with suppress(InputError, OverdueError), on_time(problem, deadline, SEARCH_LATENESS):
            in_model = within_model(problem, extension, baseline.policy, baseline.table)
    has_rows = bool(extension.rows) or extension.convex is not None
    ignores = ("your constraints",) if has_rows and in_model is None else ()
    return replace(
        baseline,
        ignores=baseline.ignores + ignores,
        in_model=in_model,
        has_own_objective=extension.objective is not None,
    )


def fixed_asking(
    problem: Problem, option: str | None = None, *, ever_asks: bool = False
) -> Problem | None:
    """Return the problem of the agent that always asks, or that never does, if there is one.

    It is None if the advice to be obeyed could be a forbidden action, or that agent has no value.
    """
    try:
        fixed = with_fixed_asking(problem, ever_asks=ever_asks)
        _ = fixed.reduced  # which refuses an agent that cannot end
    except InputError:
        return None
    return fixed


def _in_users_sign(problem: Problem, reward: float) -> float:
    return problem.sign * reward + 0.0  # the sum turns -0.0 into 0.0


def _options_on_policies(problem: Problem) -> list[str]:
    """Return the kinds of option in force that a policy could break, each once."""
    rows = [requirement.row for requirement in requirements_of(problem.rules)]
    return list(dict.fromkeys(row.name for row in rows if row.may_conflict))


def _lifted_options(problem: Problem, *, ever_asks: bool) -> tuple[str, ...]:
    """Return the kinds of option that the agent which always asks, or never does, may break."""
    kept = _KEPT_BY_ALWAYS_ASKING if ever_asks else _KEPT_BY_NEVER_ASKING
    lifted = [
        requirement.row.name
        for requirement in requirements_of(problem.rules)
        if not requirement.row.binds_fixed_asking(requirement.holder, ever_asks=ever_asks)
    ]
    return tuple(name for name in dict.fromkeys(lifted) if name not in kept)


def _human_alone(problem: Problem, query: int) -> Baseline:
    advised_actions = problem.signal_action[problem.queries.of_signal == query]
    if (advised_actions < 0).any():  # some advice names no action
        return Baseline(None)
    return _following(problem, query)


def _following(problem: Problem, query: int) -> Baseline:
    """Return the value of doing as one human says, or with nobody of acting at random.

    No `ask_cost` is paid here, but moves and rewards are those that follow the query.
    """
    queries = problem.queries
    is_followed = (queries.of_signal == query) & (query != NOBODY)
    if not problem.allowed_after[:, query].any(axis=1).all():  # some state then leaves no action
        return Baseline(None)
    as_advised = one_hot(problem.signal_action, len(problem.actions))
    at_random = normalised(problem.allowed_after[:, [query]].astype(float))
    act = np.where(is_followed[:, None], as_advised, at_random)
    ask = one_hot(np.full(len(problem.states), query), len(queries))
    policy = Policy.table(problem.states, queries, problem.actions, ask, act)
    try:
        evaluation = evaluate(problem, policy)
        reward = evaluation.total(Stream(by_action=evaluation.core.reward.by_action))
    except InputError:  # it never ends, or takes an action that has no transitions
        return Baseline(None)
    kept = _KEPT_AT_RANDOM if query == NOBODY else _KEPT_BY_FOLLOWING
    ignores = [name for name in _options_on_policies(problem) if name not in kept]
    ask_rewards = problem.core.reward.by_query
    if ask_rewards is not None and ask_rewards[:, query].any():
        ignores.append("ask_cost")
    return Baseline(_in_users_sign(problem, reward), ignores=tuple(ignores), policy=policy)


def _best_agent(
    problem: Problem, confidence: float | None, deadline: Deadline, *, ever_asks: bool
) -> Baseline:
    """Return the value of the best agent that always asks, or that never does."""
    fixed = fixed_asking(problem, ever_asks=ever_asks)
    if fixed is None:
        return Baseline(None)
    if confidence is None:
        solution = _solved(fixed, 1.0, deadline)
    else:
        from toc_opt.answers.margin_search import MarginSearch
        from toc_opt.answers.overuse import Bootstrap

        solution = MarginSearch(Bootstrap(fixed), confidence, 1.0).solution(_solved, deadline)
    proved = solution.status in ("optimal", "infeasible")
    out_of_time = deadline.passed or solution.stop == "time_limit"
    return Baseline(
        solution.value,
        proved=proved,
        cut_short=out_of_time and not proved,
        ignores=_lifted_options(problem, ever_asks=ever_asks),
        policy=solution.policy,
        margin=solution.margin,
        table=solution.table,
    )


def _solved(fixed: Problem, budget: float, deadline: Deadline) -> Solution:
    """Solve a problem of `fixed_asking`, with a proof where one is within reach."""
    core = fixed.reduced.core
    sees_the_pair = core.reveals and not core.open_query[:, NOBODY].any()
    if remembers(fixed):
        backend = "auto"
        settings = Settings(deadline, _TIGHT_GAP if core.fresh else _GAP_WITH_MEMORY)
    elif core.fresh or core.deterministic or core.pairs <= _FEW_PAIRS or sees_the_pair:
        backend = "auto"
        settings = Settings(deadline, _TIGHT_GAP)
    else:
        backend = "local"
        settings = Settings(deadline, _TIGHT_GAP, {"starts": _LOCAL_STARTS})
    return solve_within(fixed, budget, backend, settings)


def _full_information(problem: Problem, always_ask: Baseline, deadline: Deadline) -> Baseline:
    """Return the value of an agent that sees each hidden value as it comes, and keeps no limit."""
    core = problem.core
    options = problem.rules
    asks_are_free = core.reward.by_query is None
    always_ask_is_unhindered = asks_are_free and not options.obey and not options.limits
    asks_change_nothing = core.asks_only_inform and not options.forbids_by_query
    if core.reveals and asks_change_nothing and always_ask_is_unhindered and always_ask.proved:
        return Baseline(always_ask.value)

    try:
        reward = informed_reward(problem, deadline)
    except NoValueError:
        return Baseline(None)
    if deadline.passed:  # an unfinished figure is below the true one, and would pass for a ceiling
        return _NOT_REACHED
    return Baseline(_in_users_sign(problem, reward))
