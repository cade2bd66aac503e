"""With noise-free queries few beliefs can be reached, and occupation over them is an LP."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, Sparse, csr, ratio
from toc_opt.core.linear import Resolvent
from toc_opt.elicitation.model import Elicitation
from toc_opt.errors import UnsuitableError
from toc_opt.models.program import Columns, Program, Rows
from toc_opt.planning.blocks import Compiled
from toc_opt.planning.pomdp import joint_label
from toc_opt.tables.table import Labels

MOST_BELIEFS = 50_000


@dataclass(frozen=True, eq=False)
class BeliefGraph:
    """The MDP over reachable beliefs. A *choice* is an action or a useful query at one of them.

    Attributes
    ----------
    beliefs : list of (states, probabilities) in the POMDP
    node, action, reward : ndarray of shape (choices,)
    onward : sparse array of shape (choices, beliefs), discounted
    """

    problem: Elicitation
    beliefs: list[tuple[IntArray, FloatArray]]
    start: FloatArray
    node: IntArray
    action: IntArray
    reward: FloatArray
    onward: Sparse

    @property
    def asks(self) -> FloatArray:
        return self.problem.pomdp.is_query[self.action].astype(float)

    def situation(self, node: int) -> tuple[str, str]:
        """Return a belief's context, and the hypotheses that it still allows."""
        states, weights = self.beliefs[node]
        hypotheses = self.problem.hypotheses
        return context_of(self.problem, int(states[0])), " or ".join(
            hypotheses[s % len(hypotheses)] for s in states[weights > 0]
        )

    def program(self, budget: float | None) -> Program:
        """Return Eq. 6 over beliefs, with at most `budget` queries a step."""
        count, steps = len(self.beliefs), 1 / (1 - self.problem.discount)
        contexts, allowed = zip(*map(self.situation, range(count)), strict=True)
        index = {"state": Labels.of(contexts), "hypotheses": Labels.of(allowed)}
        choices = {name: axis[self.node] for name, axis in index.items()} | {
            "action": Labels(self.action, self.problem.pomdp.actions)
        }
        leaving = csr(1.0, self.node, np.arange(len(self.node)), (count, len(self.node)))
        rows = [Rows("flow", index, sparse.csr_array(leaving - self.onward.T), self.start)]
        if budget is not None:
            rows.append(
                Rows("budget", {}, sparse.csr_array(self.asks[None, :]), budget * steps, False)
            )
        # A useful query rules a hypothesis out, so there are fewer queries than hypotheses.
        total = steps + len(self.problem.hypotheses)
        return Program(self.reward, [Columns("takes", choices, each=total, total=total)], rows)

    def evaluated(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the policy that chooses in proportion to weights, and its exact occupation."""
        idle = np.bincount(self.node, weights) <= 0
        weights = weights + idle[self.node] * (self.action == 0)
        policy = ratio(weights, np.bincount(self.node, weights)[self.node])
        chain = (
            csr(policy, self.node, np.arange(len(policy)), self.onward.shape[::-1]) @ self.onward
        )
        return policy, Resolvent(chain, 1.0).visits(self.start)[self.node] * policy


def context_of(problem: Elicitation, state: int) -> str:
    """Return the part of a POMDP state that the agent sees."""
    hypothesis = joint_label(problem.hypotheses[state % len(problem.hypotheses)])
    return problem.pomdp.states[state][: -len(hypothesis) - 1]


def noise_free(problem: Elicitation) -> bool:
    return all((observe.data == 1).all() for observe in problem.pomdp.observe)


def belief_graph(problem: Elicitation) -> BeliefGraph:
    """Return the reachable beliefs of a problem whose queries are noise-free."""
    if not noise_free(problem):
        raise UnsuitableError(
            "a budget and the LP need noise-free queries, and these are noisy; raise their "
            "cost instead"
        )
    model = Compiled(problem.pomdp)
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
        own = model.blocks[block]
        parts = [part[0] for part in own.successors(belief[None])]
        following = [row for part in parts for row in part]
        possible = np.array([row.any() for row in following], dtype=bool)
        for action in np.flatnonzero(own.barred == 0):
            branches = np.flatnonzero(possible & (own.action == action))
            if len(branches) > 1 or not problem.pomdp.is_query[action]:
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
        problem,
        kept,
        start,
        node.astype(int),
        action.astype(int),
        reward,
        csr(weight, choice, target, (len(choices), len(beliefs))),
    )
