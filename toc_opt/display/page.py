"""The report: one HTML page that works offline."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from toc_opt.answers.reconciling import raised_to_baselines, reconciled
from toc_opt.answers.references import Baseline, baselines, model_of
from toc_opt.answers.resampling import uncertainty_or_reason
from toc_opt.answers.solution import Solution, remembers
from toc_opt.answers.solving import check_rules_wanted, solve, with_plain_rules
from toc_opt.answers.time_limits import NONCONVEX_SECONDS, seconds_for
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.gains import ask_gain
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.display.additions import constraint_rows, variable_rows
from toc_opt.display.bends import fine_curve
from toc_opt.display.memory import on_memory
from toc_opt.display.opening import on_better_point, opening_paragraphs
from toc_opt.display.plots import DRAWING_SECONDS, MOST_DRAWN, frontier_plot, memory_plot
from toc_opt.display.schedules import policy_in_words
from toc_opt.display.sentences import (
    baseline_rows,
    figures,
    worth_of_rules,
)
from toc_opt.display.templates import rendered, svg
from toc_opt.display.usage import on_typical_averages, quick_long_run_share
from toc_opt.errors import InputError
from toc_opt.models.views.reading import Stated, to_solve
from toc_opt.policies.describe import memory_graph, override_share, own_memories, rule_rows
from toc_opt.problems.classes import problem_class
from toc_opt.problems.problem import Problem
from toc_opt.support.files import PathLike, check_writable, write_text
from toc_opt.support.wording import Listing, percent, shown

_MOST_POLICY_ROWS = 40
_MOST_ASKING_ROWS = 15
_MOST_ADDITIONS = 40
_USUAL_RULES = 5

# The page rests on several separate solves. Each may take so much of the time that is left when it
# begins, and the page says if that cut it short. The curve comes last, and has the rest.
_SOLVE_SHARE = 0.45
_SOLVE_SHARE_BEFORE_RULES = 0.3
_WANTED_RULES_SHARE = 0.35
_USUAL_RULES_SHARE = 0.2
_SIMULATION_SHARE = 0.1
_MEMORY_SHARE = 0.15
_BASELINES_SHARE = 0.2
_INTERVALS_SHARE = 0.4

_MOST_DRAWING_SHARE = 0.3
"""Of a short time limit, the most that is kept back for the plots."""

_NO_CHANCE = 1e-12
"""A chance of asking this small is the rounding of a mixture."""


def report(
    problem: Problem | Any,
    path: PathLike,
    budget: float | None = None,
    time_limit: float | None = None,
    *,
    rules: int | None = None,
    solution: Solution | None = None,
    confidence: float | None = None,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Solution:
    """Solve the problem, unless a `solution` is given, and write its report.

    Parameters
    ----------
    problem : Problem, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        The page of a model is about its objective, and lists your variables and constraints.
    path : str or Path
        Of the page.
    time_limit : float, optional
        Seconds for all of it. At the limit, or on Ctrl-C, the page has what was found so far.
    rules : int, optional
        Report, and return, a policy of at most so many plain rules. Without it, the page of a
        problem with factors still leads with up to five.
    solution : Solution, optional
    budget, confidence, executor, clock
        As for `solve`.
    """
    stated = to_solve(problem, prefer_limits=rules is not None)
    check_rules_wanted(stated.problem, rules, extension=stated.extension)
    check_writable(path)
    deadline = _deadline_before_drawing(stated, time_limit, clock or Deadline())
    with deadline.catching_interrupt():
        is_given = solution is not None
        table = solution or solve(
            problem,
            budget,
            time_limit=time_limit,
            confidence=confidence,
            executor=executor,
            clock=deadline.part(_SOLVE_SHARE if rules is None else _SOLVE_SHARE_BEFORE_RULES),
        )
        table = _with_its_memory_stated(table)
        model = model_of(table)  # a solution that was given may have options of its own
        references = baselines(
            model, confidence=table.confidence, clock=deadline.part(_BASELINES_SHARE)
        )
        if not is_given and rules is None:
            (table,) = raised_to_baselines([table], references, deadline)
        in_rules = _in_rules(table, rules, time_limit, deadline)
        solution = table if rules is None else in_rules
        page = _page(solution, table, in_rules, references, deadline, executor)
        write_text(path, page)
    return solution


def _page(
    solution: Solution,
    table: Solution,
    in_rules: Solution,
    references: Mapping[str, Baseline],
    deadline: Deadline,
    executor: Executor | None,
) -> str:
    """Work out the rest, and return the page of a solution, which is `table` or `in_rules`."""
    problem = solution.problem
    long_run = quick_long_run_share(solution, deadline)
    policy_parts = _policy_parts(solution, deadline)
    averages = on_typical_averages(solution, deadline.part(_SIMULATION_SHARE))
    memory = on_memory(solution, deadline.part(_MEMORY_SHARE))
    intervals: Sequence[str] = ()
    if problem.counts is not None and solution.policy is not None:
        share = deadline.part(_INTERVALS_SHARE)
        _, intervals = uncertainty_or_reason(solution, executor=executor, clock=share)
    curve, curve_cut_short = fine_curve(table, deadline, executor)
    curve, references = reconciled(curve, references, deadline)

    return rendered(
        __package__,
        "report.html",
        name=problem.name,
        rules=in_rules.rules,
        rules_note=worth_of_rules(in_rules) if in_rules.rules else "",
        rules_apart=in_rules is not solution,
        answer=[
            *opening_paragraphs(solution, references),
            on_better_point(table, curve),
            " ".join(memory),
            " ".join(averages),
        ],
        doubt=intervals,
        variables=variable_rows(solution, _MOST_ADDITIONS),
        constraints=constraint_rows(solution, _MOST_ADDITIONS),
        subject="Objective" if solution.has_own_objective else "Value",
        plot=svg(frontier_plot(curve, references, solution)),
        curve=curve.listing(),
        curve_cut_short=curve_cut_short,
        baselines=baseline_rows(references, problem),
        proof=_proof(solution, long_run),
        facts=_named_values(solution.problem.facts() | {"budget": None}),
        **policy_parts,
    )


def _deadline_before_drawing(stated: Stated, time_limit: float | None, clock: Deadline) -> Deadline:
    """Return the deadline of the solves, which leaves time to draw."""
    allowed = seconds_for(stated.problem, time_limit, extension=stated.extension)
    seconds = min(allowed, clock.remaining)
    plots = 2 if remembers(stated.problem) else 1
    kept_back = min(plots * DRAWING_SECONDS, _MOST_DRAWING_SHARE * seconds)
    return clock.part(1.0, seconds - kept_back)


def _with_its_memory_stated(solution: Solution) -> Solution:
    """Return a solution whose problem allows memory if its backend did, as its curve then must."""
    problem = solution.problem
    if solution.backend != "memory" or remembers(problem):
        return solution
    return replace(solution, problem=replace(problem, rules=replace(problem.rules, memory=True)))


def _in_rules(
    table: Solution, wanted: int | None, time_limit: float | None, deadline: Deadline
) -> Solution:
    """Return a solution as the plain rules that lead the page, or as it is if none should."""
    problem = table.problem
    seconds = NONCONVEX_SECONDS if time_limit is None else time_limit
    if wanted is not None:
        share = deadline.part(_WANTED_RULES_SHARE, seconds)
        return with_plain_rules(table, wanted, DEFAULT_GAP, share)
    suits_rules = problem.factors and table.extension is None and not remembers(problem)
    if suits_rules and not table.rules:
        with suppress(InputError):  # past a size limit, the page goes without
            share = deadline.part(_USUAL_RULES_SHARE, seconds)
            return with_plain_rules(table, _USUAL_RULES, DEFAULT_GAP, share)
    return table


def _policy_parts(solution: Solution, clock: Deadline) -> dict[str, Any]:
    """Return what the template shows of the policy: its asks, its memory and its rows."""
    policy = solution.policy
    evaluation = solution.evaluation
    if policy is None or evaluation is None:
        return {}
    asks, asks_note = _asks(policy, evaluation)
    memories = own_memories(policy, evaluation)
    has_a_choice = len(policy.actions) > 1
    parts = {
        "asks": asks,
        "asks_note": asks_note,
        "priced": bool(solution.price) and not solution.has_own_objective,
        "own_objective": solution.has_own_objective,
        "named": solution.problem.queries.named,
        "remembers": policy.remembers,
        "override": override_share(solution.problem, evaluation) if has_a_choice else None,
        "policy": rule_rows(policy, evaluation, _MOST_POLICY_ROWS, 6),
        "memories": memories,
        "passages": policy_in_words(solution, clock),
    }
    if 1 < memories <= MOST_DRAWN:
        graph = memory_graph(policy, evaluation)
        parts["graph"] = svg(memory_plot(graph))
        parts["links"] = graph.listing()
    return parts


def _asks(policy: Policy, evaluation: Evaluation) -> tuple[list[dict[str, Any]], str]:
    """Return rows for the places that take most of the asks, and a note on them all."""
    queries = evaluation.core.queries
    chances = evaluation.table.ask * (np.arange(len(queries)) != NOBODY)
    node, query = np.nonzero(evaluation.state_visits[:, None] * (chances > _NO_CHANCE) > 0)
    if not len(node):
        return [], "The agent never asks."
    chance = chances[node, query]
    asks = evaluation.state_visits[node] * chance
    gain = ask_gain(evaluation)[node, query]
    top = np.argsort(-asks, kind="stable")[:_MOST_ASKING_ROWS]
    rows = [
        {
            "state": label,
            "human": queries.humans[query[at] - 1],
            "ask": percent(chance[at]),
            "share": percent(asks[at] / asks.sum()),
            "width": 100 * asks[at] / asks[top[0]],
            "gain": f"{gain[at]:.3g}",
        }
        for at, label in zip(top, policy.rule_labels(node[top]), strict=True)
    ]
    asking_states = len(np.unique(policy.node_state[node]))
    note = (
        f"The agent asks in {asking_states:,} of {len(policy.states):,} states, where an ask "
        f"gains {asks @ gain / asks.sum():.3g} on average."
    )
    if len(top) < len(node):
        note += f" The {len(top)} rules with most asks follow."
    return rows, note


def _proof(solution: Solution, long_run: float | None) -> Listing:
    facts = figures(solution, long_run) | {
        "class": problem_class(solution.problem),
        "backend": f"{solution.backend}, on the formulation: {solution.formulation}",
        "value checked by": "an exact linear solve for this policy" if solution.policy else None,
        "bound proved by": solution.bound_source,
        "bound covers": solution.scope if solution.bound_source else None,
        "solve time": f"{solution.seconds:.2g} s",
    }
    return _named_values(facts)


def _named_values(facts: Mapping[str, Any]) -> Listing:
    """Return names beside values, leaving out those that are absent."""
    return Listing([], [[name, shown(value)] for name, value in facts.items() if value is not None])
