"""A solution as a few rules that a person can follow."""

from dataclasses import replace

import numpy as np

from toc_opt.answers.fallback import on_time, unsolved
from toc_opt.answers.solution import Solution, check_answer
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.centring import centred
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.plain_rules.choices import Partition
from toc_opt.solvers.plain_rules.conditions import Condition, Feature
from toc_opt.solvers.plain_rules.list_search import best_plain_rules
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.support.overtime import OverdueError
from toc_opt.tables.table import Labels

_RANGE_WORDS = 4  # a range with exceptions reads like a list that is this much longer


def _features(problem: Problem) -> list[Feature]:
    """Return what a rule may test, for each state of the reduced problem."""
    counter = problem.reduced.counter
    value, state = np.divmod(np.arange(len(problem.reduced.core.states)), len(problem.states))
    columns = problem.state_columns or {"state": problem.core.states}
    features = [Feature(name, labels[state]) for name, labels in columns.items()]
    for name, count in counter.counts.items() if counter else ():
        labels = Labels(count[value], tuple(map(str, range(count.max() + 1))))
        features.append(Feature(name, labels, counter=True))
    return features


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]


def _names(feature: Feature, values: BoolArray) -> list[str]:
    return [feature.values.names[at] for at in np.flatnonzero(values).tolist()]


def _span(feature: Feature, ranks: IntArray, low: int, high: int) -> str:
    """Return the words for the values from one rank to another."""
    lowest = _names(feature, ranks == low)[0]
    highest = _names(feature, ranks == high)[0]
    if high == len(ranks) - 1:
        return f"{lowest} or more"
    if low == 0:
        return f"{highest} or less"
    return f"{lowest} to {highest}"


def _test(feature: Feature, allowed: BoolArray) -> str:
    """Return the shortest words for some values: a range, a list, or a list of the others."""
    inside = int(allowed.sum())
    outside = len(allowed) - inside
    if (ranks := feature.ranks) is not None and inside > 1:
        low = int(ranks[allowed].min())
        high = int(ranks[allowed].max())
        exceptions = _names(feature, (ranks > low) & (ranks < high) & ~allowed)
        span = f"{feature.name} is {_span(feature, ranks, low, high)}"
        if not exceptions:
            return span
        if len(exceptions) + _RANGE_WORDS < min(inside, outside):
            return f"{span} and {feature.name} is not {_either(exceptions)}"
    if inside <= max(outside, 2):
        return f"{feature.name} is {_either(_names(feature, allowed))}"
    return f"{feature.name} is not {_either(_names(feature, ~allowed))}"


def _when(condition: Condition, *, alone: bool) -> str:
    tests = [_test(feature, allowed) for feature, allowed in condition.items() if not allowed.all()]
    if tests:
        return f"If {' and '.join(tests)}"
    return "Always" if alone else "Otherwise"


def _share(chance: float) -> str:
    return f"{100 * chance:.6g}%"


def _action(by_layer: FloatArray, actions: tuple[str, ...]) -> str:
    weights = by_layer.reshape(-1, len(actions)).sum(axis=0)
    taken = np.flatnonzero(weights)
    if len(taken) == 1:
        return actions[int(taken[0])]
    return _either([f"{actions[at]} ({_share(weights[at])})" for at in taken]) + " at random"


def _response(action_on: dict[str, str]) -> str:
    """Return what to do after asking, given the action on each piece of advice."""
    departures = [
        f"{action} if told {advice}" for advice, action in action_on.items() if advice != action
    ]
    if not departures:
        return "do as advised"
    if len(departures) < len(action_on):
        return f"do as advised, but {', '.join(departures)}"
    return ", ".join(departures)


def _choice(partition: Partition, table: PolicyTable, rule: int) -> str:
    queries = partition.core.queries
    actions = partition.core.actions
    asks = table.ask[rule]
    parts = []
    for query in np.flatnonzero(asks[NOBODY + 1 :]) + 1:
        heard = np.flatnonzero((queries.of_signal == query) & partition.possible[rule]).tolist()
        action_on = {
            queries.signal_advice.at(at): _action(table.act[rule, at], actions) for at in heard
        }
        whom = f" {queries.humans[query - 1]}" if queries.named else ""
        often = f"on {_share(asks[query])} of such steps " if asks[query] < 1 else ""
        parts.append(f"{often}ask{whom}, then {_response(action_on)}")
    if asks[NOBODY] > 0:
        alone = _action(table.act[rule, NOBODY], actions)
        parts.append(f"on the rest {alone}" if parts else alone)
    return "; ".join(parts)


def _sentences(partition: Partition, table: PolicyTable) -> tuple[str, ...]:
    return tuple(
        f"{_when(condition, alone=len(partition) == 1)}: {_choice(partition, table, rule)}."
        for rule, condition in enumerate(partition.conditions)
    )


def in_plain_rules(solution: Solution, most: int, gap: float, deadline: Deadline) -> Solution:
    """Return the best policy found of at most so many rules, with the bound of a best table."""
    try:
        with on_time(solution.problem, deadline):
            return _in_rules(solution, most, gap, deadline)
    except OverdueError:
        return unsolved(solution.problem, solution.budget, solution.backend, deadline)


def _in_rules(solution: Solution, most: int, gap: float, deadline: Deadline) -> Solution:
    problem = solution.problem
    budget = solution.budget
    if solution.table is None or solution.evaluation is None:
        return solution
    core = budgeted(centred(problem.reduced.core)[0], budget)
    prices = np.array([solution.prices.get(c.name, 0.0) for c in core.constraints])
    guide = Evaluation(core, solution.table)
    found = best_plain_rules(guide, prices, _features(problem), most, deadline)
    answer = Answer(
        stop=deadline.stop("local_optimum"),
        formulation=solution.formulation,
        table=found.partition.by_state(found.table) if found else None,
        bound=None if solution.bound is None else problem.sign * solution.bound,
        bound_source=solution.bound_source,
        message="" if found else f"None of at most {most} plain rules was found; allow more.",
    )
    ruled = check_answer(problem, budget, solution.backend, answer, gap, deadline)
    if found is None or ruled.evaluation is None:
        return ruled
    given_up = max(solution.evaluation.reward - ruled.evaluation.reward, 0.0)
    return replace(
        ruled,
        details=solution.details,
        rules=_sentences(found.partition, found.table),
        given_up=given_up,
    )
