"""The tests of one feature that are worth trying, summed over many regions of states at once."""

from dataclasses import dataclass

import numpy as np

from toc_opt.solvers.plain_rules.conditions import Feature
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray

_MOST_LISTED = 4  # a person takes in a list of this many values at a glance
_SINGLES = 3  # how many of the keenest values are also tried alone
_RESOLUTION = 256  # of many values, so many stand alone, and the rest fall into so many quantiles


class Bins:
    """A feature's values in order, with light neighbours joined if there are very many.

    So the number of tests does not grow with the problem.

    Attributes
    ----------
    of_value, of_state : ndarray
        The bin of each value, and of each state.
    single : ndarray
        The bins that hold one value, which alone may be listed.
    """

    def __init__(self, feature: Feature, weights: FloatArray) -> None:
        values = len(feature.values.names)
        place = np.arange(values) if feature.ranks is None else feature.ranks
        weight = np.bincount(place[feature.values.codes], weights, values)
        heaviest = np.argsort(-weight, kind="stable")[:_RESOLUTION]
        quantile = np.floor(np.cumsum(weight) * (_RESOLUTION / weight.sum()))
        begins = np.append(np.diff(quantile, prepend=-1) > 0, True)
        begins[heaviest] = True
        begins[heaviest + 1] = True
        self.feature = feature
        self.of_value: IntArray = (np.cumsum(begins) - 1)[place]
        self.of_state: IntArray = self.of_value[feature.values.codes]
        sizes = np.bincount(self.of_value)
        self.count = len(sizes)
        self.single = np.flatnonzero(sizes == 1)
        self._taking, self._leaving = _lists_by_keenness(len(self.single), self.count)

    def splits(self, sums: FloatArray, gains: FloatArray, fits: FloatArray) -> "Splits":
        """Return the tests of each region, given the sums over each of its bins.

        Parameters
        ----------
        sums : ndarray of shape (columns, regions, bins)
        gains, fits : ndarray of shape (regions, bins)
            What a bin gains by its own best choice, and by that of its whole region. A list takes
            the bins that gain most, or leaves out those that gain least or fit worst.
        """
        by_gain = self._places(gains)
        by_fit = self._places(fits)
        kinds = (self._taking[by_gain], self._leaving[by_gain], self._leaving[by_fit])
        lists = np.concatenate(kinds, axis=2)
        totals = (sums.transpose(1, 0, 2) @ lists).transpose(1, 0, 2)
        if self.feature.ranks is not None:
            below = np.cumsum(sums[:, :, :-1], axis=2)
            above = np.cumsum(sums[:, :, :0:-1], axis=2)[:, :, ::-1]
            totals = np.concatenate([below, above, totals], axis=2)
        return Splits(self, lists, totals)

    def _places(self, scores: FloatArray) -> IntArray:
        """Return each single bin's place from the highest score down. The others come last."""
        order = np.argsort(-scores[:, self.single], axis=1, kind="stable")
        place = np.full(scores.shape, len(self.single))
        np.put_along_axis(place, self.single[order], np.arange(len(self.single)), axis=1)
        return place


def _lists_by_keenness(singles: int, bins: int) -> tuple[FloatArray, FloatArray]:
    """Return the lists that take some of the keenest bins, and those that leave out the least keen.

    The rows are the single bins from the keenest down, and then one for all other bins.
    """
    place = np.arange(singles + 1)[:, None]
    lengths = np.arange(1, min(_MOST_LISTED, singles, bins - 1) + 1)
    alone = place == np.arange(1, min(_SINGLES, singles))
    first = place < lengths
    all_but_last = (place < singles - lengths) | (place == singles)
    return np.hstack([alone, first]).astype(float), all_but_last.astype(float)


@dataclass(frozen=True, eq=False)
class Splits:
    """Tests of a feature: if it is ordered, "at most" and "at least" at each cut, and then lists.

    Attributes
    ----------
    lists : ndarray of shape (regions, bins, lists)
    totals : ndarray of shape (columns, regions, tests)
    """

    bins: Bins
    lists: FloatArray
    totals: FloatArray

    @property
    def count(self) -> int:
        return int(self.totals.shape[2])

    def passing(self, region: int, test: int) -> BoolArray:
        """Return which of the feature's values pass a test."""
        of_value = self.bins.of_value
        cuts = 0 if self.bins.feature.ranks is None else self.bins.count - 1
        if test < cuts:
            return of_value <= test
        if test < 2 * cuts:
            return of_value > test - cuts
        return np.asarray(self.lists[region, of_value, test - 2 * cuts] > 0)
