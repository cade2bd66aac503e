"""The answer in sentences, with which the report opens."""

from collections.abc import Mapping

from toc_opt.answers.curve import Frontier
from toc_opt.answers.references import Baseline
from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.gaps import DEFAULT_GAP, FINEST_GAP
from toc_opt.display.sentences import (
    adds,
    break_even,
    earns,
    own_objective_words,
    verdict,
)
from toc_opt.support.wording import percent, shown

_LEAST_WORTH_OF_ASKING = 1e-6
"""Of the value. The baselines are solved to this gap, so a smaller difference means nothing."""


def opening_paragraphs(solution: Solution, references: Mapping[str, Baseline]) -> list[str]:
    """Return the paragraphs that open the page."""
    if solution.evaluation is None:
        return [
            f"With a budget of {percent(solution.budget)} of steps there is no policy to report.",
            verdict(solution),
        ]
    opening = [
        *_on_objective(solution),
        _on_value(solution, solution.evaluation),
        *_on_baselines(solution, solution.evaluation, references),
    ]
    margin = f"Margin: {solution.margin}." if solution.margin and solution.usage else ""
    return [" ".join(opening), margin, verdict(solution), _on_more_budget(solution)]


def _on_objective(solution: Solution) -> list[str]:
    if not solution.has_own_objective:
        return []
    return [f"Your objective, {own_objective_words(solution)}, is {shown(solution.objective)}."]


def _on_value(solution: Solution, evaluation: Evaluation) -> str:
    problem = solution.problem
    asks = percent(evaluation.ask_share)
    if problem.queries.named:
        shares = [f"{human} {percent(share)}" for human, share in evaluation.shares.items()]
        asks += f" ({', '.join(shares)})"
    sense = "per step in the long run" if problem.rules.average else "in expectation"
    return (
        f"Allowed to ask on {percent(solution.budget)} of steps, the agent asks on {asks} "
        f"and {earns(problem)} {shown(evaluation.value)} {sense}."
    )


def _on_baselines(
    solution: Solution, evaluation: Evaluation, references: Mapping[str, Baseline]
) -> list[str]:
    """Return sentences that place the value between never asking and always asking."""
    problem = solution.problem
    never = references["never ask"]
    always = references["always ask"]
    if never.value is None or always.value is None:
        return []
    sentences = [
        f"Never asking {earns(problem)} {shown(never.value)} and always asking "
        f"{shown(always.value)}."
    ]
    if never.cut_short or always.cut_short:
        sentences.append("The search for those two was cut short.")
    elif not (never.proved and always.proved):
        sentences.append("Those two are the best found, and not proved.")
    difference = always.value - never.value
    asking_pays = problem.sign * difference > _LEAST_WORTH_OF_ASKING * abs(never.value)
    if asking_pays and not solution.has_own_objective:
        bought = (evaluation.value - never.value) / difference
        if 0 <= bought <= 1 + FINEST_GAP:
            sentences.append(
                f"So this budget buys {percent(round(bought, 3))} of what always asking would add."
            )
    if solution.rules:
        sentences.append("Those two are not held to plain rules.")
    if always.ignores:
        sentences.append(f"Always asking ignores {', '.join(always.ignores)}.")
    if never.ignores:
        sentences.append(f"Never asking ignores {', '.join(never.ignores)}.")
    return sentences


def on_better_point(table: Solution, curve: Frontier) -> str:
    """Return a sentence if the curve passes above the solution, by more than the usual gap."""
    within = [point for point in curve.points if point.budget <= table.budget]
    best = max(within, key=lambda point: point.score, default=table)
    if best.gap_scale is None or table.rules:
        return ""
    if best.gap_scale.gap(best.score - table.score) <= DEFAULT_GAP:
        return ""
    verb = "has the objective" if table.has_own_objective else earns(table.problem)
    return (
        f"The work on the curve found a policy within this budget that {verb} "
        f"{shown(best.objective)}. A longer solve should do as well."
    )


def _on_more_budget(solution: Solution) -> str:
    if solution.marginal_value is None:
        return ""
    gain = abs(solution.marginal_value)
    if gain <= FINEST_GAP * abs(solution.score):
        if solution.extension is not None and solution.extension.columns:
            return "A little more budget would add nothing."  # a further integer may be a jump
        return "More budget would add nothing."
    if solution.has_own_objective:
        verb = "raise" if solution.sign > 0 else "lower"
        change = f"{verb} the objective by about {gain / 100:.3g}"
        return f"One more percentage point of budget would {change}."
    unit = " per step" if solution.problem.rules.average else ""
    return (
        f"One more percentage point of budget would {adds(solution.problem)} about "
        f"{gain / 100:.3g}{unit}. A further ask is worth buying up to the break-even price: "
        f"{break_even(solution, _three_digits)}."
    )


def _three_digits(number: float) -> str:
    return shown(float(f"{number:.3g}"))
