"""Solving a POMDP: exactly where it is small, and otherwise with two bounds, anytime.

The methods start in this order, and stop as soon as the gap is closed.

1. The fast informed bound gives a first upper bound.
2. Where the discount is near 1, a small MDP over beliefs is solved.
3. A small POMDP is solved by incremental pruning.
4. Point-based rounds follow. Between them, any of the first three that can still improve gets a
   turn whenever its work has fallen behind a set share of theirs.

Counted work decides when one gives way to the next. The deadline only stops them.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from toc_opt.core.gaps import Verdict
from toc_opt.core.informed import doomed
from toc_opt.core.optimum import GainingLoopError
from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import LostDigitsError, UnsuitableError, listing
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.solvers.planner.belief_mdp import BeliefMdp
from toc_opt.solvers.planner.blocks import CompiledPomdp
from toc_opt.solvers.planner.lower import LowerBound
from toc_opt.solvers.planner.meter import WorkMeter
from toc_opt.solvers.planner.point_based import PointBased
from toc_opt.solvers.planner.pruning import IncrementalPruning
from toc_opt.solvers.planner.upper import UpperBound, informed_bounds
from toc_opt.support.arrays import FloatArray

_INFORMED = "the informed bound"
_BELIEF_MDP = "the MDP over beliefs"
_PRUNING = "incremental pruning"
_POINT_BASED = "point-based"

_SHARES = {_INFORMED: 0.25, _BELIEF_MDP: 1.0, _PRUNING: 0.5}
"""The work that each method gets, as a share of what the point-based rounds have had."""

_SEARCH_SHARE = 0.95
"""The rest of the time is kept back, to write the controller in."""

_INFORMED_TURN = 1e8
"""The work of one turn. On all but large POMDPs, the informed bound settles in the first."""

_BELIEF_MDP_DISCOUNT = 0.999
"""Above this, backups take thousands of steps to carry a value round a loop."""

_QUICK_PLACES = 256
"""The MDP over beliefs grows to this size before any other method is tried."""

_PLACES_TO_CLEAR_A_LOOP = 2048

_MOST_EXACT_BLOCK = 16
_MOST_EXACT_STATES = 200
"""Unless it is asked for, pruning is tried only within these sizes."""

_PRUNING_TURNS = (2e8, 4e8, 8e8)
"""The work of each turn that it then gets. The first is enough for the classic small POMDPs."""

_FINE_GAP = 1e-7
_REFINING_WORK = 1e9
"""What "exact" means. Pruning goes on from the gap asked for to this one, within so much work."""


class Planning:
    """Both bounds of one POMDP, and the order in which the methods work on them.

    Parameters
    ----------
    deadline : Deadline
        Stops the work, and hears of its progress.
    gap : float
        The relative gap at which a controller is optimal.

    Attributes
    ----------
    method : str
        The method that is at work, or that was the last.
    finished : bool
        Whether the search has ended by its own verdict: the gap is closed or no method can go on.
    stop : Stop
        Why `run` last returned. It is "limit" if the gap is open and there was time left.
    """

    def __init__(self, model: CompiledPomdp, deadline: Deadline, gap: float) -> None:
        self.model = model
        self.gap = gap
        self._report = deadline.report
        self._deadline = deadline.part(_SEARCH_SHARE)
        self._meter = WorkMeter()
        self._meter.add(  # for the compiling
            calls=2000 + 100 * len(model.blocks) + 500 * len(model.pomdp.actions),
            entries=200 * model.outcome_count,
        )
        self.lower = LowerBound(model, self._meter, self._deadline)
        self.upper: UpperBound | None = None
        self.method = _POINT_BASED
        self.finished = False
        self.stop: Stop = "limit"
        self._informed: Iterator[FloatArray] | None = None
        self._belief_mdp: BeliefMdp | None = None
        self._pruning: IncrementalPruning | None = None
        self._pruning_turns: list[float] = []
        self._spent: dict[str, float] = defaultdict(float)
        self._steps: Iterator[None] | None = None
        self._ended = False

    @property
    def work(self) -> float:
        """All the work so far, with that of setting up."""
        return self._meter.work

    @property
    def has_policy(self) -> bool:
        """Whether the lower bound holds a controller that surely ends."""
        value, _ = self.lower.at_start()
        return not doomed(value)

    def bounds(self) -> list[float]:
        """Return each method's bound on the net value at the start."""
        bounds = [self.model.mdp.crude_bound]
        if self._pruning:
            bounds.append(self._pruning.bound)
        if self.upper:
            bounds.append(self.upper.at_start())
        if self._belief_mdp:
            bounds.append(self._belief_mdp.bound)
        return bounds

    def verdict(self, gap: float) -> Verdict:
        value, gross = self.lower.at_start()
        return self.model.mdp.gap_scale.verdict(value, gross, self.bounds(), gap)

    def run(self, method: str = "auto", seed: int = 0, allowance: float = math.inf) -> str:
        """Improve the bounds until they meet or the time is up; return the last method used.

        Parameters
        ----------
        method : {"auto", "exact", "point-based"}
        allowance : float
            Pause after the step in which so much more work is done. The next call goes on from
            there, by the `method` and `seed` of the first, so pauses change nothing in the result.
        """
        if self._ended:
            return self.method
        if self._steps is None:
            self._steps = self._schedule(method, seed)
        work_limit = self.work + allowance
        for _ in self._steps:
            if self.work >= work_limit:
                break
        else:
            self._ended = True
        self.stop = self._deadline.stop("converged" if self._ended and self._closed() else "limit")
        self.finished = self._ended and self.stop in ("converged", "limit")
        return self.method

    def _allowed_gap(self, gap: float = math.inf) -> float:
        """Return the distance between the bounds that is within the gap asked for, and this one."""
        value, gross = self.lower.at_start()
        return self.model.mdp.gap_scale.allowance(value, gross, min(gap, self.gap))

    def _closed(self, gap: float = math.inf) -> bool:
        """Report progress, and return whether the gap asked for, and this one, are met."""
        verdict = self.verdict(min(gap, self.gap))
        self._meter.add(calls=30)
        if doomed(verdict.value):
            self._report(None, verdict.bound)
            return False
        self._report(verdict.value, verdict.bound)
        return verdict.status == "optimal"

    def _schedule(self, method: str, seed: int) -> Iterator[None]:
        """Run the methods in their order, and yield wherever the work can pause."""
        try:
            self._start_upper_bound()
        except GainingLoopError as loop:
            yield from self._clear_loop(loop)
            return
        self._tighten_informed_bound()
        yield
        if self.model.pomdp.discount > _BELIEF_MDP_DISCOUNT or not self.upper:
            yield from self._solve_few_beliefs()
            if self._closed(_FINE_GAP):
                return
        if method == "exact":
            self._pruning_turns = [math.inf]
        elif method == "auto" and self._suits_pruning():
            self._pruning_turns = list(_PRUNING_TURNS)
        yield from self._take_turns(seed)
        yield from self._refine()

    def _start_upper_bound(self) -> None:
        """Set `upper`, unless no finite informed bound can be proved."""
        informed = informed_bounds(self.model, self._meter, self._deadline)
        try:
            ahead = next(informed, None)
        except LostDigitsError:
            return
        if ahead is not None:
            self.upper = UpperBound(self.model, self._meter, ahead)
            self._informed = informed

    def _tighten_informed_bound(self) -> None:
        """Sweep the informed bound for one turn, or until it settles."""
        if self.upper is None or self._informed is None:
            return
        began = self.work
        tightest = None
        for ahead in self._informed:
            tightest = ahead
            if self.work >= began + _INFORMED_TURN:
                break
        else:
            self._informed = None
        if tightest is not None:
            self.upper.inform(tightest)
        self._spent[_INFORMED] += self.work - began

    def _clear_loop(self, loop: GainingLoopError) -> Iterator[None]:
        """Solve despite a loop that gains if the state is known, or else refuse it.

        That takes a search of every belief, to show that no real agent can follow the loop.
        """
        self.method = _BELIEF_MDP
        self._belief_mdp = BeliefMdp(self.lower, upper=None)
        reached = self._belief_mdp.reached
        while len(reached.places) < _PLACES_TO_CLEAR_A_LOOP and self._can_grow_beliefs():
            self._grow_beliefs()
            yield
        if not reached.complete:
            raise _refusal(self.model.pomdp, loop.weights.on_moves.T @ loop.visits) from None

    def _solve_few_beliefs(self) -> Iterator[None]:
        self.method = _BELIEF_MDP
        self._belief_mdp = BeliefMdp(self.lower, self.upper)
        places = self._belief_mdp.reached.places
        while len(places) < _QUICK_PLACES and self._can_grow_beliefs():
            if self._closed(_FINE_GAP):
                return
            self._grow_beliefs()
            yield

    def _can_grow_beliefs(self) -> bool:
        """Return whether the MDP over beliefs can grow. The first comes even if time is up."""
        if self._belief_mdp is None:
            return False
        reached = self._belief_mdp.reached
        return not reached.places or (reached.can_grow and not self._deadline.passed)

    def _grow_beliefs(self) -> None:
        assert self._belief_mdp is not None
        began = self.work
        try:
            self._belief_mdp.improve(self._deadline)
        except GainingLoopError as loop:
            raise _refusal(self.model.pomdp, self._belief_mdp.loop_shares(loop)) from None
        self._spent[_BELIEF_MDP] += self.work - began

    def _suits_pruning(self) -> bool:
        pomdp = self.model.pomdp
        largest_block = max(len(support.states) for support in self.model.blocks)
        is_small = largest_block <= _MOST_EXACT_BLOCK and len(pomdp.states) <= _MOST_EXACT_STATES
        return is_small and not pomdp.queries

    def _take_turns(self, seed: int) -> Iterator[None]:
        """Give the methods their turns, until the gap is closed or none can go on."""
        points = None
        if self.upper:
            points = PointBased(self.lower, self.upper, self._allowed_gap, seed, self._deadline)
        search_method = _POINT_BASED if points else _BELIEF_MDP
        yield from self._prune()
        closed_by_pruning = self._pruning is not None and self._closed()
        self.method = _PRUNING if closed_by_pruning else search_method
        while not self._closed() and not self._deadline.passed:
            self.method = search_method
            points_can_improve = points is not None and self.has_policy and points.can_improve
            points_work = self._spent[_POINT_BASED] if points_can_improve else math.inf
            due = [name for name in _SHARES if self._spent[name] <= _SHARES[name] * points_work]
            if _INFORMED in due and self._informed is not None:
                self._tighten_informed_bound()
            elif _BELIEF_MDP in due and self._can_grow_beliefs():
                self._grow_beliefs()
            elif _PRUNING in due and self._pruning_turns:
                yield from self._prune()
            elif points and points_can_improve:
                yield from self._point_based_round(points)
            else:
                return
            yield

    def _point_based_round(self, points: PointBased) -> Iterator[None]:
        began = self.work
        for _ in points.next_round():
            self._closed()  # which reports the progress
            yield
        self._spent[_POINT_BASED] += self.work - began

    def _prune(self) -> Iterator[None]:
        """Give pruning its next turn, if it has one, or as much of it as closes the gap."""
        if not self._pruning_turns:
            return
        if self._pruning is None:
            self._pruning = IncrementalPruning(
                self.lower, lambda: self._allowed_gap(_FINE_GAP), self._deadline
            )
        self.method = _PRUNING
        began = self.work
        for _ in self._pruning.iterations(self._pruning_turns.pop(0)):
            if self._closed():
                break
            yield
        self._spent[_PRUNING] += self.work - began
        if not self._pruning.can_improve:
            self._pruning_turns.clear()

    def _refine(self) -> Iterator[None]:
        """Go on with pruning from the gap asked for to the fine one, if it has come that far."""
        if self._pruning is None or self.method != _PRUNING or self._closed(_FINE_GAP):
            return
        for _ in self._pruning.iterations(_REFINING_WORK):
            if self._closed(_FINE_GAP):
                return
            yield


def _refusal(pomdp: Pomdp, shares: FloatArray) -> UnsuitableError:
    """Return the error for a loop that gains, given its share of each (state, action)."""
    rows = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > 0)]
    states, actions = np.divmod(rows, len(pomdp.actions))
    steps = [
        f"{pomdp.actions[action]} in {pomdp.states[state]}"
        for state, action in zip(states, actions, strict=True)
    ]
    remedy = "give a discount below 1" if pomdp.discount == 1 else "make it cost"
    return UnsuitableError(
        f"the loop of {listing(steps)} can go on for ever and gains each time, so the value "
        f"has no bound; {remedy}"
    )
