"""A POMDP's states as an MDP: where episodes end, how long they last, and what a chain earns.

At discount 1 only policies that surely end have a value. An episode ends by the probability that a
row lacks, or on reaching a *goal*: a state that leads to no reward and no such row. The POMDP of a
problem, which has a first observation and such rows, ends only where the problem says.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.chains.endless import cut_off_endless
from toc_opt.chains.graph import ChoiceGraph, reachable
from toc_opt.chains.resolvent import Resolvent
from toc_opt.core.criteria import WELL_CONDITIONED_STEPS, Criterion
from toc_opt.core.informed import DOOMED, doomed
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.solvers.planner.gap_scale import PlannerGapScale
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, row_sums, scale_rows

_ROW_ROUNDING = 1e-13
"""A row that lacks less than this sums to one, but for rounding."""

_SAME_STEPS = 1e-13
"""Policies whose steps agree to this share take the same steps, but for rounding."""

_SOLVE_ROUNDING = 1e-12
"""A residual above this share of its own row's terms is corrected by a second solve."""


class UnderlyingMdp:
    """What planning needs of a POMDP, apart from its observations.

    Attributes
    ----------
    moves : list of sparse arrays of shape (states, states)
        For each action, what can happen, less the discount that `full` takes. A move into a goal is
        stored as a zero, since a controller needs a rule for it.
    ongoing : ndarray of shape (states,)
        Those that the start leads to, and that are no goals.
    full : Mdp
        That of an agent who knows the state.
    ending : ndarray of shape (states, actions)
        The chance of ending, with the discount counted as one.
    gap_scale : PlannerGapScale
    reward : ndarray of shape (states, actions)
        Less the offset of `gap_scale`.
    finest : float
        The size of the smallest of those that is not zero.
    """

    def __init__(self, pomdp: Pomdp, deadline: Deadline) -> None:
        self.pomdp = pomdp
        moves = [_only_rows(move, pomdp.allowed[:, a]) for a, move in enumerate(pomdp.transition)]
        lacking = 1 - np.column_stack([row_sums(move) for move in moves])
        lacking[~pomdp.allowed | (lacking <= _ROW_ROUNDING)] = 0
        reached, ongoing = _reached_and_ongoing(pomdp, moves, lacking)
        self.ongoing = ongoing
        self.moves = [_only_rows(move, reached) for move in moves]
        taken = pomdp.allowed & ongoing[:, None]

        # Queries take no discount. Where there are any, it goes into the other actions' moves.
        discount = 1.0 if pomdp.queries else pomdp.discount
        survival = pomdp.discounts if pomdp.queries else np.ones(len(pomdp.actions))
        stopping = lacking + np.column_stack([move @ ~ongoing for move in self.moves])
        stopping = np.where(taken, 1 - survival + survival * stopping, 1.0)
        for move, factor in zip(self.moves, survival, strict=True):
            move.data *= factor * ongoing[move.indices]
        self.ending = 1 - discount + discount * stopping
        self.full = Mdp.plain(
            Criterion(discount, longest=self._steps_by_discount()),
            pomdp.start,
            self._moves_by_state_and_action(),
            pomdp.allowed | ~ongoing[:, None],
            stopping.ravel(),
        )

        is_step = taken & ~pomdp.is_query
        if pomdp.discount < 1 and not lacking[ongoing].any():
            steps = float(pomdp.start.sum()) / (1 - pomdp.discount)
            same_steps = True
        else:
            steps, same_steps = self._count_steps(is_step, deadline)
        self.gap_scale = PlannerGapScale(pomdp.reward[is_step], steps, same_steps=same_steps)
        self.reward = np.where(taken, pomdp.reward - self.gap_scale.offset * is_step, 0.0)
        sizes = np.abs(self.reward[self.reward != 0])
        self.finest = float(sizes.min()) if sizes.size else 1.0

    @property
    def most_steps(self) -> float:
        """A bound on the discounted actions and queries from any state; it may be infinite."""
        return self.full.criterion.most_steps

    @cached_property
    def preferred_actions(self) -> IntArray:
        """The actions by their mean reward, best first, and then the queries."""
        return np.lexsort((-self.reward.sum(axis=0), self.pomdp.is_query))

    @cached_property
    def crude_bound(self) -> float:
        """The bound that the largest reward gives, at no cost in time."""
        pomdp = self.pomdp
        high = float(self.reward.max(initial=0))
        if high == 0:
            return 0.0
        only_steps_earn = (self.reward[:, pomdp.is_query] <= 0).all()
        steps = self.most_steps
        if pomdp.discount < 1 and only_steps_earn:
            steps = 1 / (1 - pomdp.discount)
        return high * steps * float(pomdp.start.sum())

    def blind_policy(self, action: int) -> tuple[FloatArray, IntArray]:
        """Return the values of taking an action wherever it is allowed, and each state's choice."""
        allowed = self.pomdp.allowed
        states = np.arange(len(allowed))
        choice = np.where(allowed[:, action], action, allowed.argmax(axis=1))
        chain = self.full.moves[states * allowed.shape[1] + choice] * self.full.criterion.discount
        values = self.chain_values(chain, self.reward[states, choice], self.ending[states, choice])
        return values, choice

    def chain_values(self, chain: Sparse, earned: FloatArray, ending: FloatArray) -> FloatArray:
        """Return the totals of a discounted chain; `DOOMED` where it may never end.

        So is every total that a linear solve has too few digits for.
        """
        lost = doomed(earned)
        if lost.any() or self.most_steps == math.inf:
            ending_chain = cut_off_endless(chain, ending, hopeless=lost)
            chain = ending_chain.moves
            ending = ending_chain.ending
            lost = ending_chain.lost
        if lost.all():
            return np.full(len(earned), DOOMED)
        try:
            totals = self._totals(chain, np.where(lost, 0.0, earned), ending)
        except LostDigitsError:
            return np.full(len(earned), DOOMED)
        return np.where(lost, DOOMED, totals)

    def _totals(self, chain: Sparse, earned: FloatArray, ending: FloatArray) -> FloatArray:
        leak = ending if self.most_steps > WELL_CONDITIONED_STEPS else None
        resolvent = Resolvent(chain, 1.0, leak=leak)
        totals = resolvent.values(earned)
        # An iterative solve spreads the rounding of a huge penalty over the small totals.
        residual = earned + chain @ totals - totals
        rounding = _SOLVE_ROUNDING * (np.abs(earned) + chain @ np.abs(totals))
        residual[np.abs(residual) <= rounding] = 0
        return totals + resolvent.values(residual) if residual.any() else totals

    def _moves_by_state_and_action(self) -> Sparse:
        states, actions = self.pomdp.reward.shape
        by_state = np.arange(states * actions).reshape(actions, states).T.ravel()
        rows = sparse.vstack(self.moves, format="csr")[by_state]
        rows.eliminate_zeros()
        return rows

    def _steps_by_discount(self) -> float:
        """Return the bound on steps that the discount gives, unless queries can go on for ever."""
        pomdp = self.pomdp
        if pomdp.discount == 1:
            return math.inf
        queries = [self.moves[query] for query in np.flatnonzero(pomdp.is_query)]
        can_ask_again = np.ones(len(pomdp.states), dtype=bool)
        for in_a_row in range(pomdp.queries + 1):
            can_ask_again = np.any([move @ can_ask_again > 0 for move in queries], axis=0)
            if not can_ask_again.any():
                return (in_a_row + 1) / (1 - pomdp.discount)
        return math.inf

    def _count_steps(self, is_step: BoolArray, deadline: Deadline) -> tuple[float, bool]:
        """Return the most steps from the start, and whether every policy takes as many."""
        if self.full.criterion.open_ended and self._can_go_on_for_ever():
            return math.inf, False
        try:
            if self.full.criterion.open_ended and not deadline.passed:
                self._bound_steps_from_anywhere(deadline)
            if not deadline.passed:
                most = self._best_total(np.where(is_step, 1.0, 0.0), deadline)
                fewest = -self._best_total(np.where(is_step, -1.0, 0.0), deadline)
                if not deadline.passed:
                    return most, most - fewest <= _SAME_STEPS * most
        except LostDigitsError:
            return math.inf, False
        return 1.0, False  # out of time: the fewest there could be, which makes no gap look small

    def _can_go_on_for_ever(self) -> bool:
        states, actions = self.pomdp.reward.shape
        graph = ChoiceGraph(
            np.repeat(np.arange(states), actions), self.full.moves, self.full.ending
        )
        return bool(graph.end_components(np.ones(states * actions, dtype=bool)).any())

    def _bound_steps_from_anywhere(self, deadline: Deadline) -> None:
        """Give the criterion of `full` a bound on the actions and queries from any state."""
        anywhere = replace(self.full, start=np.ones(len(self.pomdp.states)))
        ceiling = optimise(anywhere, Stream(np.ones((1, 1))), deadline).upper_values
        longest = math.inf if ceiling is None else float(ceiling.max())
        self.full = replace(self.full, criterion=replace(self.full.criterion, longest=longest))

    def _best_total(self, amounts: FloatArray, deadline: Deadline) -> float:
        best = optimise(self.full, Stream(amounts), deadline, _SAME_STEPS)
        return float(self.full.start @ best.values)


def _only_rows(matrix: Sparse, kept: BoolArray) -> Sparse:
    """Return a copy with only some rows filled."""
    rows = scale_rows(sparse.csr_array(matrix), kept.astype(float)).copy()
    rows.eliminate_zeros()
    return rows


def _reached_and_ongoing(
    pomdp: Pomdp, moves: list[Sparse], lacking: FloatArray
) -> tuple[BoolArray, BoolArray]:
    """Return the states that the start can lead to, and those of them that are no goals."""
    edges: Sparse = sum(moves[1:], moves[0])
    reached = reachable(edges, pomdp.start > 0)
    problem_says_where_it_ends = pomdp.first is not None and lacking.any()
    if pomdp.discount < 1 or problem_says_where_it_ends:
        return reached, reached
    earns = pomdp.allowed & (pomdp.reward != 0)
    eventful = (earns | (lacking > 0)).any(axis=1)
    return reached, reached & reachable(edges.T, eventful)
