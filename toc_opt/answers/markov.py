"""Whether the latest observation tells all that the history does (Defs. 4 and 8).

An *observation* is a state, with the advice where the agent hears it. A history gives a belief over
the hidden value, and what it predicts of the next reward and observation is linear in that belief.
So the search follows only those beliefs that are new directions. Once the beliefs that end in each
observation span all that can, agreement among them is a proof.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.queries import NOBODY
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows

CHANCE_TOLERANCE = 1e-9
"""Chances that are nearer than this are the same. It is far above the rounding in a belief."""


@dataclass(frozen=True)
class Markov:
    """Whether the latest observation tells all that the history does.

    Attributes
    ----------
    holds : bool or None
        None where no difference was found in histories of up to `depth` steps, which is no proof.
    witness : tuple of str
        Where it fails: two histories that end alike, and what differs after them.
    """

    holds: bool | None
    depth: int | None = None
    witness: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.holds is None:
            return f"no difference in histories of up to {self.depth} steps, which is no proof"
        if self.holds:
            return "yes"
        one, other, difference = self.witness
        return f"no: after [{one}] and after [{other}], {difference}"


class _History(NamedTuple):
    """A history of `depth` observations, and its belief over the last state's pairs."""

    words: str
    depth: int
    observation: int
    belief: FloatArray


class _Prediction(NamedTuple):
    """What follows a history, with a row for each of the allowed `actions`.

    Attributes
    ----------
    arrivals : sparse array of shape (actions, pairs)
    outcomes : sparse array of shape (actions, observations + terminal states)
    """

    history: str
    actions: IntArray
    rewards: FloatArray
    arrivals: Sparse
    outcomes: Sparse


def markov_property(problem: Problem, *, hears_advice: bool, most_beliefs: int) -> Markov:
    """Return whether the property holds for an agent that always hears advice, or never does."""
    return _HistorySearch(problem, hears_advice=hears_advice).run(most_beliefs)


class _HistorySearch:
    """A breadth-first search for two histories that end alike and predict differently."""

    def __init__(self, problem: Problem, *, hears_advice: bool) -> None:
        self._problem = problem
        self._hears_advice = hears_advice
        signals = problem.queries.signals()
        is_advice = np.arange(len(signals)) != NOBODY
        heard = is_advice if hears_advice else ~is_advice
        self._signals = [signals[at] for at in np.flatnonzero(heard)]
        self._query = problem.queries.of_signal[heard]
        observations = np.flatnonzero(np.tile(heard, len(problem.states)))
        self._observe = problem.core.signal_matrix[:, observations]
        self._reward_tolerance = CHANCE_TOLERANCE * (np.abs(problem.reward).max() or 1.0)
        self._bases: dict[int, list[FloatArray]] = {}
        self._waiting: deque[_History] = deque()

    def run(self, most_beliefs: int) -> Markov:
        problem = self._problem
        first_predictions: dict[int, _Prediction] = {}
        self._extend("", 1, sparse.csr_array(problem.initial[None, :]))
        for _ in range(most_beliefs):
            if not self._waiting:
                break
            history = self._waiting.popleft()
            prediction = self._predict(history)
            if not len(prediction.actions):  # this agent's query is closed here
                continue
            first = first_predictions.setdefault(history.observation, prediction)
            difference = self._difference(first, prediction)
            if difference:
                witness = (first.history, history.words, difference)
                return Markov(holds=False, depth=history.depth, witness=witness)
            for row, action in enumerate(prediction.actions):
                words = f"{history.words}, do {problem.actions[action]}, "
                self._extend(words, history.depth + 1, prediction.arrivals[[row]])
        if self._waiting:
            return Markov(holds=None, depth=self._waiting[0].depth - 1)
        return Markov(holds=True)

    def _state_of(self, observation: int) -> int:
        return observation // len(self._signals)

    def _extend(self, words: str, depth: int, arrivals: Sparse) -> None:
        """Queue a history for each observation that can follow one row of `arrivals`, if new."""
        seen = self._observe[arrivals.indices]
        arrival = entry_rows(seen)
        pair = arrivals.indices[arrival]
        chance = arrivals.data[arrival] * seen.data
        for observation in np.unique(seen.indices).tolist():
            state = self._state_of(observation)
            first_pair, end_pair = self._problem.core.first_pair[state : state + 2]
            own = seen.indices == observation
            weights = chance[own] / chance[own].sum()
            pairs = end_pair - first_pair
            belief = np.bincount(pair[own] - first_pair, weights, minlength=pairs).astype(float)
            if self._extend_basis(observation, belief):
                history = _History(words + self._name(observation), depth, observation, belief)
                self._waiting.append(history)

    def _extend_basis(self, observation: int, belief: FloatArray) -> bool:
        """Add a belief to an observation's orthonormal basis, and return whether it was new."""
        basis = self._bases.setdefault(observation, [])
        remainder = belief
        for _ in range(2):  # twice, so that rounding leaves nothing behind
            remainder = remainder - sum((direction @ remainder) * direction for direction in basis)
        length = np.linalg.norm(remainder)
        if length <= CHANCE_TOLERANCE:
            return False
        basis.append(remainder / length)
        return True

    def _predict(self, history: _History) -> _Prediction:
        problem = self._problem
        state = self._state_of(history.observation)
        query = self._query[history.observation % len(self._signals)]
        actions = np.flatnonzero(problem.allowed_after[state, query])
        in_layer = problem.layer_of_query[query] * len(problem.actions) + actions
        pairs = problem.core.first_pair[state] + np.arange(len(history.belief))
        cells = pairs[:, None] * problem.reward.shape[1] + in_layer
        shape = (len(actions), problem.reward.size)
        weights = csr(history.belief[:, None], np.arange(len(actions)), cells, shape)
        arrivals = weights @ problem.transition
        outcomes = sparse.hstack([arrivals @ self._observe, weights @ problem.ending], format="csr")
        rewards = weights @ problem.reward.ravel()
        return _Prediction(history.words, actions, rewards, arrivals, outcomes)

    def _difference(self, one: _Prediction, other: _Prediction) -> str | None:
        """Return in words the largest difference in a reward, or else in a chance, if any."""
        problem = self._problem
        rewards_apart = np.abs(one.rewards - other.rewards)
        if rewards_apart.max() > self._reward_tolerance:
            row = int(rewards_apart.argmax())
            noun = "cost" if problem.minimise else "reward"
            return (
                f"the expected {noun} of {problem.actions[one.actions[row]]} is "
                f"{problem.sign * one.rewards[row]:.6g} and {problem.sign * other.rewards[row]:.6g}"
            )
        chances_apart = abs(one.outcomes - other.outcomes)
        if chances_apart.max() > CHANCE_TOLERANCE:
            row, outcome = divmod(int(chances_apart.argmax()), chances_apart.shape[1])
            return (
                f"the chance that {problem.actions[one.actions[row]]} leads to "
                f"{self._name(outcome)} is {one.outcomes[row, outcome]:.6g} and "
                f"{other.outcomes[row, outcome]:.6g}"
            )
        return None

    def _name(self, outcome: int) -> str:
        """Return the words for an observation, or for a terminal state, which come after those."""
        problem = self._problem
        observations = int(self._observe.shape[1])
        if outcome >= observations:
            return problem.terminal[outcome - observations]
        state, signal = divmod(outcome, len(self._signals))
        if not self._hears_advice:
            return problem.states[state]
        human, advice = self._signals[signal]
        words = f"{problem.states[state]} advised {advice}"
        return f"{words} by {human}" if problem.queries.named else words
