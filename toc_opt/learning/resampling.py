"""How far to trust a policy solved on an estimated problem.

Each resample draws blocks of episodes with replacement, solves on those, and scores the policy
on the blocks left out. So the intervals include what is lost by fitting noise.
"""

from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.solution import Solution
from toc_opt.answers.solving import solve, solve_within
from toc_opt.arrays import FloatArray
from toc_opt.errors import InputError
from toc_opt.learning.fitting import Fitter
from toc_opt.learning.log import Counts
from toc_opt.parallel import results_in_order
from toc_opt.policies.constraints import budget_of
from toc_opt.policies.evaluation import evaluate
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number
from toc_opt.sampling import Interval
from toc_opt.solvers.interface import Settings
from toc_opt.watch import Watch
from toc_opt.wording import percent, shown

_FEWEST = 10


@dataclass(frozen=True)
class Uncertainty:
    """Held-out estimates, with 95% intervals, of value, ask share and the gain from asking.

    `over_budget` is the estimated chance that the policy's true share is above its budget.
    """

    value: Interval
    ask_share: Interval
    gain: Interval
    gain_is_clear: bool
    over_budget: float
    resamples: int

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
            "resamples, "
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
                f"{percent(round(self.over_budget, 2))}; --confidence lowers it."
            )
            * (self.over_budget > 0.1),
        ]


class _Resampler:
    """Refits an estimated problem to resamples of its own counts."""

    def __init__(self, problem: Problem, seed: int) -> None:
        if problem.counts is None or not problem.reveals:
            raise InputError("this needs a problem from toc-opt estimate, which keeps its counts")
        counts = Counts.of(
            problem.counts, problem.states, problem.terminal, problem.advice, problem.actions
        )
        self.problem, self.seed, self.blocks = problem, seed, np.unique(counts.block)
        self.fitter = Fitter(
            counts, problem.pair_state, problem.human.argmax(axis=1), problem.draw is None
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

    def fitted(self, times: FloatArray | None) -> Problem:
        return self.fitter.problem(
            self.problem.discount, self.problem.rules, self.problem.name, times
        )

    def times(self, number: int) -> FloatArray:
        """Return how often resample `number` draws each block."""
        drawn = np.random.default_rng([self.seed, number]).choice(self.blocks, len(self.blocks))
        return np.bincount(drawn, minlength=self.blocks.max() + 1).astype(float)


def _policy(problem: Problem, budget: float, watch: Watch) -> Policy | None:
    climbs = problem.draw is None and not problem.rules.deterministic
    settings = Settings(
        watch.part(1.0, 10.0) if problem.rules.deterministic else watch,
        options={"starts": 2} if climbs else {},
    )
    return solve_within(problem, budget, "local" if climbs else "auto", settings).policy


def _scores(
    resampler: _Resampler, budget: float, chosen: Policy, number: int, watch: Watch
) -> list[float]:
    times = resampler.times(number)
    train, test = resampler.fitted(times), resampler.fitted(1.0 * (times == 0))
    silent = replace(train.rules, must_ask=None, never_ask=np.ones(len(train.states), dtype=bool))
    asking, alone = _policy(train, budget, watch), _policy(replace(train, rules=silent), 1.0, watch)
    if asking is None or alone is None or watch.over:
        return []
    found = evaluate(test, asking)
    return [
        found.value,
        found.ask_share,
        found.reward - evaluate(test, alone).reward,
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
) -> Uncertainty:
    """Return intervals for a solution of an estimated problem.

    `resamples` defaults to 100, or 30 for a large or nonconvex problem.
    """
    if solution.policy is None:
        raise InputError("the solution has no policy")
    resampler, watch = _Resampler(solution.problem, seed), Watch()
    work = partial(_scores, resampler, solution.budget, solution.policy)
    with watch.catching_interrupt():
        scores = [
            row
            for row in results_in_order(
                work, range(resamples or resampler.usual_count), watch, executor
            )
            if row
        ]
    if len(scores) < _FEWEST:
        raise InputError(
            f"only {len(scores)} resamples gave a policy within the rules; intervals need {_FEWEST}"
        )
    value, share, gain, own_share = np.array(scores).T
    gain = np.where(np.abs(gain) > 1e-9 * np.abs(value), gain, 0.0)
    stated = solution.details.get("stated_budget", solution.budget)
    return Uncertainty(
        _interval(value),
        _interval(share, 0, 1),
        _interval(gain),
        _interval(gain).low > 0,
        float(np.mean(own_share > stated + 1e-9)),
        len(scores),
    )


def _overshoots(
    resampler: _Resampler, budget: float, chosen: Policy, number: int, watch: Watch
) -> tuple[float, float]:
    """Return the share of a resample's policy on the whole log, and of ours on the resample."""
    train = resampler.fitted(resampler.times(number))
    return evaluate(resampler.problem, _policy(train, budget, watch) or chosen).ask_share, evaluate(
        train, chosen
    ).ask_share


def solve_with_confidence(
    problem: Problem, confidence: float, budget: float | None = None, **arguments: Any
) -> Solution:
    """Return a policy whose true share keeps the budget with about this probability.

    It is the solution at a tighter budget, found by resampling; `details` has the stated one.
    Other arguments are as for `solve`.
    """
    from scipy.special import stdtrit

    stated = budget = budget_of(problem, budget)
    if not 0.5 <= checked_number("confidence", confidence) < 1:
        raise InputError(f"confidence is {confidence!r}; expected at least 0.5 and below 1")
    resampler, watch = _Resampler(problem, arguments.get("seed", 0)), Watch()
    count = resampler.usual_count
    solution = solve(problem, budget, **arguments)
    for _ in range(6):
        if solution.policy is None or stated == 1 or solution.stop == "interrupted":
            break
        work = partial(_overshoots, resampler, budget, solution.policy)
        shares = np.array(
            list(results_in_order(work, range(count), watch, arguments.get("executor")))
        )
        reach = shares.mean(axis=0) + stdtrit(count - 1, confidence) * shares.std(axis=0, ddof=1)
        likely = max(*reach, *np.quantile(shares, confidence, axis=0))
        if likely <= stated + 1e-12:
            break
        budget = min(budget, solution.ask_share or budget) * stated / likely * 0.998
        solution = solve(problem, budget, **arguments)
    return replace(
        solution, details={**solution.details, "confidence": confidence, "stated_budget": stated}
    )
