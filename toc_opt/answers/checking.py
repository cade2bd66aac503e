"""The check of an answer, which takes no policy or value of a backend's on trust.

The policy is lifted to the problem as the user gave it, and evaluated there by a linear solve. It
is dropped if it breaks any limit. Its value and the backend's bound then give the status. Nothing
is repaired here, and no solver is called.
"""

from dataclasses import dataclass, replace

from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import Verdict
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, NoValueError
from toc_opt.policies.breaches import breaches
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.solvers.interface import Answer
from toc_opt.support.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class _PolicyCheck:
    """A policy that keeps every limit, with its evaluation, or else the `faults` of one."""

    policy: Policy | None = None
    evaluation: Evaluation | None = None
    faults: tuple[str, ...] = ()


def check_answer(
    problem: Problem, budget: float, backend: str, answer: Answer, gap: float, deadline: Deadline
) -> Solution:
    """Return the solution that an answer supports.

    Parameters
    ----------
    answer : Answer
        About ``problem.reduced.core``, in maximised reward.
    gap : float
        The relative gap within which the solution is optimal.
    deadline : Deadline
        Is told the final value and bound, and gives the solution its seconds and history.
    """
    checked = _check_policies(problem, budget, answer)
    evaluation = checked.evaluation
    if evaluation is None:
        verdict = Verdict.without_policy([answer.bound])
        answer = replace(answer, multipliers=None, prices=None)
    else:
        verdict = Verdict.of(evaluation.reward, [answer.bound], evaluation.gap_scale, gap)
        evaluation.lighten()
    deadline.report(verdict.value, verdict.bound)

    bound_stands = verdict.bound is not None or verdict.status == "infeasible"
    return Solution(
        problem=problem,
        budget=budget,
        backend=backend,
        formulation=answer.formulation,
        status=verdict.status,
        stop=answer.stop,
        policy=checked.policy,
        evaluation=evaluation,
        bound=as_value(problem, verdict.bound),
        bound_source=answer.bound_source if bound_stands else None,
        gap=verdict.gap,
        claimed=as_value(problem, answer.claimed),
        prices=_by_name(problem, budget, answer.prices),
        multipliers=_by_name(problem, budget, answer.multipliers),
        message=_message(answer, checked, verdict),
        details=answer.details,
        seconds=deadline.elapsed,
        build_seconds=answer.build_seconds,
        history=tuple(deadline.history),
        table=_reduced_table(problem, answer, evaluation),
    )


def as_value(problem: Problem, reward: float | None) -> float | None:
    """Return a maximised reward in the user's terms: a cost, where the problem has costs."""
    if reward is None:
        return None
    return problem.sign * float(reward) + 0.0  # adding zero turns -0.0 into 0.0


def _check_policies(problem: Problem, budget: float, answer: Answer) -> _PolicyCheck:
    """Check the answer's policy with memory, and then its table if that one does not pass."""
    checked = _PolicyCheck()
    if answer.policy is not None:
        try:
            checked = _check_policy(problem, budget, problem.reduced.lift(answer.policy))
        except InputError as error:  # a policy with memory may be too large to evaluate
            checked = _PolicyCheck(faults=(str(error),))
    if checked.policy is None and answer.table is not None:
        policy = problem.reduced.policy(answer.table)
        checked = _check_policy(problem, budget, policy, visits=answer.visits)
    return checked


def _check_policy(
    problem: Problem, budget: float, policy: Policy, visits: FloatArray | None = None
) -> _PolicyCheck:
    """Evaluate a policy, and hold it to every limit. `visits` are used only if they balance."""
    try:
        evaluation = evaluate(problem, policy, visits)
        faults = breaches(problem, evaluation, budget)
    except NoValueError as error:
        return _PolicyCheck(faults=(str(error),))
    if faults:
        return _PolicyCheck(faults=tuple(faults))
    return _PolicyCheck(policy, evaluation)


def _message(answer: Answer, checked: _PolicyCheck, verdict: Verdict) -> str:
    """Return why a bound or a policy was dropped, or else the solver's own words."""
    if verdict.notes:
        return "; ".join(verdict.notes)
    if checked.faults:
        return f"the solver's policy was dropped: {'; '.join(checked.faults)}"
    return answer.message


def _by_name(problem: Problem, budget: float, prices: FloatArray | None) -> dict[str, float]:
    """Return each constraint's price, if there is one for each."""
    constraints = budgeted(problem.reduced.core, budget).constraints
    if prices is None or len(prices) != len(constraints):
        return {}
    return {
        constraint.name: float(price) for constraint, price in zip(constraints, prices, strict=True)
    }


def _reduced_table(
    problem: Problem, answer: Answer, evaluation: Evaluation | None
) -> PolicyTable | None:
    """Return the table from which another solve may start."""
    if evaluation is None:
        return None
    if answer.policy is None and problem.reduced.counter is None:
        return evaluation.table  # the same numbers as the answer's, which need not be held twice
    return answer.table
