"""The MDP over the beliefs met so far, which settles loops that backups alone never would.

A backup cannot lower a bound round a free loop, nor turn policies that never end into one that
does. The MDP solver does both. An episode that reaches the frontier ends there with a given value:
the lower bound gives a controller, and the upper bound a tighter one. Where only finitely many
beliefs matter, this is the whole proof.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from toc_opt.chains.graph import reachable
from toc_opt.core.criteria import Criterion
from toc_opt.core.informed import doomed
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError, Optimum
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError, NoValueError
from toc_opt.solvers.planner.blocks import OutOfTimeError
from toc_opt.solvers.planner.linking import LinkedNodes, new_node_code
from toc_opt.solvers.planner.lower import LowerBound
from toc_opt.solvers.planner.reached_beliefs import ReachedBeliefs
from toc_opt.solvers.planner.upper import UpperBound
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, csr

_QUICK_LINKS = 20_000
"""The first MDP is solved whatever the deadline if it is so small, to have a policy that ends."""

_BELIEFS_AT_ONCE = 256

_POINTS_PASSED_ON = 200
"""The upper bound gets only the most visited places, since each point slows its evaluation."""

_SOLVE_TOLERANCE = 1e-12
"""Far finer than any gap that can be asked for."""

_VISITS_TOLERANCE = 1e-6
"""Enough to rank the frontier."""

_WORK_PER_LINK = 1000
"""Building the MDP and solving it take about as long as touching so many entries for each link."""


class BeliefMdp:
    """Improves both bounds by solving the MDP over ever more of the `reached` beliefs.

    Attributes
    ----------
    bound : float
        On the value at the start.
    """

    def __init__(self, lower: LowerBound, upper: UpperBound | None) -> None:
        self.lower = lower
        self.upper = upper
        self.model = lower.model
        self.meter = lower.meter
        self.bound = math.inf
        self.reached = ReachedBeliefs(self.model, self.meter, upper)
        self._actions = len(self.model.pomdp.actions)
        self._links = self.reached.links()

    def improve(self, deadline: Deadline) -> None:
        """Grow, then solve for a controller and for a bound.

        Raises
        ------
        GainingLoopError
            If a policy gains without limit; see `loop_shares`.
        NoValueError
            If it is proved that no policy surely ends.
        """
        is_first = not self.reached.places
        self.reached.grow(deadline)
        self._links = self.reached.links()
        if is_first and len(self._links.row) <= _QUICK_LINKS:
            deadline = Deadline()
        place = self.reached.place_of()
        with suppress(OutOfTimeError):
            self._improve_lower(place, deadline)
            if self.upper or self.reached.complete:
                with suppress(LostDigitsError):
                    self._improve_upper(place, deadline)

    def loop_shares(self, loop: GainingLoopError) -> FloatArray:
        """Return a loop's share of each (state, action)."""
        shares = np.zeros(self.model.pomdp.reward.shape)
        numbers = list(self.reached.places)
        for place in np.flatnonzero(loop.visits):
            block, belief = self.reached.beliefs[numbers[place]]
            action = loop.weights.policy.action[place, 0]
            shares[self.model.blocks[block].states, action] += loop.visits[place] * belief
        return shares.ravel()

    def _at_beliefs(
        self, where: BoolArray, find: Callable[[int, FloatArray], np.ndarray], deadline: Deadline
    ) -> FloatArray:
        """Return a number for some of the beliefs, given a function of a block and its beliefs."""
        results = np.zeros(len(where))
        for block, numbers in self.reached.by_block(np.flatnonzero(where)).items():
            for first in range(0, len(numbers), _BELIEFS_AT_ONCE):
                if deadline.passed:
                    raise OutOfTimeError
                batch = numbers[first : first + _BELIEFS_AT_ONCE]
                results[batch] = find(block, self.reached.stacked(batch))
        return results

    def _mdp(self, place: IntArray, frontier_values: FloatArray) -> tuple[Mdp, Stream]:
        """Return the MDP with each belief at its place or, if it has none, ending with its value.

        One more place, which is never left, stands for the beliefs whose value is doomed.
        """
        reached = self.reached
        links = self._links
        dead_end = len(reached.places)
        rows = (dead_end + 1) * self._actions
        nothing = np.zeros(self._actions)
        reward = np.array([*reached.rewards, nothing])
        ending = np.array([*reached.endings, nothing]).ravel()
        allowed = np.array([*reached.barred, nothing]) == 0

        target = np.where((place < 0) & doomed(frontier_values), dead_end, place)[links.belief]
        leaves = target < 0
        final_reward = links.weight[leaves] * frontier_values[links.belief[leaves]]
        reward += np.bincount(links.row[leaves], final_reward, rows).reshape(reward.shape)
        ending += np.bincount(links.row[leaves], links.weight[leaves], rows)
        moves = csr(
            np.append(links.weight[~leaves], np.ones(self._actions)),
            np.append(links.row[~leaves], np.arange(rows - self._actions, rows)),
            np.append(target[~leaves], np.full(self._actions, dead_end)),
            (rows, dead_end + 1),
        )
        start = np.bincount(place[reached.roots], reached.root_chances, dead_end + 1).astype(float)
        return Mdp.plain(Criterion(1), start, moves, allowed, ending), Stream(reward)

    def _solve(self, place: IntArray, frontier_values: FloatArray, deadline: Deadline) -> Optimum:
        mdp, reward = self._mdp(place, frontier_values)
        self.meter.add(calls=3000, entries=_WORK_PER_LINK * len(self._links.row))
        return optimise(mdp, reward, deadline, _SOLVE_TOLERANCE)

    def _at_roots(self, place: IntArray) -> FloatArray:
        """Return how many roots are at each place of the MDP."""
        size = len(self.reached.places) + 1
        return np.bincount(place[self.reached.roots], minlength=size).astype(float)

    def _improve_upper(self, place: IntArray, deadline: Deadline) -> None:
        """Solve with the frontier at its upper bound, and go next where that policy goes."""
        upper = self.upper
        if upper:
            frontier_values = self._at_beliefs(place < 0, upper.value, deadline)
        else:
            frontier_values = np.zeros(len(place))
        best = self._solve(place, frontier_values, deadline)
        self.bound = min(self.bound, best.bound)
        start = self._at_roots(place)
        visits = best.chain.visits(start, None, _VISITS_TOLERANCE)
        self._rank_frontier(place, best.weights.on_moves.T @ visits)
        if upper is None or best.upper_values is None or deadline.passed:
            return
        numbers = list(self.reached.places)
        used = reachable(best.chain.chain, start > 0)
        for at in np.argsort(-visits)[:_POINTS_PASSED_ON]:
            if used[at]:
                block, belief = self.reached.beliefs[numbers[at]]
                upper.tighten(block, belief, float(best.upper_values[at]))

    def _rank_frontier(self, place: IntArray, row_visits: FloatArray) -> None:
        """Give each belief of the frontier the priority of how often a policy arrives at it."""
        links = self._links
        arrivals = np.bincount(links.belief, row_visits[links.row] * links.weight, len(place))
        arrivals[place >= 0] = 0
        most = arrivals.max()
        for number in np.flatnonzero(arrivals > 0).tolist():
            self.reached.enqueue(number, arrivals[number] / most)

    def _improve_lower(self, place: IntArray, deadline: Deadline) -> None:
        """Solve with the frontier at its best nodes, and add the policy as a controller."""
        frontier_values = self._at_beliefs(place < 0, self.lower.value, deadline)
        frontier_rows = self._at_beliefs(place < 0, self.lower.best, deadline).astype(int)
        controllers = []

        def find_controller(place: IntArray) -> None:
            best = self._solve(place, frontier_values, deadline)
            controllers.append(self._linked_nodes(place, frontier_rows, best))

        try:
            find_controller(place)
        except GainingLoopError:
            raise
        except NoValueError:
            pass  # with more places, or with stand-ins, a policy may yet end
        stranded = doomed(frontier_values)
        if stranded.any():
            # A loop that gains only among stand-ins proves nothing, so it is passed over too.
            with suppress(NoValueError, OutOfTimeError):
                find_controller(self._with_stand_ins(place, stranded, deadline))
        for controller in controllers:
            self.lower.link(controller)

    def _with_stand_ins(self, place: IntArray, stranded: BoolArray, deadline: Deadline) -> IntArray:
        """Return the places, with a similar one for each belief from which no node ends."""
        candidates = self.reached.by_block(np.flatnonzero(place >= 0))

        def nearest(block: int, beliefs: FloatArray) -> IntArray:
            return self._nearest_places(candidates[block], beliefs)

        stand_ins = self._at_beliefs(stranded, nearest, deadline).astype(int)
        return np.where(stranded, stand_ins, place)

    def _nearest_places(self, numbers: list[int], beliefs: FloatArray) -> IntArray:
        """Return the most similar of some places that rules out no more than each belief, or -1."""
        if not numbers:
            return np.full(len(beliefs), -1)
        known = self.reached.stacked(numbers)
        covers = np.sign(beliefs) @ (known == 0).T == 0
        similarity = np.sqrt(beliefs) @ np.sqrt(known).T
        self.meter.add(calls=15, entries=4 * covers.size, products=2 * len(known) * beliefs.size)
        nearest = np.where(covers, similarity, -1).argmax(axis=1)
        places = [self.reached.places[numbers[at]] for at in nearest]
        return np.where(covers.any(axis=1), places, -1)

    def _linked_nodes(
        self, place: IntArray, frontier_rows: IntArray, best: Optimum
    ) -> dict[int, LinkedNodes]:
        """Return a node for each place that a policy comes to."""
        links = self._links
        action = best.weights.policy.action[:, 0]
        used = reachable(best.chain.chain, self._at_roots(place) > 0)
        numbers = np.array(list(self.reached.places))
        groups = self.reached.by_block(numbers[np.flatnonzero(used)])
        code = np.zeros(len(action), dtype=int)
        for group in groups.values():
            code[place[group]] = new_node_code(len(group))
        link_onward = np.where(place < 0, frontier_rows, code[place])[links.belief]
        first_link = np.searchsorted(links.row // self._actions, np.arange(len(action) + 1))
        linked = {}
        for block, group in groups.items():
            onward = np.zeros((len(group), len(self.model.blocks[block].action)), dtype=int)
            for node, at in enumerate(place[group]):
                own_links = slice(first_link[at], first_link[at + 1])
                onward[node, links.branch[own_links]] = link_onward[own_links]
            linked[block] = LinkedNodes(action[place[group]], onward)
        return linked
