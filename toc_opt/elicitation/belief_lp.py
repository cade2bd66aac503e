"""With noise-free queries few beliefs can be reached, and occupation over them is an LP.

A noise-free response only rules hypotheses out, so a belief is known by those that it allows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from toc_opt.core.criteria import Criterion
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.elicitation.model import Elicitation, ElicitationPomdp, reduced_to_pomdp
from toc_opt.errors import UnsuitableError
from toc_opt.models.blocks import Columns, Rows
from toc_opt.models.program import Program
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.solvers.planner.blocks import CompiledPomdp, OutOfTimeError
from toc_opt.solvers.planner.gap_scale import PlannerGapScale
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr
from toc_opt.tables.table import Labels

MOST_BELIEFS = 50_000

_QUICK_BELIEFS = 100
"""So many are explored whatever the deadline."""

_MOST_PRICES = 200

_WIDE_RADIUS = 1e3
"""Each solve is exact and starts afresh, so the master need not keep its prices near the last."""

_SOLVE_TOLERANCE = 1e-12
_CLOSED_GAP = 1e-11
"""Each MDP is solved to the first share of its total, and the LP to the second. Both are far finer
than any gap that can be asked for."""

_JUST_INSIDE = 1e-14
"""The share of the budget that a mixture leaves unused, so that rounding does not take it over."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _BeliefPolicy(Proposal):
    """A deterministic policy, as its discounted visits to each choice."""

    occupation: FloatArray


@dataclass(frozen=True, eq=False)
class BeliefGraph:
    """The MDP over reachable beliefs. A *choice* is an action or a useful query at one of them.

    Attributes
    ----------
    beliefs : list of (states, probabilities) in the POMDP
    start : ndarray of shape (beliefs,)
    node, action, reward : ndarray of shape (choices,)
        The node is the choice's belief. The reward is less the offset of `gap_scale`.
    onward : sparse array of shape (choices, beliefs), discounted
    """

    reduced: ElicitationPomdp
    gap_scale: PlannerGapScale
    beliefs: list[tuple[IntArray, FloatArray]]
    start: FloatArray
    node: IntArray
    action: IntArray
    reward: FloatArray
    onward: Sparse

    @property
    def pomdp(self) -> Pomdp:
        return self.reduced.pomdp

    @property
    def asks(self) -> FloatArray:
        """One for each choice that is a query, and otherwise zero."""
        return self.pomdp.is_query[self.action].astype(float)

    @property
    def steps(self) -> float:
        return 1 / (1 - self.pomdp.discount)

    @property
    def _most_choices(self) -> float:
        """A useful query rules a hypothesis out, so there are fewer queries than hypotheses."""
        return self.steps + len(self.reduced.hypotheses)

    def situation(self, node: int) -> tuple[str, str]:
        """Return a belief's context, and the hypotheses that it still allows."""
        states, chances = self.beliefs[node]
        return self.reduced.context(states), " or ".join(self.reduced.belief(states, chances))

    def program(self, budget: float | None) -> Program:
        """Return Eq. 6 over beliefs, with at most `budget` queries a step."""
        beliefs = len(self.beliefs)
        choices = len(self.node)
        contexts, allowed = zip(*map(self.situation, range(beliefs)), strict=True)
        belief_index = {"state": Labels.of(contexts), "hypotheses": Labels.of(allowed)}
        choice_index = {name: axis[self.node] for name, axis in belief_index.items()}
        choice_index["action"] = Labels(self.action, self.pomdp.actions)
        leaving = csr(1.0, self.node, np.arange(choices), (beliefs, choices))
        rows = [Rows("flow", belief_index, sparse.csr_array(leaving - self.onward.T), self.start)]
        if budget is not None:
            asks = sparse.csr_array(self.asks[None, :])
            rows.append(Rows("budget", {}, asks, budget * self.steps, equal=False))
        reward = self.reward + self.gap_scale.offset * (1 - self.asks)
        columns = Columns("takes", choice_index, each=self._most_choices, total=self._most_choices)
        return Program(reward, [columns], rows)

    def solved(self, budget: float, deadline: Deadline) -> tuple[FloatArray, float]:
        """Return the best occupation of the choices within a budget, and a bound on its reward.

        The LP has one row beside the flows, so its optimum mixes two policies that are both best
        at that row's price. The master finds them, starting from the best policies with free
        queries and with none.
        """
        limits = np.array([budget / (1 - self.pomdp.discount)])
        no_price = np.zeros(1)
        mdp = self._mdp(usable=np.ones(len(self.node), dtype=bool))
        free = self._best_policy(mdp, no_price, deadline)
        if free.use[0] <= limits[0]:
            return free.occupation, free.ceiling
        silent = self._best_policy(self._mdp(usable=self.asks == 0), no_price, deadline)
        if budget == 0:
            return silent.occupation, silent.ceiling

        tying_price = max(free.reward - silent.reward, 0.0) / free.use
        master = RestrictedMaster[_BeliefPolicy](
            limits, least_sizes=np.zeros(2), prices=tying_price, radius=_WIDE_RADIUS
        )
        # The ceiling of `silent` holds only for policies that never ask.
        master.proposals += [free, replace(silent, prices=None)]
        rounds = master.rounds(
            lambda prices: [self._best_policy(mdp, prices, deadline)], _MOST_PRICES
        )
        for solution in rounds:
            open_gap = master.bound - solution.reward
            is_closed = solution.unhindered and open_gap <= _CLOSED_GAP * master.sizes[0]
            if is_closed or deadline.passed:
                break
        mixture = master.best_mixture()
        if mixture is None:
            return silent.occupation, master.bound
        occupation = mixture.weights @ np.array([policy.occupation for policy in master.proposals])
        use = occupation @ self.asks
        most_use = limits[0] * (1 - _JUST_INSIDE)
        if use > most_use:
            share = most_use / use
            occupation = share * occupation + (1 - share) * silent.occupation
        return occupation, master.bound

    def _mdp(self, usable: BoolArray) -> Mdp:
        """Return the MDP in which only some choices can be made."""
        beliefs = len(self.beliefs)
        actions = len(self.pomdp.actions)
        allowed = np.zeros((beliefs, actions), dtype=bool)
        allowed[self.node[usable], self.action[usable]] = True
        rows = self.node * actions + self.action
        row_of_choice = csr(1.0, rows, np.arange(len(rows)), (allowed.size, len(rows)))
        ending = np.tile(1 - self.pomdp.discounts, beliefs)
        ending[~allowed.ravel()] = 1
        criterion = Criterion(1, longest=self._most_choices)
        return Mdp.plain(criterion, self.start, row_of_choice @ self.onward, allowed, ending)

    def _best_policy(self, mdp: Mdp, prices: FloatArray, deadline: Deadline) -> _BeliefPolicy:
        """Return the best policy when each query costs the one price more."""
        reward = np.zeros((len(self.beliefs), len(self.pomdp.actions)))
        reward[self.node, self.action] = self.reward - prices[0] * self.asks
        best = optimise(mdp, Stream(reward), deadline, _SOLVE_TOLERANCE)
        chosen = best.weights.policy.action[self.node, 0] == self.action
        occupation = best.chain.visits(self.start)[self.node] * chosen
        amounts = np.array([self.reward, self.asks])
        return _BeliefPolicy(
            occupation=occupation,
            totals=amounts @ occupation,
            gross=np.abs(amounts) @ occupation,
            prices=prices,
            ceiling=best.bound,
        )


def belief_graph(problem: Elicitation, deadline: Deadline | None = None) -> BeliefGraph:
    """Return the reachable beliefs of a problem whose queries are noise-free.

    Raises `OutOfTimeError` if they are many and the deadline runs out.
    """
    deadline = deadline or Deadline()
    reduced = reduced_to_pomdp(problem, deadline)
    if not all((observe.data == 1).all() for observe in reduced.pomdp.observe):
        raise UnsuitableError(
            "a budget and the LP need noise-free queries, and these are noisy; raise their "
            "cost instead"
        )
    model = CompiledPomdp(UnderlyingMdp(reduced.pomdp, deadline), deadline)
    search = _BeliefSearch(model)
    roots = [search.reach(root.block, root.belief) for root in model.roots]
    for node, (block, belief) in enumerate(search.beliefs):  # grows as beliefs are reached
        if node > _QUICK_BELIEFS and deadline.passed:
            raise OutOfTimeError
        search.add_choices(node, block, belief)
    count = len(search.beliefs)
    nodes, actions, rewards = np.array(search.choices).T
    weight, choice, target = np.array(search.links).reshape(-1, 3).T
    return BeliefGraph(
        reduced=reduced,
        gap_scale=model.mdp.gap_scale,
        beliefs=[
            (model.blocks[block].states[belief > 0], belief[belief > 0])
            for block, belief in search.beliefs
        ],
        start=np.bincount(roots, [root.belief.sum() for root in model.roots], count).astype(float),
        node=nodes.astype(int),
        action=actions.astype(int),
        reward=rewards,
        onward=csr(weight, choice, target, (len(nodes), count)),
    )


class _BeliefSearch:
    """Gathers the beliefs, their choices and the links from those.

    Attributes
    ----------
    beliefs : list of (block, belief)
    choices : list of (node, action, reward)
    links : list of (discounted chance, choice, next node)
    """

    def __init__(self, model: CompiledPomdp) -> None:
        self.model = model
        self.beliefs: list[tuple[int, FloatArray]] = []
        self.choices: list[tuple[int, int, float]] = []
        self.links: list[tuple[float, int, int]] = []
        self._nodes: dict[tuple[int, bytes], int] = {}

    def reach(self, block: int, weighted: FloatArray) -> int:
        """Return the node of a weighted belief, which is added if it is new."""
        key = (block, (weighted > 0).tobytes())
        if key not in self._nodes:
            if len(self.beliefs) == MOST_BELIEFS:
                raise UnsuitableError(
                    f"over {MOST_BELIEFS:,} beliefs can be reached, which is the limit for the LP"
                )
            self._nodes[key] = len(self.beliefs)
            self.beliefs.append((block, weighted / weighted.sum()))
        return self._nodes[key]

    def add_choices(self, node: int, block: int, belief: FloatArray) -> None:
        """Add each allowed action, and each query whose response is in doubt."""
        support = self.model.blocks[block]
        successors = support.successors_by_branch(belief)
        possible = np.array([successor.any() for successor in successors], dtype=bool)
        for action in support.allowed_actions.tolist():
            branches = np.flatnonzero(possible & (support.action == action))
            if self.model.pomdp.is_query[action] and len(branches) <= 1:
                continue
            for branch in branches:
                next_node = self.reach(int(support.target[branch]), successors[branch])
                self.links.append((successors[branch].sum(), len(self.choices), next_node))
            self.choices.append((node, action, float(belief @ support.reward[:, action])))
