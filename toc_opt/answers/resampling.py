"""How far to trust a policy solved on an estimated problem.

A fitted figure is off in two ways: by the sampling error of the whole log, and by *optimism*, since
the policy was chosen for what suits that error. Both are measured on resamples that leave out a
fifth of the blocks. A resample stands to the whole log as the log stands to the truth, on a known
smaller scale. The optimism is taken off, and the interval allows for the error that remains.
"""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.margins import margin_of, tightened
from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.references import fixed_asking
from toc_opt.answers.solution import Solution
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.learning.counts import Counts
from toc_opt.learning.fitting import ProblemFitter
from toc_opt.learning.handover import HandoverFitter
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import results_in_order
from toc_opt.support.sampling import Interval
from toc_opt.support.wording import percent, shown

RESAMPLING_FAILURES = (ValueError, ArithmeticError, RuntimeError, MemoryError, OSError)
"""Bad counts, a singular system, a lost worker and the like. None may cost a solved policy."""

_FEWEST = 10
_FOLDS = 5


@dataclass(frozen=True)
class Uncertainty:
    """What a policy does in truth, estimated without the optimism of the fitted model.

    Attributes
    ----------
    value, ask_share : Interval
        At 95%.
    gain : Interval, optional
        Over the best fitted policy that never asks. It is None if there is no such policy.
    gain_is_clear : bool
        Whether that interval lies above zero.
    over_budget : float
        The estimated chance that the policy's true share is above its budget.
    resamples : int
    cut_short : bool
        Whether the time limit or Ctrl-C left fewer resamples than were wanted.
    """

    value: Interval
    ask_share: Interval
    gain: Interval | None
    gain_is_clear: bool
    over_budget: float
    resamples: int
    cut_short: bool

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def sentences(self) -> list[str]:
        def told(interval: Interval, form: Any) -> str:
            return f"{form(interval.estimate)} ({form(interval.low)} to {form(interval.high)})"

        def short(number: float) -> str:
            return shown(float(f"{number:.4g}"))

        gain = "There is no policy that never asks, so the gain from asking is unknown."
        if self.gain is not None:
            unclear = "asking does harm" if self.gain.high < 0 else "that cannot be told from zero"
            gain = f"The gain from asking is {told(self.gain, short)}"
            gain += "." if self.gain_is_clear else f": {unclear}."
        return [
            "This problem was estimated from a log, and figures from the fitted model "
            f"flatter it. Corrected with held-out data, with 95% intervals from {self.resamples} "
            f"resamples{' (cut short)' * self.cut_short}, "
            f"the value is {told(self.value, short)} and the ask share "
            f"{told(self.ask_share, percent)}.",
            gain,
            (
                "The chance that the true share is over the budget is about "
                f"{percent(round(self.over_budget, 2))}; a higher --confidence lowers it."
            )
            * (self.over_budget > 0.1),
        ]


class Resampler:
    """Refits an estimated problem to resamples of its own counts.

    Parameters
    ----------
    problem : Problem
        From `estimate`.
    seed : int
        Decides the resamples.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        if problem.counts is None or len(problem.humans) > 1 or not problem.core.reveals:
            raise InputError("this needs a problem from toc-opt estimate, which keeps its counts")
        counts = Counts.of(problem)
        self.problem, self.seed, self.blocks = problem, seed, np.unique(counts.block)
        self.fitter = (HandoverFitter if counts.obeyed else ProblemFitter)(
            counts=counts,
            pair_state=problem.pair_state,
            pair_advice=problem.says.argmax(axis=1),
            persistent=problem.draw is None,
            human=problem.humans[0],
        )
        refit = self.fitted(None)
        alike = np.allclose(refit.reward, problem.reward, rtol=1e-6) and np.allclose(
            refit.initial, problem.initial, rtol=1e-6
        )
        if not alike or abs(refit.transition - problem.transition).max() > 1e-6:
            raise InputError(
                "the tables no longer agree with the counts they were estimated from; remove "
                "the table 'counts'"
            )
        if len(self.blocks) < _FEWEST:
            raise InputError(
                f"the log is too short to resample: it has {len(self.blocks)} rows or episodes"
            )

    @property
    def usual_count(self) -> int:
        return 100 if self.problem.draw is not None and self.problem.transition.nnz < 20_000 else 30

    def fitted(self, times: FloatArray | None, rules: Options | None = None) -> Problem:
        """Return the problem with each block taken so many `times`, under other `rules` if any."""
        return self.fitter.problem(
            self.problem.discount, rules or self.problem.rules, self.problem.name, times
        )

    def times(self, number: int) -> FloatArray:
        """Return how often resample `number` draws each block, with replacement."""
        drawn = np.random.default_rng([self.seed, number]).choice(self.blocks, len(self.blocks))
        return np.bincount(drawn, minlength=self.blocks.max() + 1).astype(float)

    @property
    def leverage(self) -> float:
        """The blocks that `kept` keeps for each that it leaves out."""
        return len(self.blocks) / (len(self.blocks) // _FOLDS) - 1

    def kept(self, number: int) -> FloatArray:
        """Return 1 for each block, but 0 for the fifth that resample `number` leaves out."""
        order = np.random.default_rng([self.seed, number, 1]).permutation(self.blocks)
        kept = order[len(order) // _FOLDS :]
        return np.bincount(kept, minlength=self.blocks.max() + 1).astype(float)


def quick_solution(problem: Problem, budget: float, deadline: Deadline) -> Solution:
    """Return a good solution soon, with no attempt at a proof where that is hard.

    Parameters
    ----------
    problem : Problem
    budget : float
    deadline : Deadline
    """
    climbs = not problem.reduced.core.fresh and not problem.rules.deterministic
    settings = Settings(
        deadline.part(1.0, 10.0) if problem.rules.deterministic else deadline,
        options={"starts": 2} if climbs else {},
    )
    return solve_within(problem, budget, "local" if climbs else "auto", settings)


@dataclass(frozen=True, eq=False)
class _Chosen:
    """The policy to judge, the best that never asks, and their figures on the whole log."""

    asking: Policy
    alone: Policy | None
    figures: FloatArray


def _best_alone(problem: Problem, deadline: Deadline) -> Policy | None:
    silent = fixed_asking(problem, "never_ask")
    return None if silent is None else quick_solution(silent, 1.0, deadline).policy


def _figures(problem: Problem, asking: Policy, alone: Policy | None) -> FloatArray:
    """Return the value, the ask share and the gain, which is NaN if every policy must ask."""
    worth = evaluate(problem, asking)
    gain = np.nan if alone is None else worth.reward - evaluate(problem, alone).reward
    return np.array([worth.value, worth.ask_share, gain * (abs(gain) > 1e-9 * abs(worth.value))])


def _scores(
    resampler: Resampler,
    rules: Options,
    budget: float,
    chosen: _Chosen,
    number: int,
    deadline: Deadline,
) -> FloatArray | None:
    """Solve a resample, and return three rows of figures, each less that on the whole log.

    They are of its own policy on itself, of that policy on its *partner*, which is an independent
    resample, and of the chosen policy on this resample.
    """
    part = resampler.fitted(resampler.kept(number), rules)
    asking = quick_solution(part, budget, deadline).policy
    if asking is None or deadline.passed:
        return None
    own = asking, chosen.alone and _best_alone(part, deadline)
    if deadline.passed or (chosen.alone is not None and own[1] is None):
        return None
    partner = resampler.fitted(resampler.kept(number ^ 1), rules)
    whole = _figures(resampler.problem, *own)
    return np.array(
        [
            _figures(part, *own) - whole,
            _figures(partner, *own) - whole,
            _figures(part, chosen.asking, chosen.alone) - chosen.figures,
        ]
    )


def _optimism_and_error(
    scores: Mapping[int, FloatArray], leverage: float
) -> tuple[FloatArray, FloatArray]:
    """Return each figure's optimism, and its standard error once that is taken off.

    A resample's figure differs from the whole log's with 1 / `leverage` times the variance with
    which that differs from the truth, and from the truth with 1 + 1 / `leverage` times. Between
    near ties, optimism is the variance of the noise that is fitted over the spread of all the
    noise, which gives `scale`. The variance follows from Stein's identity: that of a fixed policy,
    plus the mean product of how much each of two partners flatters the other's policy.
    """
    scale = np.sqrt(leverage * (leverage + 1))
    own, elsewhere, chosen = np.stack(list(scores.values()), axis=1)
    optimism = scale * (own - chosen)  # `chosen` has mean zero, and cancels most of the noise
    products = [
        (one[1] - other[2]) * (other[1] - one[2])
        for number, one in scores.items()
        if (other := scores.get(number ^ 1)) is not None
    ]
    of_log = leverage * np.mean(elsewhere**2, axis=0)
    of_choice = scale**2 * np.maximum(np.mean(products, axis=0), 0.0) if products else 0.0
    of_resampling = optimism.var(axis=0, ddof=1) / len(optimism)
    return optimism.mean(axis=0), np.sqrt(of_log + of_choice + of_resampling)


def uncertainty(
    solution: Solution,
    resamples: int | None = None,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Uncertainty:
    """Return 95% intervals for what the policy of an estimated problem does in truth.

    Parameters
    ----------
    solution : Solution
        Of a problem from `estimate`.
    resamples : int, optional
        By default 100, or 30 for a large or nonconvex problem. At least 10 are needed.
    seed : int
        Decides which blocks each resample leaves out.
    executor : Executor, optional
        Solves the resamples side by side. It does not change the result.
    clock : Deadline, optional
        At its deadline, or on Ctrl-C, the resamples done so far are used.
    """
    from scipy.special import stdtr, stdtrit

    if solution.policy is None:
        raise InputError("the solution has no policy")
    resampler, deadline = Resampler(solution.problem, seed), clock or Deadline()
    margin = margin_of(solution)
    tight, budget = tightened(solution.problem, solution.budget, margin.amounts if margin else {})
    wanted, scores = resamples or resampler.usual_count, {}
    with deadline.catching_interrupt():
        alone = _best_alone(tight, deadline)
        fitted = _figures(solution.problem, solution.policy, alone)
        chosen = _Chosen(solution.policy, alone, fitted)
        work = partial(_scores, resampler, tight.rules, budget, chosen)
        results = results_in_order(work, range(wanted), deadline, executor)
        scores = {number: rows for number, rows in enumerate(results) if rows is not None}
    cut_short = deadline.passed and len(scores) < wanted
    if len(scores) < _FEWEST:
        cause = "ended in time" if cut_short else "gave a policy within the rules"
        raise InputError(f"intervals need {_FEWEST} resamples, and {len(scores)} {cause}")
    optimism, error = _optimism_and_error(scores, resampler.leverage)
    centre = fitted - optimism
    error += 1e-10 * np.abs(centre)  # rounding, for a figure that does not depend on the log
    freedom = 1 / (1 / len(scores) + 1 / (len(resampler.blocks) - 1))
    reach = stdtrit(freedom, 0.975) * error
    value, share, gain = np.transpose([centre, centre - reach, centre + reach])
    excess = centre[1] - solution.budget - 1e-9
    return Uncertainty(
        value=Interval(*value.tolist()),
        ask_share=Interval(*share.clip(0, 1).tolist()),
        gain=None if np.isnan(gain).any() else Interval(*gain.tolist()),
        gain_is_clear=bool(gain[1] > 0),
        over_budget=float(stdtr(freedom, excess / error[1])) if error[1] else 0.0,
        resamples=len(scores),
        cut_short=cut_short,
    )


def uncertainty_or_reason(
    solution: Solution,
    resamples: int | None = None,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    clock: Deadline,
) -> tuple[Uncertainty | None, list[str]]:
    """Return the intervals and their sentences, or None and a sentence on why there are none.

    Parameters
    ----------
    solution, resamples, seed, executor, clock
        As for `uncertainty`.
    """
    if clock.passed:
        cause = "the command was interrupted" if clock.interrupted else "the time ran out"
    else:
        try:
            doubt = uncertainty(solution, resamples, seed=seed, executor=executor, clock=clock)
            return doubt, doubt.sentences()
        except RESAMPLING_FAILURES as error:
            cause = str(error) or type(error).__name__
    return None, [
        "This problem was estimated from a log, and figures from the fitted model flatter it. "
        f"There are no held-out intervals: {cause}."
    ]
