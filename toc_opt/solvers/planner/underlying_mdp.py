"""A POMDP's states as an MDP: where episodes end, how long they last, and what a chain is worth.

At discount 1 only policies that surely end have a value. An episode ends by the probability that a
row lacks, or on reaching a *goal*: a state that leads to no reward and no such row. The POMDP of a
problem, which has a first observation and such rows, ends only where the problem says.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import ChoiceGraph, reachable
from toc_opt.chains.resolvent import Resolvent
from toc_opt.core.criteria import Criterion
from toc_opt.core.informed import DOOMED, doomed
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.solvers.planner.gap_scale import PlannerGapScale
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, row_sums, scale_rows


class UnderlyingMdp:
    """What planning needs of a POMDP, apart from its observations.

    Attributes
    ----------
    moves : list of sparse arrays of shape (states, states)
        For each action, what can happen, less the discount that `full` takes. A move into a goal is
        stored as a zero, since a controller needs a rule for it.
    full : Mdp
        That of an agent who knows the state.
    ending : ndarray of shape (states, actions)
        The chance of ending, with the discount counted as one.
    reward : ndarray of shape (states, actions)
        Less the offset of `measure`.
    finest : float
        The size of the smallest of those that is not zero.
    """

    def __init__(self, pomdp: Pomdp, deadline: Deadline) -> None:
        self.pomdp, (size, count), allowed = pomdp, pomdp.reward.shape, pomdp.allowed
        moves = [_rows(move, allowed[:, a]) for a, move in enumerate(pomdp.transition)]
        short = 1 - np.column_stack([row_sums(move) for move in moves])
        short *= allowed & (short > 1e-13)
        edges = sum(moves[1:], moves[0])
        going = reached = reachable(edges, pomdp.start > 0)
        if pomdp.discount == 1 and (pomdp.first is None or not short.any()):
            eventful = (allowed & (pomdp.reward != 0) | (short > 0)).any(axis=1)
            going = reached & reachable(edges.T, eventful)
        discount, factors = (1.0, pomdp.discounts) if pomdp.queries else (pomdp.discount, 1.0)
        self.moves, taken = [_rows(move, reached) for move in moves], allowed & going[:, None]
        stops = short + np.column_stack([move @ ~going for move in self.moves])
        stops = np.where(taken, 1 - factors + factors * stops, 1.0)
        for move, factor in zip(self.moves, np.broadcast_to(factors, count), strict=True):
            move.data *= factor * going[move.indices]
        rows = sparse.vstack(self.moves, format="csr")
        rows = rows[np.arange(size * count).reshape(count, size).T.ravel()]
        rows.eliminate_zeros()
        self.ending = 1 - discount + discount * stops
        criterion = Criterion(discount, longest=self._longest())
        self.full = Mdp.plain(
            criterion, pomdp.start, rows, allowed | ~going[:, None], stops.ravel()
        )
        counted = taken & ~pomdp.is_query
        if pomdp.discount < 1 and not short[going].any():
            steps, same = float(pomdp.start.sum()) / (1 - pomdp.discount), True
        else:
            steps, same = self._count_steps(counted, deadline)
        self.measure = PlannerGapScale(pomdp.reward[counted], steps, same)
        self.reward = np.where(taken, pomdp.reward - self.measure.offset * counted, 0.0)
        sizes = np.abs(self.reward[self.reward != 0])
        self.finest = float(sizes.min()) if sizes.size else 1.0

    @property
    def most_steps(self) -> float:
        """A bound on the discounted actions and queries from any state; it may be infinite."""
        return self.full.criterion.most_steps

    @cached_property
    def liked(self) -> IntArray:
        """The actions by their mean reward, best first, and then the queries."""
        return np.lexsort((-self.reward.sum(axis=0), self.pomdp.is_query))

    def _longest(self) -> float:
        """Return the bound on steps that the discount gives, unless queries can go on for ever."""
        pomdp = self.pomdp
        asking, queries = np.ones(len(pomdp.states), bool), np.flatnonzero(pomdp.is_query)
        for in_a_row in range((pomdp.queries + 1) * (pomdp.discount < 1)):
            asking = np.any([self.moves[query] @ asking > 0 for query in queries], axis=0)
            if not asking.any():
                return (in_a_row + 1) / (1 - pomdp.discount)
        return math.inf

    def _count_steps(self, counted: BoolArray, deadline: Deadline) -> tuple[float, bool]:
        """Return the most steps from the start, and whether every policy takes as many."""
        full, (size, count) = self.full, counted.shape
        if full.criterion.open_ended:
            graph = ChoiceGraph(np.repeat(np.arange(size), count), full.moves, full.ending)
            if graph.end_components(np.ones(size * count, dtype=bool)).any():
                return math.inf, False
        try:
            if full.criterion.open_ended and not deadline.passed:
                anywhere = replace(full, start=np.ones(size))
                ceiling = optimise(anywhere, Stream(np.ones((1, 1))), deadline).ceiling
                longest = math.inf if ceiling is None else float(ceiling.max())
                self.full = full = replace(full, criterion=replace(full.criterion, longest=longest))
            totals = []
            for sign in (1, -1) if not deadline.passed else ():
                best = optimise(full, Stream(np.where(counted, float(sign), 0.0)), deadline, 1e-13)
                totals.append(sign * float(full.start @ best.values))
        except LostDigitsError:
            return math.inf, False
        if deadline.passed:
            return 1.0, False  # the fewest there could be, which makes no gap look small
        return totals[0], totals[0] - totals[1] <= 1e-13 * totals[0]

    def worth(self, chain: Sparse, earned: FloatArray, ending: FloatArray) -> FloatArray:
        """Return the totals of a discounted chain; `DOOMED` where it may never end.

        So is every total that a linear solve has too few digits for.
        """
        lost, values = doomed(earned), np.full(len(earned), DOOMED)
        if self.most_steps == math.inf:
            lost |= ~reachable(chain.T, ending > 0)
        if lost.any():
            lost = reachable(chain.T, lost)
            chain, earned, ending = chain[~lost][:, ~lost], earned[~lost], ending[~lost]
        if lost.all():
            return values
        try:
            solver = Resolvent(chain, 1.0, leak=ending if self.most_steps > 1e4 else None)
            totals = solver.values(earned)
            # An iterative solve spreads the rounding of a huge penalty over the small totals.
            error = earned + chain @ totals - totals
            error *= np.abs(error) > 1e-12 * (np.abs(earned) + chain @ np.abs(totals))
            values[~lost] = totals + solver.values(error) if error.any() else totals
        except LostDigitsError:
            return values
        return values

    def repeating(self, action: int) -> tuple[FloatArray, IntArray]:
        """Return the worth of taking an action wherever it is allowed, and each state's choice."""
        allowed, states = self.pomdp.allowed, np.arange(len(self.reward))
        choice = np.where(allowed[:, action], action, allowed.argmax(axis=1))
        chain = self.full.moves[states * allowed.shape[1] + choice] * self.full.criterion.discount
        return self.worth(chain, self.reward[states, choice], self.ending[states, choice]), choice

    @cached_property
    def crude_bound(self) -> float:
        """The bound that the largest reward gives, at no cost in time."""
        pomdp = self.pomdp
        high = float(self.reward.max(initial=0))
        discounted = pomdp.discount < 1 and (self.reward[:, pomdp.is_query] <= 0).all()
        steps = 1 / (1 - pomdp.discount) if discounted else self.most_steps
        return high and high * steps * float(pomdp.start.sum())


def _rows(matrix: Sparse, kept: BoolArray) -> Sparse:
    """Return a copy with only some rows filled."""
    rows = scale_rows(sparse.csr_array(matrix), kept.astype(float)).copy()
    rows.eliminate_zeros()
    return rows
