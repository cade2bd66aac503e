"""Testing whether an ask changes the reward or the next state, beyond the action that it leads to.

If it does not, an action taken alone does what it does on average over the advice. So for each
*group*, a state with an action, and for the reward and the chance of each next state,

    difference = alone - sum over advice of chance(advice) * asked(advice)

is zero but for sampling error. Where the log lacks some advice's cell, as when the human's word was
final, the sum is only a part of the mean, and just a chance whose difference is negative tells.
"""

from typing import NamedTuple

import numpy as np

from toc_opt.learning.audit import fitter_for, identified
from toc_opt.learning.log import Log
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, ratio

_REJECT_BELOW = 1e-3
"""As strict as the test of fresh advice, since an effect needs more of a log."""

_FOLDS = 25
"""The jackknife leaves out one of so many sets of blocks at a time."""

_FEWEST_ROWS = 30
"""A mean reward is near normal if it is as precise as one of so many rows on each side."""

_LEAST_EXPECTED = 5
"""The usual least expected count, for a share to be near normal."""

_REWARD_ROUNDING = 1e-9
"""Of the largest reward. Means that differ by less are the same."""

_EXHAUSTIVE = 1 - 1e-9
"""Advice with so much of the chance is all the advice, but for rounding."""


class AskEffect(NamedTuple):
    """The p-value of no effect, and in words where the evidence of one is strongest."""

    p_value: float
    evidence: str

    @property
    def is_clear(self) -> bool:
        return self.p_value < _REJECT_BELOW

    def __str__(self) -> str:
        return f"{self.evidence} (p = {self.p_value:.2g})"


def ask_effect(log: Log) -> AskEffect | None:
    """Return the test that an ask only informs, or None where the log cannot tell.

    The largest difference in one group and the sum over all groups are tested, for rewards and for
    moves, with Bonferroni's correction. A variance is the larger of the jackknife's, which allows
    for steps that depend on each other, and that of independent rows, which suits rare outcomes.
    """
    asked = log.counts.advice >= 0
    if not log.counts.count[~asked].any():
        return None
    comparison = _Comparison(log)
    findings = [*comparison.on_rewards(), *comparison.on_moves()]
    if not findings:
        return None
    strongest = min(findings)
    return strongest._replace(p_value=min(len(findings) * strongest.p_value, 1.0))


class _Comparison:
    """The steps alone against those with an ask. A *part* is a cell, or a group's steps alone."""

    def __init__(self, log: Log) -> None:
        fitter = fitter_for(log)
        counts = fitter.counts
        self._fitter = fitter
        self._counts = counts
        self._group = fitter.row_group
        self._part_group = np.append(fitter.cell_group, np.arange(fitter.groups))
        cell = fitter.pair * len(counts.actions) + counts.action
        self._part = np.where(counts.advice >= 0, cell, len(fitter.cell_group) + self._group)
        is_known = identified(fitter, experiments=log.experiments or counts.obeyed) >= 1
        self._is_known = is_known & ~fitter.silent[fitter.pair_state, None]

        _, block = np.unique(counts.block, return_inverse=True)
        self._folds = min(_FOLDS, int(block.max()) + 1)
        self._fold = block % self._folds

        # By group: the variance of its difference, for an outcome whose rows have variance one.
        factor = self._factors(np.ones(len(block), dtype=bool))
        squares = (factor * counts.weight) ** 2
        self._spread = self._by_group(ratio(squares, counts.count))
        covered = -self._by_group(np.minimum(factor, 0) * counts.weight)
        has_steps_alone = self._by_group(np.maximum(factor, 0) * counts.weight) > 0
        self._is_compared = has_steps_alone & (covered > 0) & (self._folds > 1)
        self._is_whole = self._is_compared & (covered > _EXHAUSTIVE)

    def on_rewards(self) -> list[AskEffect]:
        from scipy.special import stdtr

        counts = self._counts
        weight = self._by_group(counts.weight)
        mean = ratio(self._by_group(counts.reward), weight)
        centred = counts.reward - mean[self._group] * counts.weight
        variance = ratio(self._by_group(ratio(centred**2, counts.weight)), weight)
        variance += (_REWARD_ROUNDING * np.abs(mean).max()) ** 2
        differences = self._differences(self._group, centred, len(mean))
        independent = variance * self._spread

        def p_values(differences: FloatArray, independent: FloatArray) -> FloatArray:
            score = self._scores(differences, independent)
            return np.asarray(2 * stdtr(self._folds - 1, -np.abs(score)))

        def words(difference: float) -> str:
            direction = "lower" if difference > 0 else "higher"
            return f"the reward is {abs(difference):.3g} {direction} on a step with an ask"

        findings = []
        precision = ratio(self._is_whole.astype(float), self._spread)
        enough = _FEWEST_ROWS / 2  # the precision of a difference between two such means
        if precision.sum() >= enough:
            share = precision / precision.sum()
            overall = differences @ share[:, None]
            p_value = float(p_values(overall, independent @ share[:, None] ** 2)[0])
            findings.append(AskEffect(p_value, f"{words(overall[0, 0])}, over all states"))
        tested = np.flatnonzero(precision >= enough)
        if len(tested):
            each = p_values(differences[:, tested], independent[tested])
            group = int(tested[each.argmin()])
            evidence = f"{words(differences[0, group])}, {self._named(group)}"
            findings.append(AskEffect(len(tested) * float(each.min()), evidence))
        return findings

    def on_moves(self) -> list[AskEffect]:
        from scipy.special import chdtrc, ndtr

        counts = self._counts
        destinations = counts.states + counts.terminal
        keys = self._group * len(destinations) + counts.next_state
        moves, move = np.unique(keys, return_inverse=True)
        group, destination = np.divmod(moves, len(destinations))
        chance = ratio(np.bincount(move, counts.weight), self._by_group(counts.weight)[group])
        is_common = chance >= _LEAST_EXPECTED * self._spread[group]
        tested = np.flatnonzero(self._is_compared[group] & is_common)
        if not len(tested):
            return []
        differences = self._differences(move, counts.weight, len(moves))[:, tested]
        group = group[tested]
        spread = self._spread[group]
        # Even a move that was always made might fail about once in so many rows.
        otherwise = np.maximum(1 - chance[tested], spread)
        score = self._scores(differences, chance[tested] * otherwise * spread)
        is_whole = self._is_whole[group]
        each = np.where(is_whole, 2 * ndtr(-np.abs(score)), ndtr(score))

        at = int(each.argmin())
        direction = "less" if score[at] > 0 else "more"
        evidence = (
            f"the next state is {direction} often {destinations[destination[tested[at]]]!r} on a "
            f"step with an ask, {self._named(int(group[at]))}"
        )
        findings = [AskEffect(len(tested) * float(each[at]), evidence)]
        freedom = otherwise[is_whole].sum()
        if freedom >= 1:  # Pearson's statistic
            statistic = (otherwise * score**2)[is_whole].sum()
            findings.append(AskEffect(float(chdtrc(freedom, statistic)), evidence))
        return findings

    def _by_group(self, amounts: FloatArray) -> FloatArray:
        return np.bincount(self._group, amounts, self._fitter.groups).astype(float)

    def _factors(self, kept: BoolArray) -> FloatArray:
        """Return what each row's total is multiplied by in its group's difference."""
        counts = self._counts
        weight = np.bincount(self._part, counts.weight * kept, len(self._part_group))
        draw = self._fitter.by_pair((counts.weight if counts.obeyed else counts.count) * kept)
        coefficient = np.append(-draw[:, None] * self._is_known, np.ones(self._fitter.groups))
        return np.asarray(ratio(coefficient, weight)[self._part] * kept)

    def _differences(self, outcome: IntArray, totals: FloatArray, outcomes: int) -> FloatArray:
        """Return each outcome's difference in the whole log, and then without each fold."""
        return np.array(
            [
                np.bincount(outcome, self._factors(self._fold != fold) * totals, outcomes)
                for fold in range(-1, self._folds)
            ]
        )

    def _scores(self, differences: FloatArray, independent: FloatArray) -> FloatArray:
        jackknife = (self._folds - 1) * differences[1:].var(axis=0)
        return ratio(differences[0], np.sqrt(np.maximum(jackknife, independent)))

    def _named(self, group: int) -> str:
        state, action = divmod(group, len(self._counts.actions))
        return f"in state {self._counts.states[state]!r} under {self._counts.actions[action]!r}"
