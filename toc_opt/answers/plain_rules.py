"""A solution as a few rules that a person can follow."""

from dataclasses import replace

import numpy as np

from toc_opt.answers.checking import check_answer
from toc_opt.answers.fallback import on_time, unsolved
from toc_opt.answers.rule_sentences import rule_sentences
from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.centring import centred
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.plain_rules.conditions import Feature
from toc_opt.solvers.plain_rules.list_search import best_plain_rules
from toc_opt.support.overtime import OverdueError
from toc_opt.tables.table import Labels


def in_plain_rules(solution: Solution, most: int, gap: float, deadline: Deadline) -> Solution:
    """Return the best policy found of at most so many rules, with the bound of a best table."""
    try:
        with on_time(solution.problem, deadline):
            return _search_and_check(solution, most, gap, deadline)
    except OverdueError:
        return unsolved(solution.problem, solution.budget, solution.backend, deadline)


def _search_and_check(solution: Solution, most: int, gap: float, deadline: Deadline) -> Solution:
    problem = solution.problem
    if solution.table is None:
        return solution
    centred_core, _ = centred(problem.reduced.core)
    core = budgeted(centred_core, solution.budget)
    prices = np.array([solution.multipliers.get(each.name, 0.0) for each in core.constraints])
    guide = Evaluation(core, solution.table)
    found = best_plain_rules(guide, prices, _features(problem), most, deadline)
    cut_short = found is not None and found.cut_short
    answer = Answer(
        stop=deadline.stop("time_limit" if cut_short else "local_optimum"),
        formulation=solution.formulation,
        table=found.partition.by_state(found.table) if found else None,
        bound=solution.reward_bound,
        bound_source=solution.bound_source,
        message="" if found else f"None of at most {most} plain rules was found; allow more.",
    )
    checked = check_answer(problem, solution.budget, solution.backend, answer, gap, deadline)
    if found is None or checked.policy is None:
        return checked
    return replace(
        checked,
        details=solution.details,
        rules=rule_sentences(found.partition, found.table),
        given_up=max(solution.reward - checked.reward, 0.0),
    )


def _features(problem: Problem) -> list[Feature]:
    """Return what a rule may test, for each state of the reduced problem."""
    reduced = problem.reduced
    counter_value, state = np.divmod(np.arange(len(reduced.core.states)), len(problem.states))
    columns = problem.state_columns or {"state": problem.core.states}
    features = [Feature(name, labels[state]) for name, labels in columns.items()]
    if reduced.counter:
        for name, count in reduced.counter.counts.items():
            numbers = tuple(str(number) for number in range(count.max() + 1))
            features.append(Feature(name, Labels(count[counter_value], numbers), counter=True))
    return features
