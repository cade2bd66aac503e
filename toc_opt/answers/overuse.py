"""How much more of each constraint a policy may truly use than the fitted model says.

The *spread* is the sampling error for a fixed policy, found by evaluating it on resamples. The
*optimism* comes from choosing the policy on the same data, and is found by solving resamples anew.
Both use the bootstrap: a resample stands to the whole log as the log stands to the truth.
"""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from toc_opt.answers.refitting import Resampler, carried_over, quick_solution
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline
from toc_opt.models.extension import Extension
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.support.arrays import FloatArray, ratio
from toc_opt.support.parallel import results_in_order

FEWEST_RESAMPLES = 5
"""With fewer than these no spread is given. Student's t allows for how few there are."""

_RESAMPLES_SOLVED = 20
"""The optimism is a mean, which needs fewer resamples than a quantile, and each takes a solve."""

_RESAMPLING_SHARE = 0.4
"""Of the time that is left, for the spread or for the optimism. The rest is for solving again."""

_MOST_CELLS_KEPT = 5_000_000
"""Resamples are kept for the next policy, up to this many transitions in all."""

_MOST_WIDENING = 0.5
"""The largest share by which a spread is widened for being understated along with its total."""


@dataclass(frozen=True, eq=False)
class Overuse:
    """An amount for each constraint, and whether the clock left it fewer resamples than wanted."""

    amounts: FloatArray
    cut_short: bool


def signed_use(problem: Problem, policy: Policy, budget: float) -> FloatArray:
    """Return what a policy uses of each constraint, signed so that less is safer."""
    evaluation = evaluate(problem, policy)
    constraints = budgeted(evaluation.core, budget).constraints
    return np.array([each.side * evaluation.reading(each) for each in constraints])


class Bootstrap:
    """The resamples of an estimated problem, which serve for any policy and any budget.

    Parameters
    ----------
    problem : Problem
        From `estimate`.
    seed : int
        Decides the resamples.
    executor : Executor, optional
        Solves resamples side by side.
    extension : Extension, optional
        What the user added to a model of the problem. Every solve keeps it.
    """

    def __init__(
        self,
        problem: Problem,
        seed: int = 0,
        executor: Executor | None = None,
        *,
        extension: Extension | None = None,
    ) -> None:
        self.problem = problem
        self.extension = extension
        self._seed = seed
        self._executor = executor
        self._resamples: dict[int, Problem] = {}

    @cached_property
    def resampler(self) -> Resampler:
        """It is made on first use, since a problem with no constraint needs none."""
        return Resampler(self.problem, self._seed)

    def _resample(self, number: int) -> Problem:
        if number in self._resamples:
            return self._resamples[number]
        resample = self.resampler.fitted(self.resampler.times(number))
        if (number + 1) * resample.transition.nnz <= _MOST_CELLS_KEPT:
            self._resamples[number] = resample
        return resample

    def spread(
        self,
        policy: Policy,
        budget: float,
        used: FloatArray,
        *,
        confidence: float,
        count: int,
        deadline: Deadline,
    ) -> Overuse | None:
        """Return how far above its fitted use a fixed policy may be, or None for want of time.

        That is the larger of Student's one-sided limit and the errors' own quantile.

        Parameters
        ----------
        used : ndarray of shape (constraints,)
            The policy's `signed_use` in the fitted model.
        count : int
            The resamples that are wanted.
        """
        from scipy.special import stdtrit

        errors: list[FloatArray] = []
        share = deadline.part(_RESAMPLING_SHARE)
        for number in range(count):
            if deadline.passed or (share.passed and number >= FEWEST_RESAMPLES):
                break
            errors.append(signed_use(self._resample(number), policy, budget) - used)
        if len(errors) < FEWEST_RESAMPLES:
            return None
        student = stdtrit(len(errors) - 1, confidence) * np.std(errors, axis=0, ddof=1)
        # The error of a total grows with it, so a log that understates one understates its error.
        widening = np.clip(ratio(student, np.maximum(used, 0.0)), 0.0, _MOST_WIDENING)
        quantile = np.quantile(errors, confidence, axis=0)
        amounts = np.maximum(student * (1 + widening), quantile)
        return Overuse(amounts, cut_short=len(errors) < count)

    def optimism(
        self,
        policy: Policy,
        budget: float,
        tight_options: Options,
        tight_budget: float,
        deadline: Deadline,
    ) -> Overuse:
        """Return by how much choosing a policy on the log understates its use, on average.

        Each resample is solved as `policy` was: under `tight_options` and `tight_budget`.
        """
        share = deadline.part(_RESAMPLING_SHARE)
        work = partial(
            _optimism_of,
            self.resampler,
            self.extension,
            policy,
            budget,
            tight_options,
            tight_budget,
        )
        results = results_in_order(work, range(_RESAMPLES_SOLVED), share, self._executor)
        rows = [row for row in results if row is not None]
        mean = np.mean(rows, axis=0) if rows else np.zeros(1)
        cut_short = share.passed and len(rows) < _RESAMPLES_SOLVED
        return Overuse(np.maximum(mean, 0.0), cut_short)


def _optimism_of(
    resampler: Resampler,
    extension: Extension | None,
    chosen: Policy,
    budget: float,
    tight_options: Options,
    tight_budget: float,
    number: int,
    deadline: Deadline,
) -> FloatArray | None:
    """Return how much a resample understates its own policy's use, beyond the chosen policy's."""
    resample = resampler.fitted(resampler.times(number), tight_options)
    extension = carried_over(extension, resampler.problem, resample)
    own = quick_solution(resample, tight_budget, deadline, extension=extension).policy
    if own is None or deadline.passed:
        return None

    def understatement(policy: Policy) -> FloatArray:
        return signed_use(resampler.problem, policy, budget) - signed_use(resample, policy, budget)

    return understatement(own) - understatement(chosen)
