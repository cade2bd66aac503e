"""Estimating the problem in which asking hands over control.

Such a log shows, in each state, what follows each piece of advice when it is obeyed, and what
follows each action taken alone. That is all that a policy under `obey` depends on. A problem's
tables also say what follows an action against the advice. Those cells enter only through each
action's mean over advice, so they are set to whatever makes that mean the one observed.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.core.queries import NOBODY
from toc_opt.learning.counts import UNSEEN_ALONE, Counts
from toc_opt.learning.fitting import TRACE, ProblemFitter, shares
from toc_opt.problems.options import CostLimit, Options
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, ratio, row_sums, scale_rows
from toc_opt.tables.table import Labels

_UNANIMOUS = 1 - 1e-6


class HandoverFitter(ProblemFitter):
    """Fits the counts of a log in which the human's word was final."""

    @classmethod
    def of(cls, counts: Counts, human: str) -> "HandoverFitter":
        """Return the fitter over the advice in `counts`, which came from `human`."""
        heard = np.zeros((len(counts.states), len(counts.advice_labels)), dtype=bool)
        heard[counts.state[counts.advice >= 0], counts.advice[counts.advice >= 0]] = True
        heard[:, 0] |= ~heard.any(axis=1)  # every state needs a pair, even where nobody may ask
        state, advice = np.nonzero(heard)
        return cls(
            counts=counts, pair_state=state, pair_advice=advice, persistent=False, human=human
        )

    @cached_property
    def rows_asked(self) -> FloatArray:
        """The rows of each pair."""
        return np.asarray(self.per_cell(self.counts.count).sum(axis=1))

    @cached_property
    def rows_alone(self) -> FloatArray:
        """The rows without an ask, of shape (states, actions)."""
        counts = self.counts
        rows = np.zeros((len(counts.states), len(counts.actions)))
        np.add.at(rows, (counts.state, counts.action), counts.count * (counts.advice < 0))
        return rows

    @cached_property
    def silent(self) -> BoolArray:
        """The states in which nobody asked."""
        return np.asarray(np.bincount(self.pair_state, self.rows_asked) == 0)

    def rules(self) -> Options:
        """Return the rules that keep a policy to what the log shows."""
        unseen, limits = self.rows_alone == 0, []
        if unseen.any():  # `forbidden` would also rule out asking a human who may choose them
            signals = 1 + len(self.counts.advice_labels)
            cost = np.zeros((len(self.pair_state), signals, len(self.counts.actions)))
            cost[:, NOBODY] = unseen[self.pair_state]
            limits.append(CostLimit(UNSEEN_ALONE, cost, at_most=0))
        always = unseen.all(axis=1)
        return Options(
            obey=True,
            limits=tuple(limits),
            never_ask=self.silent if self.silent.any() else None,
            must_ask=always if always.any() else None,
        )

    def _seen(self, counts: Counts, asked: bool) -> tuple[FloatArray, Sparse, FloatArray]:
        """Return `outcomes` by state and action, of the steps with an ask or of those without.

        A cell with no rows takes its state's average, and failing that the whole log's.
        """
        states, actions, every = len(counts.states), len(counts.actions), slice(None)
        cell = counts.state * np.int64(actions) + counts.action
        count, moves, reward = self.outcomes(
            counts, (counts.advice >= 0) == asked, cell, states * actions
        )
        wanted = np.ones(len(count), dtype=bool)
        if asked:
            wanted = np.bincount(cell, self.counts.count * (counts.advice >= 0), len(count)) > 0
        lacking, state = wanted & (count == 0), np.arange(len(count)) // actions
        for source in (counts, self.counts):
            if lacking.any():
                seen, usual_moves, usual_reward = self.outcomes(source, every, counts.state, states)
                filled = lacking & (seen[state] > 0)
                moves = moves + scale_rows(usual_moves[state], 1.0 * filled)
                reward = np.where(filled, usual_reward[state], reward)
                lacking &= ~filled
        return count, moves, reward

    def cells(self, counts: Counts) -> tuple[FloatArray, Sparse, FloatArray]:
        """Return the advice's probabilities, and each (pair, action)'s next states and reward."""
        actions, state = len(counts.actions), self.pair_state
        draw = self.by_pair(counts.weight + TRACE * self.counts.weight) + self.silent[state]
        named = Labels(self.pair_advice, counts.advice_labels).positions(counts.actions)
        obeyed = (named[:, None] == np.arange(actions)) & ~self.silent[state, None]
        group = (state[:, None] * actions + np.arange(actions)).ravel()
        chance: FloatArray = np.bincount(group, (draw[:, None] * obeyed).ravel()).astype(float)
        asks, ask_moves, ask_reward = self._seen(counts, asked=True)
        alone, alone_moves, alone_reward = self._seen(counts, asked=False)
        # An action never taken alone is ruled out. The worst reward keeps it from tempting a
        # policy in the states that the policy does not expect to reach.
        worst = min(alone_reward.min(), ask_reward[chance > 0].min())
        alone_reward = np.where(self.rows_alone.ravel() > 0, alone_reward, worst)

        # Acting alone includes the cases in which the human would have chosen the same, so it
        # leads everywhere at least `chance` times as often as obeying does. Where the samples
        # disagree with that, each gives way in proportion to its variance.
        unanimous = chance > _UNANIMOUS
        yields = ratio(chance * alone, chance**2 * alone + asks)
        agreed = scale_rows(ask_moves, chance)
        rest = sparse.csr_array((alone_moves - agreed).maximum(0))
        rest = shares(rest + scale_rows(alone_moves, (row_sums(rest) < TRACE).astype(float)))
        excess = sparse.csr_array(agreed + scale_rows(rest, 1 - chance) - alone_moves)
        ask_moves = shares((ask_moves - scale_rows(excess, yields)).maximum(0))
        ask_reward = ask_reward + unanimous * yields * (alone_reward - ask_reward)
        rest_reward = ratio(
            alone_reward - chance * ask_reward, (1 - chance) * ~unanimous, ask_reward
        )
        source = group + len(chance) * obeyed.ravel()
        moves = sparse.vstack([rest, ask_moves], format="csr")[source]
        return draw, moves, np.append(rest_reward, ask_reward)[source].reshape(-1, actions)
