"""What is worked out after a solve, to be shown beside it: baselines, averages and intervals."""

import math
from concurrent.futures import Executor
from dataclasses import asdict
from typing import Any

from toc_opt.answers.references import Baseline, baselines, model_of
from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.display.memory import on_memory
from toc_opt.display.schedules import Passage, can_value_groups, policy_in_words
from toc_opt.display.usage import on_typical_averages, quick_long_run_share
from toc_opt.problems.classes import counter_size
from toc_opt.problems.problem import Problem

_KEPT_SHARE = 0.1
_MOST_KEPT_SECONDS = 3.0
_KEPT_SHARE_FOR_RESAMPLES = 0.3
"""How much of a time limit the solve leaves for its summary. Resamples are many more solves."""

_JSON_SECONDS_PER_CHOICE = 1.5e-6
_MOST_JSON_SHARE = 0.4
"""About what JSON takes for each rule and signal, and the most of a time limit that it is left."""

_BASELINE_TIME_LIMIT = 5.0
"""That of `baselines`, whose two searches on a nonconvex problem may otherwise never end."""

# Each part is a solve or a simulation of its own, and gets a share of the time that is left.
_AVERAGES_SHARE = 0.2
_MEMORY_SHARE = 0.5
_MEMORY_SHARE_BEFORE_RESAMPLES = 0.2
_BASELINES_SHARE = 0.9
_BASELINES_SHARE_BEFORE_RESAMPLES = 0.3


def _is_resampled(problem: Problem, resamples: int | None) -> bool:
    return problem.counts is not None and resamples != 0


def time_before_json(problem: Problem, clock: Deadline) -> Deadline:
    """Return the part of a clock that leaves time to write a policy as JSON."""
    rules = counter_size(problem) * len(problem.states)
    seconds = _JSON_SECONDS_PER_CHOICE * rules * len(problem.queries.of_signal)
    kept_seconds = min(seconds, _MOST_JSON_SHARE * clock.remaining)
    return clock.part(1.0, at_most=clock.remaining - kept_seconds)


def time_for_solving(
    problem: Problem, clock: Deadline, time_limit: float, *, resamples: int | None
) -> Deadline:
    """Return the part of a clock that leaves time for a `SolveSummary`."""
    if time_limit == math.inf:
        return clock.part(1.0)
    if _is_resampled(problem, resamples):
        kept_seconds = _KEPT_SHARE_FOR_RESAMPLES * time_limit
    else:
        kept_seconds = min(_KEPT_SHARE * time_limit, _MOST_KEPT_SECONDS)
    return clock.part(1.0, at_most=clock.remaining - kept_seconds)


class SolveSummary:
    """What `work_out` has found so far about a solution. It stays usable if that is broken off.

    Attributes
    ----------
    facts : dict
        Plain data for JSON, beside the solution's own.
    on_memory, on_averages, on_uncertainty : list of str
        Sentences on what memory would add, on the limits that hold only on average, and on how
        far an estimated problem can be trusted.
    on_policy : list of Passage
        A policy with memory in words: its schedule, or its lottery.
    """

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self.facts: dict[str, Any] = {"problem": solution.problem.name}
        self.long_run_share: float | None = None
        self.baselines: dict[str, Baseline] = {}
        self.on_memory: list[str] = []
        self.on_averages: list[str] = []
        self.on_uncertainty: list[str] = []
        self.on_policy: list[Passage] = []

    def work_out(
        self,
        clock: Deadline,
        *,
        in_words: bool,
        resamples: int | None,
        seed: int,
        executor: Executor | None,
    ) -> None:
        """Find each part within the clock. Those that are only sentences need `in_words`."""
        solution = self.solution
        resampled = _is_resampled(solution.problem, resamples)
        self.long_run_share = quick_long_run_share(solution, clock)
        self.facts["long_run_share"] = self.long_run_share
        self._describe_policy(clock)
        if in_words:
            self.on_averages = on_typical_averages(solution, clock.part(_AVERAGES_SHARE))
            share = _MEMORY_SHARE_BEFORE_RESAMPLES if resampled else _MEMORY_SHARE
            self.on_memory = on_memory(solution, clock.part(share))
        if solution.policy is None:
            return
        if not clock.interrupted:
            share = _BASELINES_SHARE_BEFORE_RESAMPLES if resampled else _BASELINES_SHARE
            self._find_baselines(clock.part(share))
        if resampled:
            self._resample(clock, resamples, seed, executor)

    def _describe_policy(self, clock: Deadline) -> None:
        solution = self.solution
        self.on_policy = policy_in_words(solution, clock)
        if solution.schedule:
            self.facts["schedule"] = solution.schedule
        if can_value_groups(solution, clock) and solution.lottery:
            self.facts["lottery"] = [asdict(group) for group in solution.lottery]

    def _find_baselines(self, clock: Deadline) -> None:
        solution = self.solution
        model = model_of(solution)
        self.baselines = baselines(
            model, _BASELINE_TIME_LIMIT, confidence=solution.confidence, clock=clock
        )
        self.facts["baselines"] = {name: found.to_dict() for name, found in self.baselines.items()}

    def _resample(
        self, clock: Deadline, resamples: int | None, seed: int, executor: Executor | None
    ) -> None:
        from toc_opt.answers.resampling import uncertainty_or_reason

        intervals, self.on_uncertainty = uncertainty_or_reason(
            self.solution, resamples, seed=seed, executor=executor, clock=clock
        )
        if intervals is None:
            self.facts |= {"uncertainty": None, "notes": self.on_uncertainty}
        else:
            self.facts |= {"uncertainty": intervals.to_dict(), "notes": []}
