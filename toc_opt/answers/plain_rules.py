"""A solution as a few rules that a person can follow."""

from dataclasses import replace

import numpy as np

from toc_opt.answers.solution import Solution, checked
from toc_opt.arrays import BoolArray, FloatArray
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.centring import centred
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.rules.conditions import Condition, Feature
from toc_opt.solvers.rules.search import RuleList, best_rules
from toc_opt.tables.table import Labels


def _features(problem: Problem) -> list[Feature]:
    """Return what a rule may test, for each state of the reduced problem."""
    counter, states = problem.reduced.counter, len(problem.states)
    value, state = np.divmod(np.arange(len(problem.reduced.core.states)), states)
    columns = problem.state_columns or {"state": problem.core.states}
    features = [Feature(name, labels[state]) for name, labels in columns.items()]
    for name, count in counter.counts.items() if counter else ():
        labels = Labels(count[value], tuple(map(str, range(count.max() + 1))))
        features.append(Feature(name, labels, counter=True))
    return features


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]


def _test(feature: Feature, allowed: BoolArray) -> str:
    names, ranks = feature.values.names, feature.ranks
    inside, outside = (
        [names[at] for at in np.flatnonzero(x).tolist()] for x in (allowed, ~allowed)
    )
    if ranks is None or len(inside) == 1 or np.ptp(ranks[allowed]) >= len(inside):
        if len(inside) <= max(len(outside), 2):
            return f"{feature.name} is {_either(inside)}"
        return f"{feature.name} is not {_either(outside)}"
    ordered, own = np.argsort(ranks), ranks[allowed]
    low, high = names[ordered[own.min()]], names[ordered[own.max()]]
    if own.max() == len(names) - 1:
        return f"{feature.name} is {low} or more"
    return f"{feature.name} is " + (f"{high} or less" if own.min() == 0 else f"{low} to {high}")


def _when(condition: Condition, alone: bool) -> str:
    tests = [_test(feature, allowed) for feature, allowed in condition.items() if not allowed.all()]
    return f"If {' and '.join(tests)}" if tests else "Always" if alone else "Otherwise"


def _share(chance: float) -> str:
    return f"{100 * chance:.6g}%"


def _action(weights: FloatArray, actions: tuple[str, ...]) -> str:
    taken = np.flatnonzero(weights := weights.reshape(-1, len(actions)).sum(axis=0))
    if len(taken) == 1:
        return actions[int(taken[0])]
    return _either([f"{actions[at]} ({_share(weights[at])})" for at in taken]) + " at random"


def _choice(evaluation: Evaluation, rule: int) -> str:
    core, table, parts = evaluation.core, evaluation.table, []
    queries, asks = core.queries, table.ask[rule]
    for query in np.flatnonzero(asks[NOBODY + 1 :]) + 1:
        heard = np.flatnonzero((queries.of_signal == query) & core.possible[rule]).tolist()
        does = {
            queries.signal_advice.at(at): _action(table.act[rule, at], core.actions) for at in heard
        }
        apart = [
            f"{action} if told {advice}" for advice, action in does.items() if advice != action
        ]
        then = ", ".join(apart)
        if len(apart) < len(does):
            then = "do as advised" + f", but {then}" * bool(apart)
        whom = f" {queries.humans[query - 1]}" * queries.named
        often = f"on {_share(asks[query])} of such steps " * bool(asks[query] < 1)
        parts.append(f"{often}ask{whom}, then {then}")
    if asks[NOBODY] > 0:
        parts.append("on the rest " * bool(parts) + _action(table.act[rule, NOBODY], core.actions))
    return "; ".join(parts)


def _sentences(found: RuleList) -> tuple[str, ...]:
    return tuple(
        f"{_when(condition, len(found.conditions) == 1)}: {_choice(found.evaluation, rule)}."
        for rule, condition in found.conditions.items()
    )


def in_rules(solution: Solution, most: int, gap: float, deadline: Deadline) -> Solution:
    """Return the best policy found of at most so many rules, with the bound of a best table."""
    problem, budget = solution.problem, solution.budget
    if solution.table is None or solution.evaluation is None:
        return solution
    core = budgeted(centred(problem.reduced.core)[0], budget)
    prices = np.array([solution.prices.get(c.name, 0.0) for c in core.constraints])
    found = best_rules(Evaluation(core, solution.table), prices, _features(problem), most, deadline)
    answer = Answer(
        stop=deadline.stop("local_optimum"),
        formulation=solution.formulation,
        table=found.table(core) if found else None,
        bound=None if solution.bound is None else problem.sign * solution.bound,
        bound_source=solution.bound_source,
        message="" if found else f"None of at most {most} plain rules was found; allow more.",
    )
    ruled = checked(problem, budget, solution.backend, answer, gap, deadline)
    if found is None or ruled.evaluation is None:
        return ruled
    given_up = max(solution.evaluation.reward - ruled.evaluation.reward, 0.0)
    return replace(ruled, details=solution.details, rules=_sentences(found), given_up=given_up)
