"""Finding the margins with which a policy fitted to a log keeps its true limits.

What a policy truly uses of a constraint differs from the fitted figure in two ways. The *spread*
is the sampling error for a fixed policy, found by evaluating it on resamples. The *optimism* comes
from choosing the policy on the same data, and is found by solving resamples anew. A constraint is
tightened until the fitted use, plus both, is within the stated limit.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from toc_opt.answers.margins import NO_MARGIN, Margin, tightened
from toc_opt.answers.pipeline import repair_and_check
from toc_opt.answers.resampling import RESAMPLING_FAILURES, Resampler, quick_solution
from toc_opt.answers.solution import Solution
from toc_opt.core.policy import Policy
from toc_opt.core.streams import Constraint
from toc_opt.deadline import Deadline
from toc_opt.learning.counts import UNSEEN_ALONE
from toc_opt.learning.unseen_advice import following_unseen_advice
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray, ratio
from toc_opt.support.parallel import results_in_order
from toc_opt.support.wording import percent

Solver: TypeAlias = Callable[[Problem, float, Deadline], Solution]

_ROUNDS = 8
_SPARE = 1.04
"""Margins are this many times the least, so that a like policy needs no further round."""
_OVERTIME = 0.6
"""The most seconds spent past the time limit or Ctrl-C, to give a policy its margin."""
_FEWEST_RESAMPLES = 5
_RESAMPLES_SOLVED = 20
_MOST_CELLS_KEPT = 5_000_000


def _readings(problem: Problem, policy: Policy, budget: float) -> FloatArray:
    """Return rows of the use and the limit of each constraint, signed so that less use is safer."""
    worth = evaluate(problem, policy)
    constraints = budgeted(worth.core, budget).constraints
    return np.transpose([(c.side * worth.reading(c), c.side * c.limit) for c in constraints])


def _optimism(
    resampler: Resampler,
    budget: float,
    chosen: Policy,
    tight: tuple[Problem, float],
    number: int,
    deadline: Deadline,
) -> FloatArray | None:
    """Return how much a resample understates its own policy's use, beyond the chosen policy's."""
    resample = resampler.fitted(resampler.times(number), tight[0].rules)
    own = quick_solution(resample, tight[1], deadline).policy
    if own is None or deadline.passed:
        return None
    understated = [
        (_readings(resampler.problem, policy, budget) - _readings(resample, policy, budget))[0]
        for policy in (own, chosen)
    ]
    return np.asarray(understated[0] - understated[1])


@dataclass(frozen=True, eq=False)
class _MarginTrial:
    """A solution of a tightened problem. `needed` has any wider margins, once it is resampled."""

    solution: Solution
    amounts: Mapping[str, float]
    needed: Mapping[str, float] | None = None
    failure: str | None = None

    @property
    def safe(self) -> bool:
        return self.needed == {}


class MarginSearch:
    """Solves an estimated problem, at any budget, with the margins that a confidence needs.

    Parameters
    ----------
    problem : Problem
        From `estimate`.
    confidence : float
        With which each limit must hold in truth.
    seed : int
        Decides the resamples.
    executor : Executor, optional
        Solves resamples side by side.
    """

    def __init__(
        self, problem: Problem, confidence: float, seed: int = 0, executor: Executor | None = None
    ) -> None:
        self.problem, self.confidence = problem, confidence
        self._seed, self._executor = seed, executor
        self._resamples: dict[int, Problem] = {}
        self._optimism: dict[float, FloatArray] = {}

    def margin(self, budget: float, deadline: Deadline) -> Margin:
        """Return the margin of a policy found quickly, within `budget` and by `deadline`."""
        if not self._constraints(budget):
            return Margin(self.confidence)
        pilot = self._pilot(budget, deadline)
        return Margin(self.confidence, pilot.amounts, pilot.failure)

    def solution(self, budget: float, solver: Solver, deadline: Deadline) -> Solution:
        """Return the solver's solution within the margins. A quick pilot finds them first.

        Parameters
        ----------
        budget : float
            As stated, before any margin.
        solver : callable
            Takes a tightened problem, its budget and a deadline.
        deadline : Deadline
        """
        if not self._constraints(budget):
            return self._restated(
                _MarginTrial(solver(self.problem, budget, deadline), {}), budget, deadline
            )
        pilot = self._pilot(budget, deadline.part(0.5))
        if deadline.interrupted:
            return self._restated(pilot, budget, deadline)
        final = self._settled(budget, _within(0.85, solver), pilot.amounts, deadline)
        if pilot.safe and final.solution.policy is not None and not final.safe:
            final = pilot
        elif pilot.safe and final.solution.stop in ("time_limit", "interrupted"):
            final = self._better(final, pilot, budget)
        return self._restated(final, budget, deadline)

    def _better(self, final: _MarginTrial, pilot: _MarginTrial, budget: float) -> _MarginTrial:
        """Return the better of a solve that was cut short and the pilot, with a bound for it."""
        ours, theirs = final.solution, pilot.solution
        if ours.value is not None and self.problem.sign * (ours.value - (theirs.value or 0)) >= 0:
            return final
        if ours.bound is not None:
            merged = self._repaired(replace(ours, table=theirs.table), budget, final.amounts)
            if merged.policy is not None:
                return _MarginTrial(merged, final.amounts, needed={})
        return replace(pilot, solution=replace(theirs, stop=ours.stop))

    def _repaired(
        self, solution: Solution, budget: float, amounts: Mapping[str, float]
    ) -> Solution:
        """Return a solution moved within margins no narrower than its own, so its bound holds."""
        answer = Answer(
            stop=solution.stop,
            formulation=solution.formulation,
            table=solution.table,
            bound=None if solution.bound is None else self.problem.sign * solution.bound,
            bound_source=solution.bound_source,
        )
        gap = solution.gap if solution.status == "optimal" else 0.0
        tight = tightened(self.problem, budget, amounts)
        return repair_and_check(*tight, solution.backend, answer, Settings(Deadline(), gap or 0.0))

    def _constraints(self, budget: float) -> tuple[Constraint, ...]:
        if self.confidence == NO_MARGIN:
            return ()
        return budgeted(self.problem.core, budget).constraints

    def _pilot(self, budget: float, deadline: Deadline) -> _MarginTrial:
        return self._settled(budget, _within(0.3, quick_solution), {}, deadline)

    def _settled(
        self, budget: float, solver: Solver, amounts: Mapping[str, float], deadline: Deadline
    ) -> _MarginTrial:
        """Solve and tighten in turn, until the policy needs no more margin than it has."""
        last: _MarginTrial | None = None
        too_tight: Mapping[str, float] | None = None
        for turn in range(_ROUNDS):
            solution = solver(*tightened(self.problem, budget, amounts), deadline)
            if solution.policy is not None:
                last = self._judged(
                    _MarginTrial(solution, amounts), budget, _SPARE * 1.1**turn, deadline
                )
                if last.safe or last.failure:
                    return last
            elif last is None:
                return _MarginTrial(solution, amounts)
            elif not deadline.passed:
                too_tight = amounts
            if deadline.passed:
                return self._hurried(last, budget, deadline)
            amounts = {**last.amounts, **(last.needed or {})}
            if too_tight is not None:
                amounts = {
                    name: (last.amounts.get(name, 0.0) + too_tight.get(name, amount)) / 2
                    for name, amount in amounts.items()
                }
        assert last is not None
        message = (
            f"The fitted model can keep the rules, but no policy was found that keeps "
            f"{' and '.join(last.needed or ())} with {percent(self.confidence)} confidence. Loosen "
            "the rules, lower the confidence, or collect a longer log."
        )
        none = Solution(
            problem=self.problem,
            budget=budget,
            backend=last.solution.backend,
            formulation=last.solution.formulation,
            status="unknown",
            stop="limit",
            message=message,
        )
        return _MarginTrial(
            none, last.amounts, last.needed, "no policy leaves room for a larger margin"
        )

    def _hurried(self, trial: _MarginTrial, budget: float, deadline: Deadline) -> _MarginTrial:
        """Return the trial moved within its margins, where no time is left to solve again."""
        if trial.needed is None:
            trial = self._judged(trial, budget, _SPARE, Deadline(_OVERTIME), hurry=True)
        if trial.safe or trial.failure:
            return trial
        if trial.needed is not None:
            amounts = {**trial.amounts, **trial.needed}
            stopped = replace(trial.solution, stop=deadline.stop("time_limit"))
            if (moved := self._repaired(stopped, budget, amounts)).policy is not None:
                return _MarginTrial(moved, amounts, needed={})
        cause = "Ctrl-C" if deadline.interrupted else "the time limit"
        return replace(trial, failure=f"{cause} cut the search for a margin short")

    def _judged(
        self,
        trial: _MarginTrial,
        budget: float,
        spare: float,
        deadline: Deadline,
        hurry: bool = False,
    ) -> _MarginTrial:
        """Return the trial with the margins that it needs, each `spare` times the least.

        Without the time to tell, it is returned as it is.
        """
        policy, constraints = trial.solution.policy, self._constraints(budget)
        assert policy is not None
        used, limits = _readings(self.problem, policy, budget)
        try:
            most = 2 * _FEWEST_RESAMPLES if hurry else self._resampler.usual_count
            reach = self._spread(policy, budget, used, most, deadline)
            if reach is None:
                return trial
            if not hurry and ((reach > 0) & (used + 5 * reach > limits)).any():
                self._measure_optimism(budget, policy, trial.amounts, deadline.part(0.4))
            reach = reach + self._optimism.get(budget, 0.0)
        except RESAMPLING_FAILURES as error:
            return replace(
                trial, failure=f"resampling failed: {str(error) or type(error).__name__}"
            )
        needed = {}
        for constraint, use, limit, more in zip(constraints, used, limits, reach, strict=True):
            if constraint.name == f"at_most[{UNSEEN_ALONE}]":  # an action not taken needs no margin
                continue
            of_asks = constraint.amount.by_query is not None
            likely = min(use + more, 1.0) if of_asks and constraint.per else use + more
            if likely - limit > 1e-7 * max(abs(limit), abs(use)):
                # The error in a count of asks shrinks with the count.
                aim = use + spare * more
                within = limit * use / aim if of_asks else limit - aim + use
                needed[constraint.name] = float(limit - within)
        return replace(trial, needed=needed)

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler(self.problem, self._seed)

    def _resample(self, number: int) -> Problem:
        if number in self._resamples:
            return self._resamples[number]
        resample = self._resampler.fitted(self._resampler.times(number))
        if (number + 1) * resample.transition.nnz <= _MOST_CELLS_KEPT:
            self._resamples[number] = resample
        return resample

    def _spread(
        self,
        policy: Policy,
        budget: float,
        used: FloatArray,
        most: int,
        deadline: Deadline,
    ) -> FloatArray | None:
        """Return how far above its fitted use a fixed policy may be, or None for want of time."""
        from scipy.special import stdtrit

        errors: list[FloatArray] = []
        part = deadline.part(0.4)
        for number in range(most):
            if deadline.passed or (part.passed and number >= _FEWEST_RESAMPLES):
                break
            errors.append(_readings(self._resample(number), policy, budget)[0] - used)
        if len(errors) < _FEWEST_RESAMPLES:
            return None
        normal = stdtrit(len(errors) - 1, self.confidence) * np.std(errors, axis=0, ddof=1)
        # The error of a total grows with it, so a log that understates one understates its error.
        normal *= 1 + np.clip(ratio(normal, np.maximum(used, 0.0)), 0.0, 0.5)
        return np.asarray(np.maximum(normal, np.quantile(errors, self.confidence, axis=0)))

    def _measure_optimism(
        self, budget: float, policy: Policy, amounts: Mapping[str, float], deadline: Deadline
    ) -> None:
        if budget not in self._optimism:
            tight = tightened(self.problem, budget, amounts)
            work = partial(_optimism, self._resampler, budget, policy, tight)
            results = results_in_order(work, range(_RESAMPLES_SOLVED), deadline, self._executor)
            if rows := [row for row in results if row is not None]:
                self._optimism[budget] = np.maximum(np.mean(rows, axis=0), 0.0)

    def _restated(self, trial: _MarginTrial, budget: float, deadline: Deadline) -> Solution:
        """Return the solution of a tightened problem, beside the problem and budget as stated."""
        solution = trial.solution
        if solution.policy is not None:
            policy = following_unseen_advice(self.problem, solution.policy)
            worth = evaluate(self.problem, policy)
            worth.lighten()
            solution = replace(solution, policy=policy, evaluation=worth)
        solution = replace(
            solution,
            problem=self.problem,
            budget=budget,
            stop="interrupted" if deadline.interrupted else solution.stop,
            seconds=deadline.elapsed,
            details={**solution.details, "confidence": self.confidence, "stated_budget": budget},
        )
        return replace(
            solution,
            margin=Margin(self.confidence, trial.amounts, trial.failure),
        )


def _within(fraction: float, solver: Solver) -> Solver:
    """Return the solver held to a fraction of the time left, so that its policy can be checked."""
    return lambda problem, budget, deadline: solver(problem, budget, deadline.part(fraction))
