"""Solving a POMDP: exactly where it is small, and otherwise with two bounds, anytime."""

import math
from contextlib import suppress

import numpy as np

from toc_opt.core.gaps import Verdict
from toc_opt.core.informed import doomed
from toc_opt.core.optimum import GainingLoopError
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError, UnsuitableError, listing
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.solvers.planner.belief_mdp import BeliefMdp
from toc_opt.solvers.planner.blocks import Compiled
from toc_opt.solvers.planner.lower import Lower
from toc_opt.solvers.planner.point_based import PointBased
from toc_opt.solvers.planner.pruning import TooManyError, exact_bounds
from toc_opt.solvers.planner.upper import Upper
from toc_opt.support.arrays import FloatArray

_MOST_EXACT_STATES = 16
_FINE_GAP = 1e-7
"""What "exact" means. The search goes on to this gap for as long as that is quick."""

_STEPS_FOR_BELIEF_MDP = 1e3
_QUICK_PLACES = 256
_PLACES_TO_CLEAR_A_LOOP = 2048


def _refusal(pomdp: Pomdp, shares: FloatArray) -> UnsuitableError:
    """Return the error for a loop that gains, given its share of each (state, action)."""
    rows = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > 0)]
    steps = [
        f"{pomdp.actions[action]} in {pomdp.states[state]}"
        for state, action in zip(*np.divmod(rows, len(pomdp.actions)), strict=True)
    ]
    return UnsuitableError(
        f"the loop of {listing(steps)} can go on for ever and gains each time, so the value "
        "has no bound; " + ("give a discount below 1" if pomdp.discount == 1 else "make it cost")
    )


class Planning:
    """Both bounds of one POMDP, and the order in which the methods work on them."""

    def __init__(self, model: Compiled, deadline: Deadline, gap: float) -> None:
        self.model, self.measure, self.gap = model, model.dynamics.measure, gap
        self.reports, self.deadline = deadline, deadline.part(0.95)
        self.lower = Lower(model, deadline.part(0.3))
        self.upper: Upper | None = None
        self.beliefs: BeliefMdp | None = None
        self.bound = math.inf

    def bounds(self) -> list[float]:
        bounds = [self.bound, self.model.dynamics.crude_bound]
        bounds += [self.upper.at_start()] if self.upper else []
        return bounds + ([self.beliefs.bound] if self.beliefs else [])

    def verdict(self, gap: float) -> Verdict:
        return self.measure.verdict(*self.lower.at_start(), self.bounds(), gap)

    def allowed(self, gap: float = math.inf) -> float:
        return self.measure.allowance(*self.lower.at_start(), min(gap, self.gap))

    def closed(self, gap: float = math.inf) -> bool:
        """Report progress, and return whether the gap asked for, and this one, are met."""
        verdict = self.verdict(min(gap, self.gap))
        ends = not doomed(verdict.value)
        self.reports.report(verdict.value if ends else None, verdict.bound)
        return ends and verdict.status == "optimal"

    def run(self, method: str, seed: int) -> str:
        """Improve the bounds until they meet or the time is up; return the method that did it."""
        model, pomdp, deadline = self.model, self.model.pomdp, self.deadline
        try:
            with suppress(LostDigitsError):
                self.upper = Upper.informed(model, deadline)
        except GainingLoopError as loop:
            self._clear(loop)
            return "the MDP over beliefs"
        if pomdp.discount > 1 - 1 / _STEPS_FOR_BELIEF_MDP or not self.upper:
            self.beliefs = BeliefMdp(self.lower, self.upper)
            while not self.closed(_FINE_GAP) and len(self.beliefs.places) < _QUICK_PLACES:
                if not self._grown():
                    break
            if self.closed(_FINE_GAP):
                return "the MDP over beliefs"
        small = (
            max(len(block.states) for block in model.blocks) <= _MOST_EXACT_STATES
            and len(pomdp.states) <= 200
        )
        if method == "exact" or (method == "auto" and small and not pomdp.queries):
            self._prune(deadline.part(0.25, 2.0) if method == "auto" else deadline.part(0.9))
            if self.closed():
                return "incremental pruning"
        points = self.upper and PointBased(self.lower, self.upper, self.allowed, seed)
        while not self.closed() and not deadline.passed:
            began, grown = deadline.elapsed, self._grown()
            if points and not self.closed() and not doomed(self.lower.at_start()[0]):
                points.run(
                    deadline.part(1, deadline.elapsed - began if grown else math.inf), self.closed
                )
            if not grown:
                break
        return "point-based" if points else "the MDP over beliefs"

    def _grown(self) -> bool:
        """Improve the MDP over beliefs, if there is one and it can be."""
        beliefs = self.beliefs
        if not beliefs or (beliefs.places and (self.deadline.passed or not beliefs.can_grow)):
            return False
        try:
            beliefs.improve(self.deadline)
        except GainingLoopError as loop:
            raise _refusal(self.model.pomdp, beliefs.by_state(loop)) from None
        return True

    def _clear(self, loop: GainingLoopError) -> None:
        """Solve despite a loop that gains if the state is known, or else raise it.

        That takes a search of every belief, to show that no real agent can follow the loop.
        """
        self.beliefs = beliefs = BeliefMdp(self.lower, None)
        while len(beliefs.places) < _PLACES_TO_CLEAR_A_LOOP and self._grown():
            pass
        if not beliefs.complete:
            raise _refusal(self.model.pomdp, loop.course.weights.T @ loop.visits) from None

    def _prune(self, deadline: Deadline) -> None:
        with suppress(TooManyError):
            for bound in exact_bounds(self.lower, lambda: self.allowed(_FINE_GAP), deadline):
                self.bound = min(self.bound, bound)
                if self.closed(_FINE_GAP) or (self.closed() and self.deadline.elapsed > 1):
                    return
