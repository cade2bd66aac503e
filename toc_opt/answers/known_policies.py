"""A policy that is known already, such as a baseline, as a solution of a problem or a model."""

from toc_opt.answers.extended import checked_table
from toc_opt.answers.solution import Solution, remembers
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import FINEST_GAP
from toc_opt.core.policy import Policy
from toc_opt.models.extension import Extension
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem


def reduced_table(problem: Problem, policy: Policy, evaluation: Evaluation) -> PolicyTable | None:
    """Return an evaluated policy as a table of the reduced problem, if it is one."""
    is_table = len(policy.memories) == 1 and problem.reduced.counter is None
    return evaluation.table if is_table else None


def within_model(
    problem: Problem, extension: Extension, policy: Policy, table: PolicyTable | None
) -> Solution | None:
    """Return a policy with the best values of the user's variables, if it keeps their rows.

    Only a table of the reduced problem can be checked. Under a horizon, that needs the `table` from
    which the policy was made.
    """
    evaluation = evaluate(problem, policy)
    table = reduced_table(problem, policy, evaluation) or table
    if table is None or table.act.shape != problem.reduced.core.shape or remembers(problem):
        return None
    checked = checked_table(problem, 1.0, extension, table)
    if checked.policy is None:
        return None
    was_repaired = evaluation.gap_scale.gap(abs(checked.reward - evaluation.reward)) > FINEST_GAP
    return None if was_repaired else checked
