"""The command evaluate."""

from pathlib import Path
from typing import Any

import click

from toc_opt.cli import flags
from toc_opt.cli.running import print_json
from toc_opt.cli.saved import SavedPolicy
from toc_opt.cli.source import ProblemSource, takes_problem
from toc_opt.core.evaluation import Evaluation
from toc_opt.display.terminal import say, show_facts
from toc_opt.display.usage import limit_facts, share_facts, value_heading
from toc_opt.policies.breaches import usage
from toc_opt.policies.evaluation import long_run_share
from toc_opt.policies.judging import Assessment, terms_for
from toc_opt.problems.problem import Problem


@click.command()
@flags.judging_budget
@flags.json
@takes_problem
@click.argument("policy", type=flags.PATH)
def evaluate(source: ProblemSource, policy: Path, *, budget: float | None, as_json: bool) -> None:
    """Give the exact worth of POLICY, a .json, .csv or .parquet file, and any rule it breaks.

    The options that a .json policy was solved with apply, unless a flag says otherwise.
    """
    problem = source.load()
    saved = SavedPolicy.read(policy)
    terms = terms_for(problem, saved.policy(), saved.budget(budget))
    assessment = Assessment(terms)
    if as_json:
        print_json(_document(assessment, terms.budget) | assessment.verdict())
        return
    facts = _facts(terms.problem, assessment, terms.budget)
    say(*assessment.remarks())
    if not assessment.breaches:
        say("The policy keeps every rule.")
    show_facts(facts)


def _document(evaluation: Evaluation, budget: float) -> dict[str, Any]:
    constraints = usage(evaluation, budget).items()
    return {
        "value": evaluation.value,
        "ask_share": evaluation.ask_share,
        "shares": evaluation.shares,
        "asks": evaluation.asks,
        "steps": evaluation.steps,
        "long_run_share": long_run_share(evaluation),
        "budget": budget,
        "constraints": {
            name: {"used": used, "limit": limit} for name, (used, limit) in constraints
        },
    }


def _facts(problem: Problem, evaluation: Evaluation, budget: float) -> dict[str, Any]:
    facts: dict[str, Any] = {value_heading(problem): evaluation.value}
    facts |= share_facts(evaluation, budget, long_run_share(evaluation))
    if not problem.rules.average:
        kind = "expected" if problem.discount == 1 else "discounted"
        facts[f"{kind} asks"] = evaluation.asks
        facts[f"{kind} steps"] = evaluation.steps
    return facts | limit_facts(problem, evaluation, prices={})
