"""What a solution means, in the words that the terminal and the report share."""

from collections.abc import Mapping, Sequence
from typing import Any

from toc_opt.answers.margins import margin_of
from toc_opt.answers.references import Baseline
from toc_opt.answers.solution import Solution
from toc_opt.display.usage import limit_facts, share_facts, value_heading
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


def verdict(solution: Solution) -> str:
    """Return what was proved."""
    if solution.status == "optimal":
        return f"Proved optimal among {solution.scope}."
    if solution.status == "infeasible":
        text = "Proved infeasible."
        if solution.conflict:
            text += (
                f" These cannot {'hold together' if len(solution.conflict) > 1 else 'be met'}: "
                f"{', '.join(solution.conflict)}."
            )
        if solution.least_budget is None:
            return text + " No budget was found that would do."
        return text + f" The least budget that would do is {shown(solution.least_budget)}."
    why = (
        "" if solution.stop == "local_optimum" and solution.rules else _STOPS.get(solution.stop, "")
    )
    if solution.policy is None:
        return f"No policy within the rules was found. {why} {solution.message}".strip()
    if solution.gap is None:
        return f"Not proved optimal: there is no bound. {why}".strip()
    return (
        f"Not proved optimal: {solution.scope} can be at most {percent(solution.gap)} better. {why}"
    ).strip()


def numbered(rules: Sequence[str]) -> list[str]:
    return [f"{number}. {rule}" for number, rule in enumerate(rules, 1)]


def worth_of_rules(solution: Solution) -> str:
    """Return how to read a policy of plain rules, and what it gives up."""
    assert solution.evaluation and solution.given_up is not None
    problem, lost = solution.problem, solution.evaluation.gap_scale.gap(solution.given_up)
    text = "The first rule that fits applies. " * (len(solution.rules) > 1)
    text += f"This policy {'costs' if problem.minimise else 'earns'} {shown(solution.value)}"
    if lost <= 1e-9:
        return f"{text}, as the best table found does."
    loss = f"{solution.given_up:.3g} ({percent(lost)})"
    return f"{text}, and gives up {loss} against the best table found."


def _note(solution: Solution) -> str:
    """Return the message where it explains a lack of proof, or a policy worth less than claimed."""
    if (evaluation := solution.evaluation) is None:
        return ""  # the verdict has it
    claimed = solution.claimed
    short = claimed is not None and evaluation.gap(solution.problem.sign * claimed) > 1e-7
    return solution.message if short or solution.status != "optimal" else ""


def figures(solution: Solution, long_run: float | None = None) -> dict[str, Any]:
    """Return the solution's numbers under the names a person reads."""
    evaluation = solution.evaluation
    facts: dict[str, Any] = {
        "status": solution.status,
        value_heading(solution.problem): solution.value,
        "bound": solution.bound,
    }
    if evaluation is not None:
        facts |= share_facts(evaluation, solution.budget, long_run)
    if solution.policy is not None and (count := own_memories(solution.policy)) > 1:
        facts["memory values"] = count
    if solution.marginal_value is not None:
        facts["marginal value"] = (
            f"{shown(solution.marginal_value / 100)} for one more point of budget "
            f"(break-even price {shown(solution.price)} an ask)"
        )
    if evaluation is not None:
        facts |= limit_facts(solution.problem, evaluation, solution.prices)
    if solution.usage:
        facts["margin"] = margin_of(solution)
    facts["given up to be deterministic"] = None if solution.rules else solution.given_up
    if "rank" in solution.details:
        flat = (
            "flat: the policy was read from it"
            if solution.details["flat"]
            else "not flat: the policy was rounded"
        )
        facts["moment matrix"] = f"rank {solution.details['rank']}, {flat}"
    facts["note"] = _note(solution) or None
    return facts


def caveat(baseline: Baseline) -> str:
    """Return the words that mark a baseline which is not the proved figure."""
    if baseline.cut_short:
        return "cut short"
    return "" if baseline.proved or baseline.value is None else "best found"


def baseline_rows(references: Mapping[str, Baseline], problem: Problem) -> Listing:
    rows = [[name, shown(b.value), caveat(b)] for name, b in references.items()]
    rows = [row for row in rows if problem.has_human or row[0] != "always ask"]
    note = "Baselines keep no cap or budget, and a human alone has no ask cost."
    unlike = problem.rules.cap is not None or bool(problem.rules.humans)
    return Listing(["baseline", value_heading(problem), ""], rows, note * unlike)
