"""What a solution means, in the words that the terminal and the report share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toc_opt.answers.references import Baseline
from toc_opt.answers.solution import Solution, ask_cost_range
from toc_opt.core.gaps import FINEST_GAP
from toc_opt.display.additions import added_limits
from toc_opt.display.usage import limit_facts, objective_heading, share_facts, value_heading
from toc_opt.policies.describe import own_memories
from toc_opt.problems.problem import Problem
from toc_opt.support.wording import Listing, percent, shown

_STOPS = {
    "time_limit": "The time limit was reached.",
    "interrupted": "The solve was interrupted.",
    "local_optimum": "The solver found a local optimum.",
    "local_infeasible": "The solver found no feasible point near its starts.",
    "limit": "The solver stopped short of its goal.",
    "failed": "The solver failed.",
}

_NOTABLE_SHORTFALL = 1e-7
"""The gap from a value up to the solver's claim beyond which it is more than a tolerance."""


def verdict(solution: Solution) -> str:
    """Return what was proved."""
    if solution.status == "optimal":
        return f"Proved optimal among {solution.scope}."
    if solution.status == "infeasible":
        return _why_infeasible(solution)
    if solution.stop == "unbounded":
        return "The model is unbounded: its objective can improve without end."
    why = _STOPS.get(solution.stop, "")
    if solution.rules and solution.stop == "local_optimum":
        why = ""  # every search for rules ends so
    if solution.policy is None:
        sentences = ["No policy within the rules was found.", why, solution.message]
    elif solution.gap is None:
        sentences = ["Not proved optimal: there is no bound.", why]
    else:
        room = percent(solution.gap)
        sentences = [f"Not proved optimal: {solution.scope} can be at most {room} better.", why]
    return " ".join(sentence for sentence in sentences if sentence)


def _why_infeasible(solution: Solution) -> str:
    sentences = ["Proved infeasible."]
    if solution.conflict:
        verb = "hold together" if len(solution.conflict) > 1 else "be met"
        sentences.append(f"These cannot {verb}: {', '.join(solution.conflict)}.")
    if solution.least_budget is None:
        sentences.append("No budget was found that would do.")
    else:
        sentences.append(f"The least budget that would do is {shown(solution.least_budget)}.")
    if solution.cut_short:
        sentences.append(_STOPS[solution.stop])
    return " ".join(sentences)


def earns(problem: Problem) -> str:
    """Return the verb that goes with a value."""
    return "costs" if problem.minimise else "earns"


def adds(problem: Problem) -> str:
    """Return the verb that goes with a gain."""
    return "save" if problem.minimise else "add"


def own_objective_words(solution: Solution) -> str:
    """Return the sense of the user's objective, after its name if that says anything."""
    heading = objective_heading(solution.problem, solution.extension)
    is_unnamed = heading.startswith("objective (")
    return heading.removeprefix("objective ").strip("()") if is_unnamed else heading


def break_even(solution: Solution, number: Callable[[float], str] = shown) -> str:
    """Return the most that a further ask is worth paying, given what asks cost already."""
    assert solution.price is not None
    least, most = ask_cost_range(solution.problem)
    if most == 0:
        return f"{number(solution.price)} an ask"
    if solution.break_even_price is not None:
        whole = number(solution.break_even_price)
        return f"{whole} an ask, counting the {shown(most)} it costs now"
    costs = shown(most) if least == most else f"{shown(least)} to {shown(most)}"
    if solution.price == 0:
        return f"no more than the {costs} that an ask costs now"
    return f"{number(solution.price)} on top of the {costs} that an ask costs now"


def numbered(rules: Sequence[str]) -> list[str]:
    return [f"{number}. {rule}" for number, rule in enumerate(rules, 1)]


def worth_of_rules(solution: Solution) -> str:
    """Return how to read a policy of plain rules, and what it gives up."""
    assert solution.evaluation and solution.given_up is not None
    text = f"This policy {earns(solution.problem)} {shown(solution.value)}"
    lost_share = solution.evaluation.gap_scale.gap(solution.given_up)
    if lost_share <= FINEST_GAP:
        text += ", as the best table found does."
    else:
        loss = f"{solution.given_up:.3g} ({percent(lost_share)})"
        text += f", and gives up {loss} against the best table found."
    if solution.cut_short:
        text += " The search was cut short."
    return f"The first rule that fits applies. {text}" if len(solution.rules) > 1 else text


def _note(solution: Solution) -> str:
    """Return the message where it explains a lack of proof, or a policy worth less than claimed."""
    if solution.evaluation is None:
        return ""  # the verdict has it
    if solution.status != "optimal":
        return solution.message
    if solution.claimed is None or solution.gap_scale is None:
        return ""
    shortfall = solution.gap_scale.gap(solution.sign * solution.claimed - solution.score)
    return solution.message if shortfall > _NOTABLE_SHORTFALL else ""


def figures(solution: Solution, long_run: float | None = None) -> dict[str, Any]:
    """Return the solution's numbers under the names a person reads."""
    evaluation = solution.evaluation
    facts: dict[str, Any] = {"status": solution.status}
    value = {value_heading(solution.problem): solution.value}
    bound = {"bound": solution.bound}
    if not solution.has_own_objective:
        facts |= value | bound
    elif solution.objective is not None:
        objective = f"{shown(solution.objective)}, {own_objective_words(solution)}"
        facts |= {"objective": objective} | bound | value
    else:
        facts |= bound
    if evaluation is not None:
        facts |= share_facts(evaluation, solution.budget, long_run)
    if solution.policy is not None and evaluation is not None:
        memory_values = own_memories(solution.policy, evaluation)
        if memory_values > 1:
            facts["memory values"] = memory_values
    if solution.marginal_value is not None:
        per_point = f"{shown(solution.marginal_value / 100)} for one more point of budget"
        if solution.has_own_objective:
            facts["marginal objective"] = per_point
        else:
            facts["marginal value"] = f"{per_point} (break-even price {break_even(solution)})"
    if evaluation is not None:
        limits = limit_facts(solution.problem, evaluation, solution.prices)
        listed_apart = set(added_limits(solution))
        facts |= {name: text for name, text in limits.items() if name not in listed_apart}
    if solution.usage:
        facts["margin"] = solution.margin
    facts["given up to be deterministic"] = None if solution.rules else solution.given_up
    if "rank" in solution.details:
        if solution.details["flat"]:
            reading = "flat: the policy was read from it"
        else:
            reading = "not flat: the policy was rounded"
        facts["moment matrix"] = f"rank {solution.details['rank']}, {reading}"
    facts["note"] = _note(solution) or None
    return facts


def caveat(baseline: Baseline) -> str:
    """Return the words that mark a baseline which is not the proved figure."""
    if baseline.cut_short:
        return "cut short"
    return "" if baseline.proved or baseline.value is None else "best found"


def remarks(baseline: Baseline) -> str:
    """Return what sets a baseline apart from a proved policy of the problem."""
    parts = [caveat(baseline)]
    if baseline.ignores and baseline.value is not None:
        parts.append(f"ignores {', '.join(baseline.ignores)}")
    return "; ".join(part for part in parts if part)


def baseline_rows(references: Mapping[str, Baseline], problem: Problem) -> Listing:
    with_objective = any(baseline.has_own_objective for baseline in references.values())
    rows = []
    for name, baseline in references.items():
        if problem.has_human or name != "always ask":
            objective = [shown(baseline.objective)] if with_objective else []
            rows.append([name, *objective, shown(baseline.value), remarks(baseline)])
    if not with_objective:
        return Listing(["baseline", value_heading(problem), ""], rows)
    note = "None was chosen for your objective, and one that ignores your constraints has none."
    return Listing(["baseline", "objective", value_heading(problem), ""], rows, note)
