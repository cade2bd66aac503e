"""The report: one HTML page that works offline."""

from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import numpy as np

from toc_opt.answers.curve import Frontier
from toc_opt.answers.margins import margin_of
from toc_opt.answers.pipeline import seconds_for
from toc_opt.answers.references import Baseline, baselines
from toc_opt.answers.resampling import uncertainty_or_reason
from toc_opt.answers.solution import Solution, remembers
from toc_opt.answers.solving import check_rules_wanted, solve, with_plain_rules
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.gains import ask_gain
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.display.bends import fine_curve
from toc_opt.display.memory import on_memory
from toc_opt.display.plots import DRAWING_SECONDS, MOST_DRAWN, frontier_plot, memory_plot
from toc_opt.display.sentences import baseline_rows, figures, verdict, worth_of_rules
from toc_opt.display.templates import rendered, svg
from toc_opt.display.usage import on_typical_averages, quick_long_run_share
from toc_opt.errors import InputError
from toc_opt.policies.describe import memory_graph, override_share, own_memories, rule_rows
from toc_opt.problems.problem import Problem, problem_class
from toc_opt.support.files import PathLike, check_writable, write_text
from toc_opt.support.wording import Listing, percent, shown

_MOST_ROWS = 40
_USUAL_RULES = 5
_RULE_SECONDS = 30.0


def report(
    problem: Problem,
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
    problem : Problem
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
    check_rules_wanted(problem, rules)
    check_writable(path)
    seconds = min(seconds_for(problem, time_limit), (clock or Deadline()).remaining)
    drawing = DRAWING_SECONDS * (1 + remembers(problem))
    deadline = (clock or Deadline()).part(1.0, seconds - min(drawing, 0.3 * seconds))
    with deadline.catching_interrupt():
        solution = solution or solve(
            problem,
            budget,
            time_limit=time_limit,
            confidence=confidence,
            executor=executor,
            clock=deadline.part(0.45 if rules is None else 0.3),
        )
        table = plain = solution
        if rules is not None:
            solution = plain = with_plain_rules(
                table, rules, 1e-4, deadline.part(0.35, _RULE_SECONDS)
            )
        elif problem.factors and not solution.rules and not remembers(problem):
            with suppress(InputError):  # past a size limit, the page goes without
                plain = with_plain_rules(
                    table, _USUAL_RULES, 1e-4, deadline.part(0.2, _RULE_SECONDS / 3)
                )
        long_run = quick_long_run_share(solution, deadline)
        averages = on_typical_averages(solution, deadline.part(0.1))
        memory = on_memory(solution, deadline.part(0.15))
        references = baselines(problem, clock=deadline.part(0.2))
        doubt: list[str] = []
        if problem.counts is not None and solution.policy is not None:
            _, doubt = uncertainty_or_reason(solution, executor=executor, clock=deadline.part(0.4))
        curve = fine_curve(table, deadline, executor)
        notes = [" ".join(memory), " ".join(averages)]
        page = _page(
            solution, curve, references, plain=plain, long_run=long_run, notes=notes, doubt=doubt
        )
        write_text(path, page)
    return solution


def _page(
    solution: Solution,
    curve: Frontier,
    references: Mapping[str, Baseline],
    *,
    plain: Solution,
    long_run: float | None,
    notes: list[str],
    doubt: list[str],
) -> str:
    problem = solution.problem
    parts: dict[str, Any] = {
        "name": problem.name,
        "answer": [*_answer(solution, references), *notes],
        "doubt": doubt,
        "rules": plain.rules,
        "rules_note": plain.rules and worth_of_rules(plain),
        "rules_apart": plain is not solution,
        "price": solution.price and f"{solution.price:.3g}",
        "plot": svg(frontier_plot(curve, references, solution)),
        "curve": curve.listing(),
        "baselines": baseline_rows(references, problem),
        "proof": _proof(solution, long_run),
        "facts": Listing(
            [],
            [
                [name, shown(x)]
                for name, x in problem.facts().items()
                if x is not None and name != "budget"
            ],
        ),
    }
    if solution.policy is not None and solution.evaluation is not None:
        parts["asks"], parts["asks_note"] = _asks(solution.policy, solution.evaluation)
        parts["named"], parts["remembers"] = problem.queries.named, solution.policy.remembers
        parts["override"] = override_share(problem, solution.evaluation)
        parts["policy"] = rule_rows(solution.policy, solution.evaluation, _MOST_ROWS, 6)
        parts["memories"] = count = own_memories(solution.policy)
        if 1 < count <= MOST_DRAWN:
            graph = memory_graph(solution.policy, solution.evaluation)
            parts["graph"], parts["links"] = svg(memory_plot(graph)), graph.listing()
    return rendered(__package__, "report.html", **parts)


def _answer(solution: Solution, references: Mapping[str, Baseline]) -> list[str]:
    if solution.value is None or solution.evaluation is None:
        return [
            f"With a budget of {percent(solution.budget)} of steps there is no policy to report.",
            verdict(solution),
        ]
    problem, minimise = solution.problem, solution.problem.minimise
    shares = (f"{human} {percent(x)}" for human, x in solution.evaluation.shares.items())
    whom = f" ({', '.join(shares)})" * problem.queries.named
    sense = "per step in the long run" if problem.rules.average else "in expectation"
    text = (
        f"Allowed to ask on {percent(solution.budget)} of steps, the agent asks on "
        f"{percent(solution.ask_share)}{whom} "
        f"and {'costs' if minimise else 'earns'} {shown(solution.value)} {sense}."
    )
    never, always = references["never ask"].value, references["always ask"].value
    if never is not None and always is not None:
        text += (
            f" Never asking {'costs' if minimise else 'earns'} {shown(never)} and always asking "
            f"{shown(always)}."
        )
        if references["never ask"].cut_short or references["always ask"].cut_short:
            text += " The search for those two was cut short."
        elif not (references["never ask"].proved and references["always ask"].proved):
            text += " Those two are the best found, and not proved."
        part = (
            (solution.value - never) / (always - never)
            if solution.problem.sign * (always - never) > 1e-6 * abs(never)
            else -1
        )
        if 0 <= part <= 1 + 1e-9:
            text += (
                f" So this budget buys {percent(round(part, 3))} of what always asking would add."
            )
    more, unit = "", " per step" * problem.rules.average
    if solution.marginal_value is not None:
        more = "More budget would add nothing."
        if abs(solution.marginal_value) > 1e-9 * abs(solution.value):
            more = (
                f"One more percentage point of budget would {'save' if minimise else 'add'} "
                f"about {abs(solution.marginal_value) / 100:.3g}{unit}, "
                f"so a further ask is worth it if it costs under {solution.price:.3g}, its "
                "break-even price."
            )
    margin = margin_of(solution) if solution.usage else None
    return [text, f"Margin: {margin}." if margin else "", verdict(solution), more]


def _asks(policy: Policy, evaluation: Evaluation) -> tuple[list[dict[str, Any]], str]:
    """Return the rules that take most of the asks, with what one ask there gains."""
    queries = evaluation.core.queries
    chances = evaluation.table.ask * (np.arange(len(queries)) != NOBODY)
    rule, query = np.nonzero(evaluation.state_visits[:, None] * chances > 0)
    if not len(rule):
        return [], "The agent never asks."
    asks = evaluation.state_visits[rule] * chances[rule, query]
    gain = ask_gain(evaluation)[rule, query]
    top = np.argsort(-asks, kind="stable")[:15]
    rows = [
        {
            "state": label,
            "human": queries.humans[query[at] - 1],
            "ask": percent(chances[rule[at], query[at]]),
            "share": percent(asks[at] / asks.sum()),
            "width": 100 * asks[at] / asks[top[0]],
            "gain": f"{gain[at]:.3g}",
        }
        for at, label in zip(top, policy.rule_labels(rule[top]), strict=True)
    ]
    note = (
        f"The agent asks in {len(np.unique(policy.node_state[rule])):,} of {len(policy.states):,} "
        f"states, where an ask gains {asks @ gain / asks.sum():.3g} on average."
    )
    return rows, note + f" The {len(top)} rules with most asks follow." * (len(top) < len(rule))


def _proof(solution: Solution, long_run: float | None) -> Listing:
    facts = figures(solution, long_run) | {
        "class": problem_class(solution.problem),
        "backend": f"{solution.backend}, on the formulation: {solution.formulation}",
        "value checked by": solution.policy and "an exact linear solve for this policy",
        "bound proved by": solution.bound_source,
        "bound covers": solution.bound_source and solution.scope,
        "solve time": f"{solution.seconds:.2g} s",
    }
    return Listing([], [[name, shown(value)] for name, value in facts.items() if value is not None])
