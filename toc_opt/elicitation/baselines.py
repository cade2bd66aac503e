"""The two values that an elicitation's optimum lies between: with no queries, and knowing all."""

from typing import NamedTuple

import numpy as np

from toc_opt.core.criteria import Criterion
from toc_opt.core.gaps import Verdict
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.elicitation.model import Elicitation
from toc_opt.pomdps.controller import Controller
from toc_opt.pomdps.pomdp import joint_label
from toc_opt.solvers.planner.gap_scale import PlannerGapScale
from toc_opt.support.arrays import FloatArray, IntArray

_PROVED_GAP = 1e-7
_SOLVE_TOLERANCE = 1e-12
"""A baseline is shown only if it is proved to the first gap. The solves aim far inside that."""

_QUICK_HYPOTHESES = 20
"""So many are solved whatever the deadline. After that, the largest reward gives the bound."""


class _BaselineTotals(NamedTuple):
    """A policy's net value and gross total, as `PlannerGapScale` takes them, and a bound."""

    value: float
    gross: float
    bound: float


class Baselines:
    """The MDPs with the expected reward (Obs. 2), and with each hypothesis known.

    Attributes
    ----------
    action : ndarray of shape (states,)
        The best policy with no queries.
    no_queries, full_knowledge : float, optional
        The two optima, where they were proved in time.
    bound : float
        On every policy, less the constant of `gap_scale`.
    """

    def __init__(self, problem: Elicitation, deadline: Deadline) -> None:
        self.problem = problem
        self._steps = 1 / (1 - problem.discount)
        possible = problem.prior > 0
        self.gap_scale = PlannerGapScale(problem.reward[possible], self._steps, same_steps=True)
        prior = problem.prior[possible]
        rewards = problem.reward[possible] - self.gap_scale.offset
        allowed = np.ones(rewards.shape[1:], dtype=bool)
        criterion = Criterion(problem.discount)
        self._mdp = Mdp.plain(criterion, problem.start, problem.transition, allowed)
        self.action, self._silent = self._optimum(np.tensordot(prior, rewards, 1), deadline)
        informed = self._knowing_the_hypothesis(prior, rewards, deadline)
        self.no_queries = self._if_proved(self._silent)
        self.full_knowledge = self._if_proved(informed)
        self.bound = informed.bound

    def verdict(self, gap: float) -> Verdict:
        """Return what is proved of the policy with no queries, among all policies."""
        return self.gap_scale.verdict(self._silent.value, self._silent.gross, [self.bound], gap)

    def controller(self) -> Controller:
        """Return the policy with no queries, which has a node for each state."""
        problem = self.problem
        labels = [joint_label(state) for state in problem.states]
        moves = problem.transition[np.arange(len(labels)) * len(problem.actions) + self.action]

        def links_to(states: IntArray) -> dict[str, int]:
            return {labels[state]: state for state in states.tolist()}

        return Controller(
            actions=tuple(problem.actions[action] for action in self.action),
            onward=tuple(map(links_to, np.split(moves.indices, moves.indptr[1:-1]))),
            start=links_to(np.flatnonzero(problem.start)),
        )

    def rules(self) -> tuple[tuple[str, str, str, float], ...]:
        """Return the policy with no queries, as `Elicited.rules` gives a policy."""
        problem = self.problem
        possible = " or ".join(np.array(problem.hypotheses)[problem.prior > 0])
        return tuple(
            (joint_label(state), possible, problem.actions[action], 1.0)
            for state, action in zip(problem.states, self.action, strict=True)
        )

    def _optimum(self, reward: FloatArray, deadline: Deadline) -> tuple[IntArray, _BaselineTotals]:
        best = optimise(self._mdp, Stream(reward), deadline, _SOLVE_TOLERANCE)
        action = best.weights.policy.action[:, 0]
        earned = reward[np.arange(len(action)), action]
        value = float(self._mdp.start @ best.chain.values(earned))
        gross = float(self._mdp.start @ best.chain.values(np.abs(earned)))
        return action, _BaselineTotals(value, gross, best.bound)

    def _knowing_the_hypothesis(
        self, prior: FloatArray, rewards: FloatArray, deadline: Deadline
    ) -> _BaselineTotals:
        """Return the mean of the hypotheses' own optima."""
        by_hypothesis = []
        for solved, reward in enumerate(rewards):
            if solved > _QUICK_HYPOTHESES and deadline.passed:
                least = float(reward.min()) * self._steps
                most = float(reward.max()) * self._steps
                totals = _BaselineTotals(value=least, gross=0.0, bound=most)
            else:
                _, totals = self._optimum(reward, deadline)
            by_hypothesis.append(totals)
        return _BaselineTotals(*(prior @ np.array(by_hypothesis)).tolist())

    def _if_proved(self, totals: _BaselineTotals) -> float | None:
        verdict = self.gap_scale.verdict(totals.value, totals.gross, [totals.bound], _PROVED_GAP)
        return verdict.value if verdict.status == "optimal" else None
