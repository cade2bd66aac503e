"""Finding the margins with which a policy fitted to a log keeps its true limits.

A policy is *safe* if, for each constraint,

    fitted use + spread + optimism <= stated limit,

where `overuse.py` measures the last two. They depend on the policy, and the policy on the margins.
So the search solves, measures and tightens in turn, until the policy is safe. A *pilot* does that
with quick solves, and the user's own backend then starts from the pilot's margins.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from toc_opt.answers.overuse import FEWEST_RESAMPLES, Bootstrap, signed_use
from toc_opt.answers.pipeline import repair_and_check
from toc_opt.answers.refitting import RESAMPLING_FAILURES, quick_solution
from toc_opt.answers.solution import Solution
from toc_opt.core.policy import Policy
from toc_opt.core.streams import Constraint
from toc_opt.deadline import Deadline
from toc_opt.learning.unseen_advice import following_unseen_advice
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.estimates import UNSEEN_ALONE
from toc_opt.problems.margins import NO_MARGIN, Margin, tightened
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray
from toc_opt.support.wording import percent

Solver: TypeAlias = Callable[[Problem, float, Deadline], Solution]
"""Solves a tightened problem at its budget, by a deadline."""

_ROUNDS = 8

_SPARE = 1.04
"""Margins are this many times the least, so that a like policy needs no further round."""

_SPARE_GROWTH = 1.1
"""Each round that is needed all the same leaves this many times more, so that the search ends."""

_NEAR_LIMIT_SPREADS = 5
"""Optimism is costly to measure, and is taken not to matter this many spreads from a limit."""

_LIMIT_ROUNDING = 1e-7
"""The relative excess over a limit that is too small to tighten it for."""

_PILOT_SHARE = 0.5
"""Of the time limit, for the whole pilot."""

_PILOT_SOLVE_SHARE = 0.3
_FINAL_SOLVE_SHARE = 0.85
"""Of the time that is left, for one solve. The rest is to measure its policy, and solve again."""

_OVERTIME_SECONDS = 0.6
_OVERTIME_RESAMPLES = 2 * FEWEST_RESAMPLES
"""The most that is spent past the time limit or Ctrl-C, to give a policy its margin."""


@dataclass(frozen=True, eq=False)
class _MarginTrial:
    """A solution of the problem tightened by `amounts`.

    Attributes
    ----------
    needed : mapping, optional
        The wider margins that its policy needs, if any. It is None until that has been measured.
    failure : str, optional
        Why the search can go no further.
    """

    solution: Solution
    amounts: Mapping[str, float]
    needed: Mapping[str, float] | None = None
    failure: str | None = None

    @property
    def safe(self) -> bool:
        return self.needed == {}

    @property
    def widened(self) -> dict[str, float]:
        """The margins to try next."""
        return {**self.amounts, **(self.needed or {})}


class MarginSearch:
    """Solves an estimated problem at one budget, with the margins that a confidence needs.

    Parameters
    ----------
    bootstrap : Bootstrap
        The problem, with its resamples.
    confidence : float
        With which each limit must hold in truth.
    budget : float
        As stated, before any margin.

    Attributes
    ----------
    no_room : str
        The message for the user, once no policy was found to leave room for its margin.
    """

    def __init__(self, bootstrap: Bootstrap, confidence: float, budget: float) -> None:
        self._bootstrap = bootstrap
        self._problem = bootstrap.problem
        self._confidence = confidence
        self._budget = budget
        self._constraints = budgeted(self._problem.core, budget).constraints
        self._needs_margin = confidence > NO_MARGIN and bool(self._constraints)
        self._optimism: tuple[float, ...] | None = None
        self._cut_short = False
        self.no_room = ""

    def margin(self, deadline: Deadline) -> Margin:
        """Return the margin that the pilot finds."""
        if not self._needs_margin:
            return Margin(self._confidence)
        pilot = self._pilot(deadline)
        if pilot.solution.status == "unknown" and not pilot.failure:
            pilot = replace(pilot, failure="no policy was found to measure a margin on")
        return self._margin_of(pilot)

    def solution(self, solver: Solver, deadline: Deadline) -> Solution:
        """Return the solver's solution within the margins, beside the problem as stated."""
        if not self._needs_margin:
            solution = solver(self._problem, self._budget, deadline)
            return self._restated(_MarginTrial(solution, {}), deadline)
        pilot = self._pilot(deadline.part(_PILOT_SHARE))
        if deadline.interrupted:
            return self._restated(pilot, deadline)
        final = self._tighten_until_safe(solver, _FINAL_SOLVE_SHARE, pilot.amounts, deadline)
        final_is_unsafe = final.solution.policy is not None and not final.safe
        if pilot.safe and final_is_unsafe:
            final = pilot
        elif pilot.safe and final.solution.cut_short:
            final = self._better_of(final, pilot)
        return self._restated(final, deadline)

    def resumed(
        self, solver: Solver, solve_share: float, margin: Margin, deadline: Deadline
    ) -> Solution:
        """Return `solution` for a solver that starts from the margin of an earlier search.

        There is no pilot, so the policy is always of the solver's own kind, such as plain rules.
        """
        if not self._needs_margin:
            return self.solution(solver, deadline)
        self._optimism = margin.optimism
        self._cut_short = margin.cut_short
        final = self._tighten_until_safe(solver, solve_share, margin.amounts, deadline)
        return self._restated(final, deadline)

    def _pilot(self, deadline: Deadline) -> _MarginTrial:
        solver = partial(quick_solution, extension=self._bootstrap.extension)
        pilot = self._tighten_until_safe(solver, _PILOT_SOLVE_SHARE, {}, deadline)
        self._cut_short |= pilot.solution.cut_short
        return pilot

    def _tighten_until_safe(
        self, solver: Solver, solve_share: float, amounts: Mapping[str, float], deadline: Deadline
    ) -> _MarginTrial:
        """Solve and tighten in turn, until the policy needs no more margin than it has."""
        last: _MarginTrial | None = None  # the latest that has a policy
        too_tight: Mapping[str, float] | None = None  # the latest margins that left none
        for round_number in range(_ROUNDS):
            problem, budget = tightened(self._problem, self._budget, amounts)
            solution = solver(problem, budget, deadline.part(solve_share))
            trial = _MarginTrial(solution, amounts)
            if solution.policy is not None:
                last = self._measured(trial, _SPARE * _SPARE_GROWTH**round_number, deadline)
                if last.safe or last.failure:
                    return last
            elif last is None:
                return trial
            else:
                too_tight = amounts
            self._cut_short |= solution.cut_short  # the next margins depend on this solve
            if deadline.passed:
                return self._finished_late(last, solver, deadline)
            amounts = last.widened if too_tight is None else _halfway(last, too_tight)
        assert last is not None
        return self._without_room(last)

    def _measured(
        self, trial: _MarginTrial, spare: float, deadline: Deadline, *, late: bool = False
    ) -> _MarginTrial:
        """Return the trial with the margins that it needs, each `spare` times the least.

        Without the time to tell, it is returned as it is. One that is `late` gets few resamples,
        and no new measure of optimism.
        """
        policy = trial.solution.policy
        assert policy is not None
        used = signed_use(self._problem, policy, self._budget)
        try:
            spread = self._bootstrap.spread(
                policy,
                self._budget,
                used,
                confidence=self._confidence,
                count=_OVERTIME_RESAMPLES if late else self._bootstrap.resampler.usual_count,
                deadline=deadline,
            )
            if spread is None:
                return trial
            self._cut_short |= spread.cut_short
            if self._optimism is None and not late and self._near_a_limit(used, spread.amounts):
                self._measure_optimism(policy, trial.amounts, deadline)
        except RESAMPLING_FAILURES as error:
            cause = str(error) or type(error).__name__
            return replace(trial, failure=f"resampling failed: {cause}")

        overuse = spread.amounts
        if self._optimism is not None:
            overuse = overuse + self._optimism
        needed = {}
        for constraint, use, more in zip(self._constraints, used, overuse, strict=True):
            if _may_be_broken(constraint, use, more):
                needed[constraint.name] = _margin_for(constraint, use, spare * more)
        return replace(trial, needed=needed)

    def _near_a_limit(self, used: FloatArray, spread: FloatArray) -> bool:
        limits = np.array([each.side * each.limit for each in self._constraints])
        return bool(np.any((spread > 0) & (used + _NEAR_LIMIT_SPREADS * spread > limits)))

    def _measure_optimism(
        self, policy: Policy, amounts: Mapping[str, float], deadline: Deadline
    ) -> None:
        """Measure the optimism. It is taken to be the same for the policies of later rounds."""
        tight_problem, tight_budget = tightened(self._problem, self._budget, amounts)
        optimism = self._bootstrap.optimism(
            policy, self._budget, tight_problem.rules, tight_budget, deadline
        )
        self._cut_short |= optimism.cut_short
        worth_another_try = optimism.cut_short and not optimism.amounts.any()
        if not worth_another_try:
            self._optimism = tuple(optimism.amounts.tolist())

    def _finished_late(
        self, trial: _MarginTrial, solver: Solver, deadline: Deadline
    ) -> _MarginTrial:
        """Return the trial moved within its margins, where no time is left to solve again."""
        self._cut_short = True
        overtime = Deadline(_OVERTIME_SECONDS)
        if trial.needed is None:
            trial = self._measured(trial, _SPARE, overtime, late=True)
        if trial.safe or trial.failure:
            return trial
        if trial.needed is not None:
            if trial.solution.rules:  # a table that was moved would no longer be those rules
                moved = solver(*tightened(self._problem, self._budget, trial.widened), overtime)
            else:
                moved = self._moved_within(trial.solution, trial.widened)
            if moved.policy is not None:
                return _MarginTrial(moved, trial.widened, needed={})
        cause = "Ctrl-C" if deadline.interrupted else "the time limit"
        return replace(trial, failure=f"{cause} cut the search for a margin short")

    def _better_of(self, final: _MarginTrial, pilot: _MarginTrial) -> _MarginTrial:
        """Return the better of a solve that was cut short and the pilot, with a bound for it."""
        if final.solution.score >= pilot.solution.score:
            return final
        if final.solution.bound is not None:
            with_pilot_table = replace(
                final.solution, table=pilot.solution.table, variables=pilot.solution.variables
            )
            merged = self._moved_within(with_pilot_table, final.amounts)
            if merged.policy is not None:
                return _MarginTrial(merged, final.amounts, needed={})
        return replace(pilot, solution=replace(pilot.solution, stop=final.solution.stop))

    def _moved_within(self, solution: Solution, amounts: Mapping[str, float]) -> Solution:
        """Return a solution moved within margins no narrower than its own, so its bound holds."""
        proved_gap = solution.gap if solution.status == "optimal" else None
        settings = Settings(Deadline(), proved_gap or 0.0)
        problem, budget = tightened(self._problem, self._budget, amounts)
        if solution.extension is not None:
            from toc_opt.answers.extended import checked_again

            return checked_again(solution, problem, budget, settings)
        answer = Answer(
            stop=solution.stop,
            formulation=solution.formulation,
            table=solution.table,
            bound=solution.reward_bound,
            bound_source=solution.bound_source,
        )
        return repair_and_check(problem, budget, solution.backend, answer, settings)

    def _without_room(self, last: _MarginTrial) -> _MarginTrial:
        """Return the outcome where every policy found needs more margin than can be had."""
        names = " and ".join(last.needed or ())
        self.no_room = (
            f"The fitted model can keep the rules, but no policy was found that keeps {names} "
            f"with {percent(self._confidence)} confidence. Loosen the rules, lower the "
            "confidence, or collect a longer log."
        )
        empty = Solution(
            problem=self._problem,
            budget=self._budget,
            backend=last.solution.backend,
            formulation=last.solution.formulation,
            status="unknown",
            stop="limit",
            message=self.no_room,
            extension=self._bootstrap.extension,
        )
        return replace(last, solution=empty, failure="no policy leaves room for a larger margin")

    def _margin_of(self, trial: _MarginTrial) -> Margin:
        return Margin(
            self._confidence,
            trial.amounts,
            trial.failure,
            cut_short=self._cut_short,
            optimism=self._optimism,
        )

    def _restated(self, trial: _MarginTrial, deadline: Deadline) -> Solution:
        """Return the solution of a tightened problem, beside the problem and budget as stated."""
        solution = trial.solution
        if solution.policy is not None:
            policy = following_unseen_advice(self._problem, solution.policy)
            evaluation = evaluate(self._problem, policy)
            evaluation.lighten()
            solution = replace(solution, policy=policy, evaluation=evaluation)
        if deadline.interrupted:
            solution = replace(solution, stop="interrupted")
        elif self._cut_short:
            solution = replace(solution, stop="time_limit")
        stated = {"confidence": self._confidence, "stated_budget": self._budget}
        return replace(
            solution,
            problem=self._problem,
            budget=self._budget,
            margin=self._margin_of(trial),
            seconds=deadline.elapsed,
            details={**solution.details, **stated},
        )


def _halfway(last: _MarginTrial, too_tight: Mapping[str, float]) -> dict[str, float]:
    """Return the margins midway between those of a trial and some that left no policy."""
    return {
        name: (last.amounts.get(name, 0.0) + too_tight.get(name, amount)) / 2
        for name, amount in last.widened.items()
    }


def _counts_asks(constraint: Constraint) -> bool:
    return constraint.amount.by_query is not None


def _may_be_broken(constraint: Constraint, use: float, overuse: float) -> bool:
    """Return whether a signed use, with what the truth may add, is over a constraint's limit."""
    if constraint.kind == "at_most" and constraint.label == UNSEEN_ALONE:
        return False  # it rules out actions, and one that is not taken needs no margin
    limit = constraint.side * constraint.limit
    true_use = use + overuse
    if _counts_asks(constraint) and constraint.per is not None:
        true_use = min(true_use, 1.0)  # a share of steps
    return true_use - limit > _LIMIT_ROUNDING * max(abs(limit), abs(use))


def _margin_for(constraint: Constraint, use: float, overuse: float) -> float:
    """Return the margin within which a policy like this one just meets the limit in truth."""
    if _counts_asks(constraint):  # the error in a count of asks shrinks with the count
        return float(constraint.limit * overuse / (use + overuse))
    return float(overuse)
