"""Expectations of polynomials in a policy's probabilities, as linear expressions in moments.

The *coordinates* are the constant 1 and then the policy's free probabilities. A *form* is a sparse
row over them, which is an affine function of the policy. A *moment* is the expectation of a
product of coordinates under one of several measures. A product of forms multiplies out into such
products, so its expectation is linear in the moments.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.queries import NOBODY
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows, ranges

CONSTANT = 0
"""The coordinate that is always 1. It pads every monomial to the same degree."""

NO_STATE = -1
"""In place of a state: the constant belongs to none."""


def free_counts(core: Core) -> IntArray:
    """Return how many of each state's probabilities are free. A sum fixes one in each rule."""
    free_queries = core.open_query.sum(axis=1) - 1
    free_actions = (core.open_choice.sum(axis=2) - 1).clip(0) * core.possible
    return np.asarray(free_queries + free_actions.sum(axis=1))


def coordinate_states(core: Core) -> IntArray:
    """Return the state of each coordinate."""
    states = np.arange(len(core.states))
    return np.append(NO_STATE, np.repeat(states, free_counts(core)))


def choice_forms(core: Core) -> Sparse:
    """Return ``P(the signal's query | state) * P(action | state, signal)`` as forms.

    There is a row for each (state, signal, action).
    """
    counts = free_counts(core)
    coordinates = 1 + int(counts.sum())
    free_before = np.cumsum(counts) - counts
    blocks = []
    for state, count in enumerate(counts.tolist()):
        forms = _forms_in_state(core, state, count)
        row, own_column = np.nonzero(forms)
        column = np.where(own_column == CONSTANT, CONSTANT, own_column + free_before[state])
        blocks.append(csr(forms[row, own_column], row, column, (len(forms), coordinates)))
    return sparse.vstack(blocks, format="csr")


def _forms_in_state(core: Core, state: int, free_count: int) -> FloatArray:
    """Return each (signal, action)'s form, over the constant and one state's own coordinates."""
    _, signals, actions = core.shape
    open_choice = core.open_choice[state]
    unused = iter(range(1, free_count + 1))

    # The agent either takes an action alone or asks a human, and those chances sum to one.
    one = np.eye(1, free_count + 1, CONSTANT).ravel()
    open_first = np.append(open_choice[NOBODY], core.open_query[state, NOBODY + 1 :])
    alone, asking = np.split(_shared_out(one, open_first, unused), [actions])

    # After each piece of advice, the actions' chances sum to that of asking its human.
    forms = np.zeros((signals, actions, free_count + 1))
    forms[NOBODY] = alone
    for signal in np.flatnonzero(core.possible[state] & open_choice.any(axis=1)):
        if signal != NOBODY:
            human = core.queries.of_signal[signal] - (NOBODY + 1)
            forms[signal] = _shared_out(asking[human], open_choice[signal], unused)
    return forms.reshape(signals * actions, -1)


def _shared_out(total: FloatArray, allowed: BoolArray, unused: Iterator[int]) -> FloatArray:
    """Return forms that sum to `total`. Each allowed one but the first takes a new coordinate."""
    forms = np.zeros((len(allowed), len(total)))
    eliminated, *free = np.flatnonzero(allowed)
    for row in free:
        forms[row, next(unused)] = 1
    forms[eliminated] = total - forms.sum(axis=0)
    return forms


@dataclass(frozen=True, eq=False)
class Expectations:
    """Linear expressions in moments that have not been numbered yet.

    Attributes
    ----------
    row, key, coefficient : ndarray of shape (terms,)
        Each term adds a multiple of a moment to a row. A key encodes the measure and the monomial.
    """

    count: int
    row: IntArray
    key: IntArray
    coefficient: FloatArray

    @classmethod
    def of_product(cls, weights: Sparse, *factors: Sparse, degree: int) -> "Expectations":
        """Return ``sum over m of weights[i, m] * E_m[product of factor[i]]`` for each row i.

        Parameters
        ----------
        weights : sparse array of shape (rows, measures)
        factors : sparse arrays of shape (rows, coordinates)
            From one to `degree` of them.
        degree : int
            The highest in the whole relaxation, so that a moment has the same key everywhere.
        """
        row = entry_rows(weights)
        measure = weights.indices
        coefficient = weights.data
        monomial = np.full((weights.nnz, degree), CONSTANT, dtype=np.int32)
        for position, factor in enumerate(factors):
            # Each term so far becomes one for every entry in its row of this factor.
            entries_of_term = np.diff(factor.indptr)[row]
            term = np.repeat(np.arange(len(row)), entries_of_term)
            entry = ranges(factor.indptr[row], entries_of_term)
            row = row[term]
            measure = measure[term]
            coefficient = coefficient[term] * factor.data[entry]
            monomial = monomial[term]
            monomial[:, position] = factor.indices[entry]

        count, measures = weights.shape
        coordinates = factors[0].shape[1]
        key_shape = (measures,) + (coordinates,) * degree
        key = np.ravel_multi_index((measure, *np.sort(monomial, axis=1).T), key_shape)
        return cls(count, row, np.asarray(key), coefficient)

    def matrix(self, keys: IntArray) -> Sparse:
        """Return the expressions with a column for each of the `moment_keys`."""
        column = np.searchsorted(keys, self.key)
        return csr(self.coefficient, self.row, column, (self.count, len(keys)))


def moment_keys(expectations: Iterable[Expectations]) -> IntArray:
    """Return, in order, the key of every moment that occurs. These are a program's variables."""
    return np.unique(np.concatenate([each.key for each in expectations]))
