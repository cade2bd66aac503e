"""`solve`: the user's arguments, any margin, the solve itself, and any plain rules."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from toc_opt.answers.last_resort import or_last_resort
from toc_opt.answers.loading import load_solution, with_user_names
from toc_opt.answers.margins import confidence_for, solved_from_margin, solved_with_margin
from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import Solution, remembers
from toc_opt.answers.time_limits import NONCONVEX_SECONDS, seconds_for
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.deadline import Deadline, Progress
from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.extension import Extension
from toc_opt.models.views.reading import Stated, to_solve
from toc_opt.problems.problem import Problem
from toc_opt.solvers.backends import backend_named
from toc_opt.solvers.settings import Settings
from toc_opt.support.validation import check_count, checked_number

_TABLE_SHARE = 0.5
"""Of the time limit, for the best table where plain rules are then to be fitted to it."""

_RULES_SHARE = 0.9
"""Of the time that is then left, for the search for rules. The rest is for their check."""

_RULES_SHARE_WITH_MARGIN = 0.5
"""Of that, for one search. Rules often need a wider margin than the table, and so another."""


def solve(
    problem: Problem | Any,
    budget: float | None = None,
    backend: str = "auto",
    time_limit: float | None = None,
    gap: float = DEFAULT_GAP,
    *,
    memory: bool | None = None,
    max_memory: int | None = None,
    rules: int | None = None,
    formulation: str | None = None,
    options: Mapping[str, Any] | None = None,
    confidence: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[Progress], None] | None = None,
    clock: Deadline | None = None,
) -> Solution:
    """Return the best policy found within the budget, with its exact value and a valid bound.

    Parameters
    ----------
    problem : Problem, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        A model brings its budget, its confidence, and the variables, constraints and objective that
        you gave it. The solution is loaded into its variables.
    budget : float, optional
        The largest share of steps with an ask. It defaults to the problem's, and else to 1.
    backend : str
        One that `toc-opt backends` lists, or "auto".
    time_limit : float, optional
        Seconds; by default 60 for nonconvex and integer programs and for the search for plain
        rules, and otherwise none. At the limit, or on Ctrl-C, the best policy so far is returned.
    gap : float
        The relative gap at which a solution is optimal.
    memory : bool, optional
        Whether to optimise, and bound, over all policies. It defaults to the problem's rule.
    max_memory : int, optional
        The most memory values, apart from the counts for a horizon or a cap. It implies `memory`.
    rules : int, optional
        Return a policy of at most so many plain rules. The solution's `rules` has them in words,
        and `given_up` says what they lose against the best table.
    formulation : str, optional
        For backends that take a program; by default the simplest exact one.
    options : mapping, optional
        The backend's own.
    confidence : float, optional
        For an estimated problem: the probability with which the budget, and each other limit,
        holds in truth. It is 0.95 by default, and 0.5 leaves no margin. The solution's `margin`
        says by how much each was tightened; status and bound are for the tightened problem.
    seed : int
        For random starts and resamples.
    executor : concurrent.futures.Executor, optional
        Runs the starts of a multistart, and resamples.
    progress : callable, optional
        Called with a `Progress` as value and bound improve.
    clock : Deadline, optional
        That of a larger task, whose deadline and Ctrl-C this solve shares.
    """
    model = problem
    stated = _stated(model, backend, formulation, confidence, rules, memory, max_memory)
    problem = stated.problem
    formulation = stated.formulation
    extension = stated.extension
    budget = problem.budget_in_force(budget)
    confidence = confidence_for(problem, stated.confidence)
    check_rules_wanted(problem, rules, backend, extension=extension)
    gap = checked_number("gap", gap, 0)
    seed = int(checked_number("seed", seed, 0))
    seconds = seconds_for(problem, time_limit, backend, formulation, extension=extension)
    deadline = (clock or Deadline()).part(1.0, seconds)

    def solve_as_stated(problem: Problem, budget: float, deadline: Deadline) -> Solution:
        objective = None if extension is None else extension.objective
        reporting = deadline.relayed(progress, objective.sign if objective else problem.sign)
        settings = Settings(reporting, gap, options or {}, seed, executor)
        solution = solve_within(
            problem, budget, backend, settings, formulation, extension=extension
        )
        if solution.status == "infeasible":
            from toc_opt.answers.infeasibility import explained

            return explained(solution, reporting)
        return solution if rules is not None else or_last_resort(solution, gap)

    with deadline.catching_interrupt():
        table_deadline = deadline if rules is None else deadline.part(_TABLE_SHARE)
        solution = solved_with_margin(
            solve_as_stated,
            problem,
            budget,
            confidence,
            table_deadline,
            seed=seed,
            executor=executor,
            extension=extension,
        )
        if rules is not None:
            rules_seconds = NONCONVEX_SECONDS if time_limit is None else seconds
            rules_deadline = deadline.part(_RULES_SHARE, rules_seconds)
            solution = with_plain_rules(solution, rules, gap, rules_deadline, seed=seed)
    solution = with_user_names(solution, stated)
    load_solution(model, solution)
    return solution


def solve_with_confidence(
    problem: Problem, confidence: float, budget: float | None = None, **arguments: Any
) -> Solution:
    """Return ``solve(problem, budget, confidence=confidence, **arguments)``.

    Parameters
    ----------
    problem, confidence, budget, **arguments
        As for `solve`.
    """
    return solve(problem, budget, confidence=confidence, **arguments)


def _stated(
    model: Problem | Any,
    backend: str,
    formulation: str | None,
    confidence: float | None,
    rules: int | None,
    memory: bool | None,
    max_memory: int | None,
) -> Stated:
    """Return what a problem or a model states, under the caller's choices."""
    own_method = backend != "auto" and backend_named(backend).adapter is None
    changes_policies = (rules, memory, max_memory, formulation) != (None, None, None, None)
    stated = to_solve(model, prefer_limits=own_method or changes_policies)
    problem = _with_memory_options(stated.problem, memory, max_memory)
    if stated.extension is not None:
        _check_same_policies(stated.problem, problem)
    return stated.overridden(formulation, confidence)._replace(problem=problem)


def _check_same_policies(modelled: Problem, wanted: Problem) -> None:
    """Refuse policies that are not those over which a model's additions are written."""
    table_is_best = modelled.reduced.core.fresh and not modelled.rules.deterministic
    if wanted is not modelled and not table_is_best:
        raise UnsuitableError(
            "what you added is over variables with the model's own memory; to change that, set "
            "max_memory with with_rules before you make the model"
        )


def _with_memory_options(problem: Problem, memory: bool | None, max_memory: int | None) -> Problem:
    """Return the problem with those of the two options on memory that are given."""
    if memory is False and max_memory is not None:
        raise InputError("max_memory implies memory; leave out memory=False")
    changes: dict[str, Any] = {}
    if memory is not None:
        changes["memory"] = memory
    if max_memory is not None or memory is False:
        changes["max_memory"] = max_memory
    before = problem.rules
    after = replace(before, **changes)
    if after.memory == before.memory and after.max_memory == before.max_memory:
        return problem  # with the reductions that it has cached
    return replace(problem, rules=after, given_options=problem.given_options.union(changes))


def check_rules_wanted(
    problem: Problem,
    rules: int | None,
    backend: str = "auto",
    *,
    extension: Extension | None = None,
) -> None:
    """Refuse a number of plain rules that is none, or that goes with memory or an extension."""
    check_count("rules", rules, 1)
    if rules is not None and extension is not None:
        raise UnsuitableError(
            "plain rules can keep added linear constraints, but not added variables, another "
            "objective or a constraint that is no limit on steps; leave out rules"
        )
    if rules is not None and (remembers(problem) or backend == "memory"):
        raise InputError("plain rules have no memory; give rules or memory, not both")


def with_plain_rules(
    table: Solution, most: int, gap: float, deadline: Deadline, *, seed: int = 0
) -> Solution:
    """Return a solution as at most so many plain rules, within any margin that those need.

    Their margin is no narrower than the table's, so the table's bound holds for them.
    """
    from toc_opt.answers.plain_rules import in_plain_rules

    def search_for_rules(problem: Problem, budget: float, deadline: Deadline) -> Solution:
        return in_plain_rules(replace(table, problem=problem, budget=budget), most, gap, deadline)

    if table.policy is None:
        return table
    found = solved_from_margin(
        search_for_rules,
        table.problem,
        table.budget,
        table.margin,
        deadline,
        solve_share=_RULES_SHARE_WITH_MARGIN,
        seed=seed,
    )
    return replace(
        found,
        stop=table.stop if table.cut_short and not found.cut_short else found.stop,
        seconds=table.seconds + found.seconds,
    )
