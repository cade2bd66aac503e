"""How far to trust a policy solved on an estimated problem.

A fitted figure is off in two ways: by the sampling error of the whole log, and by *optimism*, since
the policy was chosen for what suits that error. Both are measured on resamples that leave out a
fifth of the blocks. A resample stands to the whole log as the log stands to the truth, on a known
smaller scale. The optimism is taken off, and the interval allows for the error that remains.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from toc_opt.answers.references import fixed_asking
from toc_opt.answers.refitting import RESAMPLING_FAILURES, Resampler, carried_over, quick_solution
from toc_opt.answers.solution import Solution
from toc_opt.answers.time_limits import seconds_for
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.models.extension import Extension
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import results_in_order
from toc_opt.support.sampling import Interval
from toc_opt.support.wording import percent, shown

_VALUE = 0
_SHARE = 1
_GAIN = 2
"""The places in an array of *figures*."""

_FEWEST_RESAMPLES = 10

_UPPER_QUANTILE = 0.975
"""That of a two-sided interval at 95%."""

_GAIN_ROUNDING = 1e-9
"""Of the value. A smaller gain is the rounding in a difference of two evaluations."""

_FIGURE_ROUNDING = 1e-10
"""The relative error of a figure that does not depend on the log at all."""

_SHARE_ROUNDING = 1e-9
"""A share that is over its budget by less than this is within it."""

_RISK_WORTH_TELLING = 0.1
"""Twice the chance of being over budget that the usual confidence allows."""

_FLATTERED = "This problem was estimated from a log, and figures from the fitted model flatter it."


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
        Whether the time limit or Ctrl-C left fewer resamples than were wanted, or stopped a solve.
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
        """Return a sentence on the value, one on the gain, and one on the risk or an empty one."""
        cut = " (cut short)" if self.cut_short else ""
        value = (
            f"{_FLATTERED} Corrected with held-out data, with 95% intervals from {self.resamples} "
            f"resamples{cut}, the value is {_in_words(self.value, _four_digits)} and the ask share "
            f"{_in_words(self.ask_share, percent)}."
        )
        risk = ""
        if self.over_budget > _RISK_WORTH_TELLING:
            risk = (
                "The chance that the true share is over the budget is about "
                f"{percent(round(self.over_budget, 2))}; a higher --confidence lowers it."
            )
        return [value, self._gain_sentence(), risk]

    def _gain_sentence(self) -> str:
        if self.gain is None:
            return "There is no policy that never asks, so the gain from asking is unknown."
        text = f"The gain from asking is {_in_words(self.gain, _four_digits)}"
        if self.gain_is_clear:
            return f"{text}."
        if self.gain.high < 0:
            return f"{text}: asking does harm."
        return f"{text}: that cannot be told from zero."


def _in_words(interval: Interval, form: Callable[[float], str]) -> str:
    return f"{form(interval.estimate)} ({form(interval.low)} to {form(interval.high)})"


def _four_digits(number: float) -> str:
    return shown(float(f"{number:.4g}"))


@dataclass(frozen=True, eq=False)
class _PolicyPair:
    """A policy, and the best that never asks if there is one, over which its gain is measured."""

    asking: Policy
    alone: Policy | None

    def figures(self, problem: Problem) -> FloatArray:
        """Return the value, the ask share and the gain, which is NaN if every policy must ask."""
        evaluation = evaluate(problem, self.asking)
        gain = np.nan
        if self.alone is not None:
            gain = evaluation.reward - evaluate(problem, self.alone).reward
        if abs(gain) <= _GAIN_ROUNDING * abs(evaluation.value):
            gain = 0.0
        return np.array([evaluation.value, evaluation.ask_share, gain])


class _Scores(NamedTuple):
    """Figures from one resample, each less the same policy's on the whole log.

    Attributes
    ----------
    own : ndarray
        Of the resample's own policy, on that resample.
    elsewhere : ndarray
        Of that policy on the resample's *partner*, which is independent of it.
    chosen : ndarray
        Of the policy that is being judged, on the resample.
    cut_short : bool
        Whether a time limit stopped the resample's solve.
    """

    own: FloatArray
    elsewhere: FloatArray
    chosen: FloatArray
    cut_short: bool


def _partner(number: int) -> int:
    """Return the resample that is paired with this one: 0 with 1, 2 with 3, and so on."""
    return number + 1 if number % 2 == 0 else number - 1


def _solved(
    problem: Problem, budget: float, deadline: Deadline, extension: Extension | None = None
) -> Solution:
    """Return a quick solution, within the time limit that any solve has by default."""
    seconds = seconds_for(problem, None, extension=extension)
    return quick_solution(problem, budget, deadline.part(1.0, seconds), extension=extension)


def _best_alone(problem: Problem, deadline: Deadline) -> Policy | None:
    silent = fixed_asking(problem, ever_asks=False)
    return None if silent is None else _solved(silent, 1.0, deadline).policy


def _scores(
    resampler: Resampler,
    extension: Extension | None,
    options: Options,
    budget: float,
    chosen: _PolicyPair,
    chosen_figures: FloatArray,
    number: int,
    deadline: Deadline,
) -> _Scores | None:
    """Solve a resample and return its scores, or None for want of time or of a policy."""
    resample = resampler.fitted(resampler.kept(number), options)
    extension = carried_over(extension, resampler.problem, resample)
    solution = _solved(resample, budget, deadline, extension)
    if solution.policy is None or deadline.passed:
        return None
    alone = None
    if chosen.alone is not None:
        alone = _best_alone(resample, deadline)
        if alone is None or deadline.passed:
            return None
    own = _PolicyPair(solution.policy, alone)
    partner = resampler.fitted(resampler.kept(_partner(number)), options)
    on_whole_log = own.figures(resampler.problem)
    return _Scores(
        own=own.figures(resample) - on_whole_log,
        elsewhere=own.figures(partner) - on_whole_log,
        chosen=chosen.figures(resample) - chosen_figures,
        cut_short=solution.cut_short,
    )


def _optimism_and_error(
    scores: Mapping[int, _Scores], leverage: float
) -> tuple[FloatArray, FloatArray]:
    """Return each figure's optimism, and its standard error once that is taken off.

    A resample's figure differs from the whole log's with 1 / `leverage` times the variance with
    which that differs from the truth, and from the truth with 1 + 1 / `leverage` times. Between
    near ties, optimism is the variance of the noise that is fitted over the spread of all the
    noise, which gives `scale`. The variance follows from Stein's identity: that of a fixed policy,
    plus the mean product of how much each of two partners flatters the other's policy.
    """
    scale = np.sqrt(leverage * (leverage + 1))
    # `chosen` has mean zero, and cancels most of the noise in `own`.
    optimism = scale * np.array([each.own - each.chosen for each in scores.values()])

    products = []
    for number, one in scores.items():
        other = scores.get(_partner(number))
        if other is not None:
            products.append((one.elsewhere - other.chosen) * (other.elsewhere - one.chosen))
    variance_of_log = leverage * np.mean([each.elsewhere**2 for each in scores.values()], axis=0)
    variance_of_choice = scale**2 * np.maximum(np.mean(products, axis=0), 0.0) if products else 0.0
    variance_of_resampling = optimism.var(axis=0, ddof=1) / len(optimism)
    variance = variance_of_log + variance_of_choice + variance_of_resampling
    return optimism.mean(axis=0), np.sqrt(variance)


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
    if solution.policy is None:
        raise InputError("the solution has no policy")
    resampler = Resampler(solution.problem, seed)
    deadline = clock or Deadline()
    tight_problem, tight_budget = solution.within_margin()
    wanted = resamples or resampler.usual_count
    with deadline.catching_interrupt():
        chosen = _PolicyPair(solution.policy, _best_alone(tight_problem, deadline))
        fitted = chosen.figures(solution.problem)
        work = partial(
            _scores,
            resampler,
            solution.extension,
            tight_problem.rules,
            tight_budget,
            chosen,
            fitted,
        )
        results = results_in_order(work, range(wanted), deadline, executor)
        scores = {number: each for number, each in enumerate(results) if each is not None}
    cut_short = deadline.passed and len(scores) < wanted
    if len(scores) < _FEWEST_RESAMPLES:
        cause = "ended in time" if cut_short else "gave a policy within the rules"
        raise InputError(f"intervals need {_FEWEST_RESAMPLES} resamples, and {len(scores)} {cause}")
    cut_short = cut_short or any(each.cut_short for each in scores.values())
    return _intervals(fitted, scores, resampler, solution.budget, cut_short=cut_short)


def _intervals(
    fitted: FloatArray,
    scores: Mapping[int, _Scores],
    resampler: Resampler,
    budget: float,
    *,
    cut_short: bool,
) -> Uncertainty:
    """Return Student's intervals around the fitted figures less their optimism."""
    from scipy.special import stdtr, stdtrit

    optimism, error = _optimism_and_error(scores, resampler.leverage)
    centre = fitted - optimism
    error += _FIGURE_ROUNDING * np.abs(centre)
    degrees_of_freedom = 1 / (1 / len(scores) + 1 / (len(resampler.blocks) - 1))
    half_width = stdtrit(degrees_of_freedom, _UPPER_QUANTILE) * error
    intervals = np.transpose([centre, centre - half_width, centre + half_width])

    gain = None if np.isnan(intervals[_GAIN]).any() else Interval(*intervals[_GAIN].tolist())
    over_budget = 0.0
    if error[_SHARE]:
        excess = centre[_SHARE] - budget - _SHARE_ROUNDING
        over_budget = float(stdtr(degrees_of_freedom, excess / error[_SHARE]))
    return Uncertainty(
        value=Interval(*intervals[_VALUE].tolist()),
        ask_share=Interval(*intervals[_SHARE].clip(0, 1).tolist()),
        gain=gain,
        gain_is_clear=gain is not None and gain.low > 0,
        over_budget=over_budget,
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
    if clock.interrupted:
        cause = "the command was interrupted"
    elif clock.passed:
        cause = "the time ran out"
    else:
        try:
            intervals = uncertainty(solution, resamples, seed=seed, executor=executor, clock=clock)
            return intervals, intervals.sentences()
        except RESAMPLING_FAILURES as error:
            cause = str(error) or type(error).__name__
    return None, [f"{_FLATTERED} There are no held-out intervals: {cause}."]
