"""One solve of a model that a user extended, from its formulation to the checked solution.

    problem -> formulation + extension -> route -> candidate -> check -> solution

A candidate was held to the user's rows on the exact evaluation of its table. Here its policy is
lifted to the problem as given, and checked there like any other.
"""

from dataclasses import replace

import numpy as np

from toc_opt.answers.checking import check_answer
from toc_opt.answers.fallback import on_time, unsolved
from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.gaps import Verdict
from toc_opt.core.streams import constraint_name
from toc_opt.deadline import Deadline
from toc_opt.models.catalogue import fixed_memory, formulation_within
from toc_opt.models.extension import Extension
from toc_opt.models.step_costs import check_recomputed
from toc_opt.problems.problem import Problem
from toc_opt.solvers.extended.candidates import Candidates
from toc_opt.solvers.extended.conditioning import centred
from toc_opt.solvers.extended.interface import ExtendedAnswer, ExtendedCandidate, ExtendedTask
from toc_opt.solvers.extended.routes import solve_extended
from toc_opt.solvers.extended.rows import ROW_TOLERANCE
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.merging import lifted
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray
from toc_opt.support.overtime import OverdueError


def extended_task(
    problem: Problem, budget: float, extension: Extension, settings: Settings
) -> ExtendedTask:
    """Return the task of a problem at a budget, with what was added to a model of it."""
    formulation = formulation_within(problem, budget, extension.formulation, None)
    return ExtendedTask(formulation, extension, settings)


def same_variables(problem: Problem, other: Problem, extension: Extension) -> bool:
    """Return whether an extension of one problem speaks of the same variables in another."""

    def variables(problem: Problem) -> list[tuple[str, list[tuple[str, ...]]]]:
        program = formulation_within(problem, 1.0, extension.formulation, None).program
        return [(block.name, block.members()) for block in program.columns]

    return variables(problem) == variables(other)


def solve_with_extension(
    problem: Problem, budget: float, backend: str, settings: Settings, extension: Extension
) -> Solution:
    """Formulate a problem, solve that with an extension, and return the checked solution."""
    deadline = settings.deadline
    try:
        with on_time(problem, deadline):
            task = extended_task(problem, budget, extension, settings)
    except OverdueError:
        return replace(unsolved(problem, budget, backend, deadline), extension=extension)
    check_recomputed(task.formulation, extension)
    return checked_solution(task, solve_extended(backend, centred(task)))


def checked_table(
    problem: Problem,
    budget: float,
    extension: Extension,
    table: PolicyTable,
    values: FloatArray | None = None,
) -> Solution:
    """Return the solution of a known table, which has no policy if that breaks the user's rows.

    Without `values` for the user's variables, it takes those that suit the table best.
    """
    task = extended_task(problem, budget, extension, Settings(Deadline()))
    candidates = Candidates(centred(task))
    best = candidates.offer_table(table, values)
    answer = ExtendedAnswer(backend="given", stop="converged", best=best, message=candidates.fault)
    return checked_solution(task, answer)


def checked_again(
    solution: Solution, problem: Problem, budget: float, settings: Settings
) -> Solution:
    """Return a solution's table moved within tighter limits, under which its bound still holds."""
    assert solution.extension is not None
    task = extended_task(problem, budget, solution.extension, settings)
    table = solution.table
    values = np.array(list(solution.variables.values()))
    answer = ExtendedAnswer(
        backend=solution.backend,
        stop=solution.stop,
        best=None if table is None else Candidates(centred(task)).offer_table(table, values),
        bound=solution.score_bound,
        bound_source=solution.bound_source,
    )
    return checked_solution(task, answer)


def checked_solution(task: ExtendedTask, answer: ExtendedAnswer) -> Solution:
    """Return the solution that an answer supports, with bound, gap and status of the objective."""
    deadline = task.settings.deadline
    solution = _checked_policy(task, answer)
    best = None if solution.policy is None else answer.best
    if best is None:
        verdict = Verdict.without_policy([answer.bound])
    else:
        solution = _with_point(solution, task, best, answer)
        scale = best.gap_scale
        # A policy that is within the tolerance of a row may gain that much over the optimum.
        rounding = scale.resolution + ROW_TOLERANCE * scale.scale
        verdict = Verdict.of(
            solution.score, [answer.bound], scale, task.settings.gap, rounding=rounding
        )
    deadline.report(verdict.value, verdict.bound)

    def in_own_sense(score: float | None) -> float | None:
        return None if score is None else solution.sign * score + 0.0

    bound_stands = verdict.bound is not None or verdict.status == "infeasible"
    return replace(
        solution,
        status=verdict.status,
        bound=in_own_sense(verdict.bound),
        bound_source=answer.bound_source if bound_stands else None,
        gap=verdict.gap,
        claimed=in_own_sense(answer.claimed),
        message="; ".join(verdict.notes) or _unbounded(task, answer) or solution.message,
        seconds=deadline.elapsed,
        history=tuple(deadline.history),
    )


def _checked_policy(task: ExtendedTask, answer: ExtendedAnswer) -> Solution:
    """Return the solution of the answer's policy on the problem as given, with no bound."""
    formulation = task.formulation
    problem = formulation.problem
    assert problem is not None
    best = answer.best
    plain = Answer(
        stop=answer.stop,
        formulation=formulation.name,
        table=None if best is None else best.table,
        visits=None if best is None else best.evaluation.visits,
        multipliers=answer.multipliers,
        prices=answer.multipliers,
        message=answer.message,
        details=answer.details,
        build_seconds=answer.build_seconds,
    )
    if with_memory := fixed_memory(problem, formulation.budget):
        plain = lifted(with_memory, plain)
    solution = check_answer(problem, formulation.budget, answer.backend, plain, 0.0, Deadline())
    return replace(solution, extension=task.extension)


def _with_point(
    solution: Solution, task: ExtendedTask, best: ExtendedCandidate, answer: ExtendedAnswer
) -> Solution:
    """Return a solution with the user's objective, variables and rows."""
    values = best.point[task.width :].tolist()
    usage = {}
    prices = {}
    left_sides = (task.matrix @ best.point + 0.0).tolist()
    for kind, side, limits in (("at_most", 1.0, task.high), ("at_least", -1.0, task.low)):
        for at in np.flatnonzero(np.isfinite(limits)).tolist():
            row = task.row_names[at]
            name = constraint_name(kind, row)
            usage[name] = (left_sides[at], float(limits[at]))
            if row in answer.duals:
                prices[name] = max(0.0, side * solution.sign * answer.duals[row])
    return replace(
        solution,
        own_objective=solution.sign * best.score + 0.0 if solution.has_own_objective else None,
        own_gap_scale=best.gap_scale,
        point=best.point,
        variables=dict(zip(task.extension.variable_names, values, strict=True)),
        duals=answer.duals,
        row_usage=usage,
        prices={**solution.prices, **prices},
        multipliers={**solution.multipliers, **prices},
    )


def _unbounded(task: ExtendedTask, answer: ExtendedAnswer) -> str:
    if answer.stop != "unbounded":
        return ""
    objective = task.extension.objective
    name = "the objective" if objective is None else f"the objective {objective.name!r}"
    return f"the model is unbounded: {name} can improve without end; bound the variables in it"
