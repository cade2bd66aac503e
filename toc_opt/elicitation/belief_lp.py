"""With noise-free queries few beliefs can be reached, and occupation over them is an LP."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.criteria import Criterion
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.elicitation.model import Elicitation
from toc_opt.errors import UnsuitableError
from toc_opt.models.program import Columns, Program, Rows
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.solvers.planner.blocks import Compiled, OutOfTimeError
from toc_opt.solvers.planner.gap_scale import PlannerGapScale
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr
from toc_opt.tables.table import Labels

MOST_BELIEFS = 50_000
_MOST_PRICES = 200


@dataclass(frozen=True, eq=False)
class BeliefGraph:
    """The MDP over reachable beliefs. A *choice* is an action or a useful query at one of them.

    Attributes
    ----------
    beliefs : list of (states, probabilities) in the POMDP
    node, action, reward : ndarray of shape (choices,)
        The reward is less the offset of `measure`.
    onward : sparse array of shape (choices, beliefs), discounted
    """

    problem: Elicitation
    pomdp: Pomdp
    measure: PlannerGapScale
    beliefs: list[tuple[IntArray, FloatArray]]
    start: FloatArray
    node: IntArray
    action: IntArray
    reward: FloatArray
    onward: Sparse

    @property
    def asks(self) -> FloatArray:
        return self.pomdp.is_query[self.action].astype(float)

    def situation(self, node: int) -> tuple[str, str]:
        """Return a belief's context, and the hypotheses that it still allows."""
        states, weights = self.beliefs[node]
        hypotheses = self.problem.hypotheses
        return context_of(self.problem, self.pomdp, int(states[0])), " or ".join(
            hypotheses[s % len(hypotheses)] for s in states[weights > 0]
        )

    def program(self, budget: float | None) -> Program:
        """Return Eq. 6 over beliefs, with at most `budget` queries a step."""
        count, steps = len(self.beliefs), 1 / (1 - self.problem.discount)
        contexts, allowed = zip(*map(self.situation, range(count)), strict=True)
        index = {"state": Labels.of(contexts), "hypotheses": Labels.of(allowed)}
        choices = {name: axis[self.node] for name, axis in index.items()} | {
            "action": Labels(self.action, self.pomdp.actions)
        }
        leaving = csr(1.0, self.node, np.arange(len(self.node)), (count, len(self.node)))
        rows = [Rows("flow", index, sparse.csr_array(leaving - self.onward.T), self.start)]
        if budget is not None:
            rows.append(
                Rows("budget", {}, sparse.csr_array(self.asks[None, :]), budget * steps, False)
            )
        reward, total = self.reward + self.measure.offset * (1 - self.asks), self._longest
        return Program(reward, [Columns("takes", choices, each=total, total=total)], rows)

    @property
    def _longest(self) -> float:
        """A useful query rules a hypothesis out, so there are fewer queries than hypotheses."""
        return 1 / (1 - self.problem.discount) + len(self.problem.hypotheses)

    def _mdp(self, usable: BoolArray) -> Mdp:
        shape = len(self.beliefs), len(self.pomdp.actions)
        allowed = np.zeros(shape, dtype=bool)
        allowed[self.node[usable], self.action[usable]] = True
        rows = self.node * shape[1] + self.action
        moves = csr(1.0, rows, np.arange(len(rows)), (allowed.size, len(rows))) @ self.onward
        ending = np.tile(1 - self.pomdp.discounts, shape[0])
        ending[~allowed.ravel()] = 1
        return Mdp.plain(Criterion(1, longest=self._longest), self.start, moves, allowed, ending)

    def _priced(self, mdp: Mdp, price: float, deadline: Deadline) -> tuple[FloatArray, float]:
        """Return the occupation of the best policy at a price per query, and a bound."""
        reward = np.zeros((len(self.beliefs), len(self.pomdp.actions)))
        reward[self.node, self.action] = self.reward - price * self.asks
        best = optimise(mdp, Stream(reward), deadline, 1e-12)
        chosen = best.course.strategy.action[self.node, 0] == self.action
        return best.chain.visits(self.start)[self.node] * chosen, best.bound

    def solved(self, budget: float, deadline: Deadline) -> tuple[FloatArray, float]:
        """Return the best occupation of the choices within a budget, and a bound on its reward.

        The LP has one row beside the flows, so its optimum mixes two policies that are both best
        at that row's price. Each price tried is the one at which the last two tie.
        """
        limit, asks = budget / (1 - self.problem.discount), self.asks
        mdp = self._mdp(asks >= 0)
        over, bound = self._priced(mdp, 0.0, deadline)
        if over @ asks <= limit:
            return over, bound
        under, silent = self._priced(self._mdp(asks == 0), 0.0, deadline)
        if limit == 0:
            return under, silent
        for _ in range(_MOST_PRICES):
            price = float((over - under) @ self.reward / ((over - under) @ asks))
            if deadline.passed or not 0 < price < math.inf:
                break
            occupation, most = self._priced(mdp, price, deadline)
            bound, net = min(bound, most + price * limit), self.reward - price * asks
            if (occupation - under) @ net <= 1e-13 * (occupation + under) @ np.abs(net):
                break
            over, under = (occupation, under) if occupation @ asks > limit else (over, occupation)
        share = (limit - under @ asks) / ((over - under) @ asks) * (1 - 1e-14)
        return share * over + (1 - share) * under, bound


def context_of(problem: Elicitation, pomdp: Pomdp, state: int) -> str:
    """Return the part of a POMDP state that the agent sees."""
    hypothesis = joint_label(problem.hypotheses[state % len(problem.hypotheses)])
    return pomdp.states[state][: -len(hypothesis) - 1]


def belief_graph(problem: Elicitation, deadline: Deadline | None = None) -> BeliefGraph:
    """Return the reachable beliefs of a problem whose queries are noise-free.

    Raises `OutOfTimeError` if they are many and the deadline runs out.
    """
    pomdp = problem.pomdp_within(deadline := deadline or Deadline())
    if not all((observe.data == 1).all() for observe in pomdp.observe):
        raise UnsuitableError(
            "a budget and the LP need noise-free queries, and these are noisy; raise their "
            "cost instead"
        )
    model = Compiled(UnderlyingMdp(pomdp, deadline), deadline)
    beliefs: list[tuple[int, FloatArray]] = []
    number: dict[tuple[int, bytes], int] = {}

    def reach(block: int, weighted: FloatArray) -> int:
        key = block, (weighted > 0).tobytes()
        if key not in number:
            if len(beliefs) == MOST_BELIEFS:
                raise UnsuitableError(
                    f"over {MOST_BELIEFS:,} beliefs can be reached, which is the limit for the LP"
                )
            number[key] = len(beliefs)
            beliefs.append((block, weighted / weighted.sum()))
        return number[key]

    roots = [(reach(block, weighted), weighted.sum()) for _, block, weighted in model.roots]
    choices: list[tuple[int, int, float]] = []
    links = []
    for node, (block, belief) in enumerate(beliefs):  # grows as beliefs are reached
        if node > 100 and deadline.passed:
            raise OutOfTimeError
        own = model.blocks[block]
        parts = [part[0] for part in own.successors(belief[None])]
        following = [row for part in parts for row in part]
        possible = np.array([row.any() for row in following], dtype=bool)
        for action in np.flatnonzero(own.barred == 0):
            branches = np.flatnonzero(possible & (own.action == action))
            if len(branches) > 1 or not pomdp.is_query[action]:
                links += [
                    (following[b].sum(), len(choices), reach(int(own.target[b]), following[b]))
                    for b in branches
                ]
                choices.append((node, int(action), float(belief @ own.reward[:, action])))
    node, action, reward = np.array(choices).T
    weight, choice, target = np.array(links).reshape(-1, 3).T
    start = np.bincount([at for at, _ in roots], [p for _, p in roots], len(beliefs)).astype(float)
    kept = [
        (model.blocks[block].states[belief > 0], belief[belief > 0]) for block, belief in beliefs
    ]
    return BeliefGraph(
        problem=problem,
        pomdp=pomdp,
        measure=model.dynamics.measure,
        beliefs=kept,
        start=start,
        node=node.astype(int),
        action=action.astype(int),
        reward=reward,
        onward=csr(weight, choice, target, (len(choices), len(beliefs))),
    )
