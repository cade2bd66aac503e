"""Estimating the problem in which asking hands over control.

Such a log shows, in each state, what follows each piece of advice when it is obeyed, and what
follows each action taken alone. That is all that a policy under `obey` depends on. A problem's
tables also say what follows an action against the advice. Those cells enter only through each
action's mean over advice, so they are set to whatever makes that mean the one observed.
Where an ask has effects of its own, the steps alone have their own layer and those cells are idle.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.core.queries import NOBODY
from toc_opt.learning.counts import Counts
from toc_opt.learning.fitting import TRACE, CellEstimates, ProblemFitter, cell_estimates, shares
from toc_opt.problems.estimates import UNSEEN_ALONE
from toc_opt.problems.options import CostLimit, Options
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, ratio, row_sums, scale_rows
from toc_opt.tables.table import Labels

_UNANIMOUS = 1 - 1e-6
"""Advice with this chance is all that the human gives, but for the trace in a resample."""


class HandoverFitter(ProblemFitter):
    """Fits the counts of a log in which the human's word was final."""

    @classmethod
    def of(cls, counts: Counts, human: str, *, ask_effects: bool) -> "HandoverFitter":
        """Return the fitter over the advice in `counts`, which came from `human`."""
        heard = np.zeros((len(counts.states), len(counts.advice_labels)), dtype=bool)
        asked = counts.advice >= 0
        heard[counts.state[asked], counts.advice[asked]] = True
        heard[:, 0] |= ~heard.any(axis=1)  # every state needs a pair, even where nobody may ask
        state, advice = np.nonzero(heard)
        return cls(
            counts=counts,
            pair_state=state,
            pair_advice=advice,
            persistent=False,
            human=human,
            ask_effects=ask_effects,
        )

    @cached_property
    def rows_asked(self) -> FloatArray:
        """The rows of each pair."""
        return np.asarray(self.per_cell(self.counts.count).sum(axis=1))

    def options(self) -> Options:
        """Return the options that keep a policy to what the log shows."""
        unseen = self.rows_alone == 0
        limits = []
        if unseen.any():  # `forbidden` would also rule out asking a human who may choose them
            signals = 1 + len(self.counts.advice_labels)
            cost = np.zeros((len(self.pair_state), signals, len(self.counts.actions)))
            cost[:, NOBODY] = unseen[self.pair_state]
            limits.append(CostLimit(UNSEEN_ALONE, cost, at_most=0))
        never_alone = unseen.all(axis=1)
        return Options(
            obey=True,
            limits=tuple(limits),
            never_ask=self.silent if self.silent.any() else None,
            must_ask=never_alone if never_alone.any() else None,
        )

    def cells(self, counts: Counts) -> tuple[FloatArray, Sparse, FloatArray]:
        """Return the advice's probabilities, and each (pair, action)'s next states and reward."""
        actions = len(counts.actions)
        silent = self.silent[self.pair_state]
        draw = self.by_pair(counts.weight + TRACE * self.counts.weight) + silent
        advised_action = Labels(self.pair_advice, counts.advice_labels).positions(counts.actions)
        is_obeyed = (advised_action[:, None] == np.arange(actions)) & ~silent[:, None]
        chance = np.bincount(self.cell_group, (draw[:, None] * is_obeyed).ravel()).astype(float)

        asked = self._by_group(counts, asked=True)
        alone = self._by_group(counts, asked=False)
        # An action never taken alone is ruled out. The worst reward keeps it from tempting a
        # policy in the states that the policy does not expect to reach.
        worst = min(alone.reward.min(), asked.reward[chance > 0].min())
        alone = alone._replace(reward=np.where(self.rows_alone.ravel() > 0, alone.reward, worst))

        obeying, against = (asked, alone) if self.ask_effects else _reconciled(asked, alone, chance)
        both = CellEstimates(
            rows=np.append(against.rows, obeying.rows),
            moves=sparse.vstack([against.moves, obeying.moves], format="csr"),
            reward=np.append(against.reward, obeying.reward),
        )
        cells = both.at(self.cell_group + self.groups * is_obeyed.ravel())
        if self.ask_effects:
            return draw, *self.in_layers(alone.at(self.cell_group), cells)
        return draw, cells.moves, cells.reward.reshape(-1, actions)

    def _by_group(self, counts: Counts, *, asked: bool) -> CellEstimates:
        """Return the estimates by state and action, of the steps with an ask or of those without.

        A group with no rows takes its state's average, and failing that the whole log's.
        """
        was_asked = counts.advice >= 0
        estimates = cell_estimates(counts, self.row_group, self.groups, used=was_asked == asked)
        lacking = estimates.rows == 0
        if asked:  # an action that the human never chose needs no estimate
            lacking &= np.bincount(self.row_group, self.counts.count * was_asked, self.groups) > 0
        group_state = np.arange(self.groups) // len(counts.actions)
        sources: list[tuple[Counts, BoolArray | slice]] = [
            (counts, slice(None)),
            (self.counts, slice(None)),
        ]
        if self.ask_effects:  # steps of the same kind come first
            sources = [(counts, was_asked == asked), (self.counts, was_asked == asked), *sources]
        for source, used in sources:
            if lacking.any():
                pooled = cell_estimates(source, counts.state, len(counts.states), used)
                estimates, lacking = estimates.filled_from(pooled, group_state, lacking)
        return estimates


def _reconciled(
    asked: CellEstimates, alone: CellEstimates, chance: FloatArray
) -> tuple[CellEstimates, CellEstimates]:
    """Return what follows each action when it was advised, and when it was not.

    Acting alone includes the cases in which the human would have chosen the same. With `chance`
    the share of those cases,

        alone = chance * obeying + (1 - chance) * against

    So acting alone leads everywhere at least `chance` times as often as obeying does. Where the
    samples disagree with that, each gives way in proportion to its variance.
    """
    give = ratio(chance * alone.rows, chance**2 * alone.rows + asked.rows)
    agreed = scale_rows(asked.moves, chance)
    rest = sparse.csr_array((alone.moves - agreed).maximum(0))
    nothing_left = row_sums(rest) < TRACE
    against_moves = shares(rest + scale_rows(alone.moves, nothing_left.astype(float)))
    excess = sparse.csr_array(agreed + scale_rows(against_moves, 1 - chance) - alone.moves)
    obeying_moves = shares((asked.moves - scale_rows(excess, give)).maximum(0))

    unanimous = chance > _UNANIMOUS
    obeying_reward = asked.reward + np.where(unanimous, give, 0.0) * (alone.reward - asked.reward)
    other_chance = np.where(unanimous, 0.0, 1 - chance)
    against_reward = ratio(alone.reward - chance * obeying_reward, other_chance, obeying_reward)
    obeying = CellEstimates(asked.rows, obeying_moves, obeying_reward)
    against = CellEstimates(alone.rows, against_moves, against_reward)
    return obeying, against
