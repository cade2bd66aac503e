"""How far to trust a policy solved on an estimated problem.

Each resample draws blocks of episodes with replacement, solves on those, and scores the policy
on the blocks left out. So the intervals include what is lost by fitting noise.
"""

from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.references import fixed_asking
from toc_opt.answers.solution import Solution
from toc_opt.answers.solving import solve_within
from toc_opt.arrays import FloatArray
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.learning.fitting import Fitter
from toc_opt.learning.log import Counts
from toc_opt.learning.margins import margin_of, tightened
from toc_opt.parallel import results_in_order
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import Rules
from toc_opt.sampling import Interval
from toc_opt.solvers.adapters import Settings
from toc_opt.wording import percent, shown

RESAMPLING_FAILURES = (ValueError, ArithmeticError, RuntimeError, MemoryError, OSError)
"""Bad counts, a singular system, a lost worker and the like. None may cost a solved policy."""

_FEWEST = 10


@dataclass(frozen=True)
class Uncertainty:
    """Held-out estimates, with 95% intervals, of value, ask share and the gain from asking.

    `over_budget` is the estimated chance that the policy's true share is above its budget.
    `cut_short` is set where the time limit or Ctrl-C left fewer `resamples` than were wanted.
    """

    value: Interval
    ask_share: Interval
    gain: Interval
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

        return [
            "This problem was estimated from a log, and figures from the fitted model "
            f"flatter it. On held-out data, with 95% intervals from {self.resamples} "
            f"resamples{' (cut short)' * self.cut_short}, "
            f"the value is {told(self.value, short)} and the ask share "
            f"{told(self.ask_share, percent)}.",
            f"The gain from asking is {told(self.gain, short)}"
            + (
                "."
                if self.gain_is_clear
                else ": asking does harm."
                if self.gain.high < 0
                else ", which cannot be told from zero."
            ),
            (
                "The chance that the true share is over the budget is about "
                f"{percent(round(self.over_budget, 2))}; a higher --confidence lowers it."
            )
            * (self.over_budget > 0.1),
        ]


class Resampler:
    """Refits an estimated problem to resamples of its own counts."""

    def __init__(self, problem: Problem, seed: int) -> None:
        if problem.counts is None or len(problem.humans) > 1 or not problem.core.reveals:
            raise InputError("this needs a problem from toc-opt estimate, which keeps its counts")
        counts = Counts.of(
            problem.counts, problem.states, problem.terminal, problem.advice, problem.actions
        )
        self.problem, self.seed, self.blocks = problem, seed, np.unique(counts.block)
        self.fitter = Fitter(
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

    def fitted(self, times: FloatArray | None, rules: Rules | None = None) -> Problem:
        return self.fitter.problem(
            self.problem.discount, rules or self.problem.rules, self.problem.name, times
        )

    def times(self, number: int) -> FloatArray:
        """Return how often resample `number` draws each block."""
        drawn = np.random.default_rng([self.seed, number]).choice(self.blocks, len(self.blocks))
        return np.bincount(drawn, minlength=self.blocks.max() + 1).astype(float)


def quick_solution(problem: Problem, budget: float, deadline: Deadline) -> Solution:
    """Return a good solution soon, with no attempt at a proof where that is hard."""
    climbs = not problem.reduced.core.fresh and not problem.rules.deterministic
    settings = Settings(
        deadline.part(1.0, 10.0) if problem.rules.deterministic else deadline,
        options={"starts": 2} if climbs else {},
    )
    return solve_within(problem, budget, "local" if climbs else "auto", settings)


def _scores(
    resampler: Resampler,
    rules: Rules,
    budget: float,
    chosen: Policy,
    number: int,
    deadline: Deadline,
) -> list[float]:
    times = resampler.times(number)
    train, test = resampler.fitted(times, rules), resampler.fitted(1.0 * (times == 0))
    asking = quick_solution(train, budget, deadline).policy
    if deadline.passed or (silent := fixed_asking(train, "never_ask")) is None:
        return []
    alone = quick_solution(silent, 1.0, deadline).policy
    if asking is None or alone is None or deadline.passed:
        return []
    held_out = evaluate(test, asking)
    return [
        held_out.value,
        held_out.ask_share,
        held_out.reward - evaluate(test, alone).reward,
        evaluate(train, chosen).ask_share,
    ]


def _interval(samples: FloatArray, least: float = -np.inf, most: float = np.inf) -> Interval:
    """Return the wider of the percentile and the normal interval."""
    mean, reach = samples.mean(), 1.96 * samples.std(ddof=1)
    low, high = np.percentile(samples, [2.5, 97.5])
    return Interval(
        float(mean),
        float(max(min(low, mean - reach), least)),
        float(min(max(high, mean + reach), most)),
    )


def uncertainty(
    solution: Solution,
    resamples: int | None = None,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Uncertainty:
    """Return intervals for a solution of an estimated problem.

    `resamples` defaults to 100, or 30 for a large or nonconvex problem. On Ctrl-C, or at the
    deadline of `clock`, those done so far are used.
    """
    if solution.policy is None:
        raise InputError("the solution has no policy")
    resampler, deadline = Resampler(solution.problem, seed), clock or Deadline()
    margin = margin_of(solution)
    tight, budget = tightened(solution.problem, solution.budget, margin.amounts if margin else {})
    work = partial(_scores, resampler, tight.rules, budget, solution.policy)
    wanted = resamples or resampler.usual_count
    with deadline.catching_interrupt():
        scores = [row for row in results_in_order(work, range(wanted), deadline, executor) if row]
    cut_short = deadline.passed and len(scores) < wanted
    if len(scores) < _FEWEST:
        cause = "ended in time" if cut_short else "gave a policy within the rules"
        raise InputError(f"intervals need {_FEWEST} resamples, and {len(scores)} {cause}")
    value, share, gain, own_share = np.array(scores).T
    gain = np.where(np.abs(gain) > 1e-9 * np.abs(value), gain, 0.0)
    return Uncertainty(
        value=_interval(value),
        ask_share=_interval(share, 0, 1),
        gain=_interval(gain),
        gain_is_clear=_interval(gain).low > 0,
        over_budget=float(np.mean(own_share > solution.budget + 1e-9)),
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
    """Return the intervals and their sentences, or None and a sentence on why there are none."""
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
