"""Refitting an estimated problem to resamples of its log, and solving those quickly."""

import numpy as np

from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import Solution, remembers
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.learning.counts import Counts
from toc_opt.learning.fitting import ProblemFitter
from toc_opt.learning.handover import HandoverFitter
from toc_opt.models.extension import Extension
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray

RESAMPLING_FAILURES = (ValueError, ArithmeticError, RuntimeError, MemoryError, OSError)
"""Bad counts, a singular system, a lost worker and the like. None may cost a solved policy."""

_FOLDS = 5
"""A resample without replacement leaves out one block in so many."""

_FEWEST_BLOCKS = 2 * _FOLDS

_AGREEMENT = 1e-6
"""Tables further than this from a refit of their counts were edited, and not just rounded."""

_MANY_RESAMPLES = 100
_FEW_RESAMPLES = 30
_MOST_ENTRIES_FOR_MANY = 20_000
"""A fresh problem with fewer transitions than this is quick enough to solve for many resamples."""

_QUICK_STARTS = 2
_QUICK_NODES = 200
"""The effort of a quick solve: starts of an ascent, or nodes of an integer program."""

_QUICK_GAP = 1e-2
"""For a user's model, or a deterministic policy on a nonconvex problem: proof takes most time."""


class Resampler:
    """Refits an estimated problem to resamples of its own counts.

    The log is held as *blocks* of whole episodes, and a resample takes each block some times.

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
        self.problem = problem
        self.seed = seed
        self.blocks = np.unique(counts.block)
        fitter_class = HandoverFitter if counts.obeyed else ProblemFitter
        self.fitter = fitter_class(
            counts=counts,
            pair_state=problem.pair_state,
            pair_advice=problem.says.argmax(axis=1),
            persistent=problem.draw is None,
            human=problem.humans[0],
            ask_effects=problem.layers > 1,
        )
        if not _same_tables(self.fitted(None), problem):
            raise InputError(
                "the tables no longer agree with the counts they were estimated from; remove "
                "the table 'counts'"
            )
        if len(self.blocks) < _FEWEST_BLOCKS:
            raise InputError(
                f"the log is too short to resample: it has {len(self.blocks)} rows or episodes"
            )

    @property
    def usual_count(self) -> int:
        """How many resamples to take where the user does not say."""
        fresh = self.problem.draw is not None
        small = self.problem.transition.nnz < _MOST_ENTRIES_FOR_MANY
        return _MANY_RESAMPLES if fresh and small else _FEW_RESAMPLES

    def fitted(self, times: FloatArray | None, rules: Options | None = None) -> Problem:
        """Return the problem with each block taken so many `times`, under other `rules` if any."""
        problem = self.problem
        return self.fitter.problem(problem.discount, rules or problem.rules, problem.name, times)

    def times(self, number: int) -> FloatArray:
        """Return how often resample `number` draws each block, with replacement."""
        random = np.random.default_rng([self.seed, number])
        return self._times_among(random.choice(self.blocks, len(self.blocks)))

    def kept(self, number: int) -> FloatArray:
        """Return 1 for each block, but 0 for the fifth that resample `number` leaves out."""
        random = np.random.default_rng([self.seed, number, 1])
        shuffled = random.permutation(self.blocks)
        return self._times_among(shuffled[len(shuffled) // _FOLDS :])

    @property
    def leverage(self) -> float:
        """The blocks that `kept` keeps for each that it leaves out."""
        return len(self.blocks) / (len(self.blocks) // _FOLDS) - 1

    def _times_among(self, drawn: np.ndarray) -> FloatArray:
        return np.bincount(drawn, minlength=self.blocks.max() + 1).astype(float)


def _same_tables(refit: Problem, problem: Problem) -> bool:
    return bool(
        np.allclose(refit.reward, problem.reward, rtol=_AGREEMENT)
        and np.allclose(refit.initial, problem.initial, rtol=_AGREEMENT)
        and abs(refit.transition - problem.transition).max() <= _AGREEMENT
    )


def carried_over(
    extension: Extension | None, problem: Problem, resample: Problem
) -> Extension | None:
    """Return a model's extension for a resample, unless that lacks the variables of some advice."""
    if extension is None:
        return None
    from toc_opt.answers.extended import same_variables

    return extension if same_variables(problem, resample, extension) else None


def quick_solution(
    problem: Problem, budget: float, deadline: Deadline, *, extension: Extension | None = None
) -> Solution:
    """Return a good solution soon, with no attempt at a proof where that is hard."""
    fresh = problem.reduced.core.fresh
    if extension is not None:
        backend = "auto" if fresh or problem.rules.deterministic else "local"
        settings = Settings(deadline, _QUICK_GAP)
        return solve_within(problem, budget, backend, settings, extension=extension)
    if problem.rules.deterministic:
        gap = DEFAULT_GAP if fresh else _QUICK_GAP
        options = {} if remembers(problem) else {"mip_max_nodes": _QUICK_NODES}
        return solve_within(problem, budget, "auto", Settings(deadline, gap, options))
    if fresh:
        return solve_within(problem, budget, "auto", Settings(deadline))
    settings = Settings(deadline, options={"starts": _QUICK_STARTS})
    return solve_within(problem, budget, "local", settings)
