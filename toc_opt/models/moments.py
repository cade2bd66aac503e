"""The RLT relaxation and Lasserre's moment hierarchy, from one set of moments.

Think of the policy as drawn from a distribution. The variables are the expectations of monomials
in the policy's probabilities, alone and times the visits to each pair. Visits never need to be
squared, since the flow equations are linear in them. One probability of each rule is eliminated
by its sum, and a pair's moments involve only its own state and one other, so blocks stay small.

At order d, for monomials m of degree up to 2d - 1 and probabilities q and r::

    one             E[1] = 1
    flow            E[m * (visits - arrivals - initial)] = 0                    (Eq. 6, times m)
    product         E[cut * q * r] >= 0 for each belief cut, and E[q] >= 0
    limit_product   E[q * (use - limit)] <= 0                                   (Eq. 9, times q)

RLT is these rows at order 1. The SDP adds that ``E[b b']`` and ``E[cut * b b']`` are semidefinite,
where b lists the monomials of degree up to d in a few states.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations_with_replacement
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream
from toc_opt.models.beliefs import belief_lp, belief_ranges, range_normals
from toc_opt.models.blocks import Columns, Rows, numbered
from toc_opt.models.choices import Runs, action_rows, per_action, summing
from toc_opt.models.moment_algebra import (
    CONSTANT,
    NO_STATE,
    Expectations,
    choice_forms,
    coordinate_states,
    moment_keys,
)
from toc_opt.models.moment_size import MOST_STATES_TOGETHER, check_moment_size, is_small
from toc_opt.models.occupation import Formulation, Occupation, flows
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, scale_rows

_RANGE_WIDENING = 1e-4  # keeps the corners of a belief range apart, for interior-point methods
_CANCELLED = 1e-14  # a sum this small beside its terms is only their rounding
_EIGENVALUE_NOISE = 1e-4  # a first-order conic solver leaves relative errors of about this size


def rlt_form(core: Core) -> Formulation:
    """Return the RLT relaxation with belief cuts; if that is too large, its one-state products."""
    if not is_small(core):
        return belief_lp(core)
    relaxation, _ = _relaxation("rlt", _Hierarchy(core, order=1))
    return relaxation


def moment_form(core: Core, order: int = 1) -> Formulation:
    """Return the moment relaxation of an order, with the RLT products and belief cuts."""
    check_moment_size(core, order)
    name = "sdp" if order == 1 else f"sdp{order}"
    hierarchy = _Hierarchy(core, order)
    relaxation, state_matrices = _relaxation(
        name, hierarchy, cones=hierarchy.cones(), reported=hierarchy.state_matrices()
    )
    return replace(relaxation, describe=partial(_flatness, order, state_matrices))


def _flatness(order: int, state_matrices: list[Sparse], point: FloatArray) -> dict[str, Any]:
    """Return the largest rank of a state's moment matrix. At rank one it is flat."""
    matrices = [(rows @ point).reshape(isqrt(rows.shape[0]), -1) for rows in state_matrices]
    most_visits = max(matrix[CONSTANT, CONSTANT] for matrix in matrices)
    noise = _EIGENVALUE_NOISE * most_visits
    rank = max(int((np.linalg.eigvalsh(matrix) > noise).sum()) for matrix in matrices)
    return {"order": order, "rank": rank, "flat": rank == 1}


class _FlowTerms(NamedTuple):
    """``E[m * acts[p, a]]``, ``E[m * visits[p]]`` and ``E[m]``. Monomials m are the last axis."""

    acts: Expectations
    visits: Expectations
    plain: Expectations


@dataclass(frozen=True, eq=False)
class _LimitTerms:
    """A limit, with ``E[q * use[p]]`` and ``E[q]``. Multipliers q are the last axis."""

    limit: float
    use: Expectations
    plain: Expectations


class _Hierarchy:
    """The expectations that the relaxation of one order is stated in.

    There is a measure for each pair, which weights a policy by its visits there, and a last one
    that is the distribution of the policy itself.

    Attributes
    ----------
    choices : sparse array of shape (states * signals * actions, coordinates)
        The probability of each choice, as a form.
    factors, factor_state
        Those that are not always zero, and the state of each.
    cuts, cut_state
        Sums of measures that are never negative, and the state of each.
    groups : list of lists of states
        A monomial that multiplies a row lies within one group.
    """

    def __init__(self, core: Core, order: int) -> None:
        states, signals, actions = core.shape
        self.core = core
        self.order = order

        self.coordinate_state = coordinate_states(core)
        self.coordinates = sparse.eye_array(len(self.coordinate_state), format="csr")
        self.choices = choice_forms(core)
        possible = np.flatnonzero(np.diff(self.choices.indptr))
        self.factors = self.choices[possible]
        self.factor_state = possible // (signals * actions)

        self.measures = sparse.eye_array(core.pairs + 1, format="csr")
        self.policy_measure = core.pairs
        self.cuts, self.cut_state = _belief_cuts(core)

        self.runs = Runs.of_pairs(core, core.says > 0)
        self.signal_chance = core.says[self.runs.pair, self.runs.signal]
        self.run_choices = self.choices[action_rows(core, self.runs.cell)]

        self.groups = [[state] for state in range(states)]
        if states <= MOST_STATES_TOGETHER:
            self.groups = [list(range(states))]

    def one(self) -> Expectations:
        """Return ``E[1]``."""
        return self._plain(self.coordinates[[CONSTANT]])

    def occupation(self) -> Expectations:
        """Return ``E[visits[p] * P(signal | p) * choice]`` for each (run, action)."""
        hearing = scale_rows(self.measures[self.runs.pair], self.signal_chance)
        run = np.repeat(np.arange(len(self.runs)), self.core.shape[2])
        return self._expect(hearing[run], self.run_choices)

    def flow_terms(self) -> _FlowTerms:
        """Return the terms of the flow equations, times each monomial below the highest degree."""
        core = self.core
        by_group = [self._monomials(group, 2 * self.order - 1) for group in self.groups]
        multiplier = self._as_product(np.unique(np.vstack(by_group), axis=0))
        action_chance = per_action(core, core.signal_matrix) @ self.choices
        ones = self.coordinates[np.full(core.pairs, CONSTANT)]
        return _FlowTerms(
            acts=self._times_visits(action_chance, *multiplier),
            visits=self._times_visits(ones, *multiplier),
            plain=self._plain(*multiplier),
        )

    def limit_terms(self) -> list[_LimitTerms]:
        """Return each constraint times a probability, and past order 1 also times two."""
        multipliers = [[self.factors]]
        if self.order > 1:
            together = (self.factor_state[:, None] == self.factor_state) | (len(self.groups) == 1)
            first, second = np.nonzero(np.triu(together))
            multipliers.append([self.factors[first], self.factors[second]])

        terms = []
        for row in self.core.rows:
            step_use = self._step_amounts(row.stream)
            for multiplier in multipliers:
                use = self._times_visits(step_use, *multiplier)
                terms.append(_LimitTerms(row.limit, use, self._plain(*multiplier)))
        return terms

    def products(self) -> list[Expectations]:
        """Return ``E[cut * q * r]``, where q is of the cut's own state, and then ``E[q]``."""
        cut, own = np.nonzero(self.cut_state[:, None] == self.factor_state)
        row, other = _grid(len(cut), len(self.factor_state))
        cut = cut[row]
        own = own[row]

        same_state = self.factor_state[other] == self.factor_state[own]
        kept = ~same_state | (other >= own)  # within a state, r * q would repeat q * r
        factors = [self.factors[own[kept]], self.factors[other[kept]]]
        return [self._expect(self.cuts[cut[kept]], *factors), self._plain(self.factors)]

    def cones(self) -> list[Expectations]:
        """Return the moment matrices, and past order 1 their localisations at each probability.

        The policy's own measure has one for each group. A pair's lower cut has one for its state
        together with each other group.
        """
        places = [(self.measures[[self.policy_measure]], group) for group in self.groups]
        for pair, state in enumerate(self.core.pair_state):
            others = [group for group in self.groups if group != [state]] or self.groups
            places += [(self.cuts[[pair]], sorted({state, *group})) for group in others]

        cones = [self._moment_matrix(weights, states, self.order) for weights, states in places]
        if self.order > 1:
            cones += [
                self._moment_matrix(weights, states, self.order - 1, self.factors[[factor]])
                for weights, states in places
                for factor in np.flatnonzero(np.isin(self.factor_state, states))
            ]
        return cones

    def state_matrices(self) -> list[Expectations]:
        """Return each state's moment matrix of order 1, weighted by the visits to that state."""
        core = self.core
        visits = sparse.csr_array(core.by_state @ self.measures[: core.pairs])
        states = range(len(core.states))
        return [self._moment_matrix(visits[[state]], [state], degree=1) for state in states]

    def _expect(self, weights: Sparse, *factors: Sparse) -> Expectations:
        return Expectations.of_product(weights, *factors, degree=2 * self.order)

    def _plain(self, *multiplier: Sparse) -> Expectations:
        """Return ``E[m]`` for each row m of a product of forms."""
        measure = np.full(multiplier[0].shape[0], self.policy_measure)
        return self._expect(self.measures[measure], *multiplier)

    def _times_visits(self, forms: Sparse, *multiplier: Sparse) -> Expectations:
        """Return ``E[visits[p] * form * m]`` for each form of each pair p, and each row m."""
        form, member = _grid(forms.shape[0], multiplier[0].shape[0])
        forms_per_pair = forms.shape[0] // self.core.pairs
        visits = self.measures[form // forms_per_pair]
        return self._expect(visits, forms[form], *(factor[member] for factor in multiplier))

    def _moment_matrix(
        self, weights: Sparse, states: list[int], degree: int, *localiser: Sparse
    ) -> Expectations:
        """Return ``E[weights * localiser * b b']``, where b lists the monomials in some states."""
        basis = self._monomials(states, degree)
        left, right = _grid(len(basis), len(basis))
        entries = self._as_product(np.hstack([basis[left], basis[right]]))
        only_row = np.zeros(len(left), dtype=int)
        return self._expect(weights[only_row], *entries, *(form[only_row] for form in localiser))

    def _monomials(self, states: list[int], degree: int) -> IntArray:
        """Return the coordinates of each monomial in some states, up to a degree."""
        own = np.flatnonzero(np.isin(self.coordinate_state, [NO_STATE, *states]))
        return np.array(list(combinations_with_replacement(own, degree)))

    def _as_product(self, monomials: IntArray) -> list[Sparse]:
        """Return the forms whose product, row by row, is each monomial."""
        return [self.coordinates[column] for column in monomials.T]

    def _step_amounts(self, stream: Stream) -> Sparse:
        """Return the expected amount of one step from each pair, as a form."""
        runs = self.runs
        assert runs.pair is not None
        actions = np.arange(self.core.shape[2])
        of_run = [axis[:, None] for axis in (runs.pair, runs.state, runs.query, runs.signal)]
        pair, state, query, signal = of_run
        if_heard = stream.at(pair, state, query, signal, actions)
        amounts = (self.signal_chance[:, None] * if_heard).ravel()

        by_pair = summing(np.repeat(runs.pair, len(actions)), self.core.pairs, amounts)
        forms = by_pair @ self.run_choices
        forms.data[np.abs(forms.data) < _CANCELLED * np.abs(amounts).max()] = 0
        forms.eliminate_zeros()
        return forms


def _belief_cuts(core: Core) -> tuple[Sparse, IntArray]:
    """Return sums of measures that are never negative, and the state of each.

    They are ``visits[p] - low[p] * visits[state]`` for every pair in order, and then
    ``high[p] * visits[state] - visits[p]`` for those where it can add something.
    """
    low, high = belief_ranges(core)
    every_pair = np.arange(core.pairs)
    lower = range_normals(core, every_pair, low * (1 - _RANGE_WIDENING), side=-1)

    # In a state of two pairs, the upper cut of one is the lower cut of the other.
    pairs_in_state = np.diff(core.first_pair)[core.pair_state]
    capped = np.flatnonzero((high < 1) & (pairs_in_state > 2))
    upper = range_normals(core, capped, high[capped], side=1)

    on_pairs = -sparse.vstack([lower, upper])
    on_policy_measure = sparse.csr_array((on_pairs.shape[0], 1))
    cuts = sparse.csr_array(sparse.hstack([on_pairs, on_policy_measure], format="csr"))
    return cuts, core.pair_state[np.append(every_pair, capped)]


def _relaxation(
    name: str,
    hierarchy: _Hierarchy,
    *,
    cones: Sequence[Expectations] = (),
    reported: Sequence[Expectations] = (),
) -> tuple[Formulation, list[Sparse]]:
    """Return the relaxation, and the `reported` expectations as expressions in its variables."""
    core = hierarchy.core
    one = hierarchy.one()
    occupation = hierarchy.occupation()
    flow_terms = hierarchy.flow_terms()
    products = hierarchy.products()
    limits = hierarchy.limit_terms()

    in_limits = chain.from_iterable((terms.use, terms.plain) for terms in limits)
    keys = moment_keys([one, occupation, *flow_terms, *products, *in_limits, *cones, *reported])
    moments = Columns("moment", numbered(len(keys)), each=max(core.step_limit.steps, 1.0))
    rows = [
        _numbered_rows("one", one.matrix(keys), limit=1.0, equal=True),
        *_flow_rows(core, flow_terms, keys),
        _numbered_rows("product", -sparse.vstack([each.matrix(keys) for each in products])),
        *_limit_rows(core, limits, keys),
    ]
    heard = Occupation.of(hierarchy.runs, occupation.matrix(keys))
    linear = heard.formulation(name, "relaxation", [moments], rows)

    smallest_first = sorted(cones, key=lambda cone: cone.count)
    program = replace(linear.program, cones=[cone.matrix(keys) for cone in smallest_first])
    return replace(linear, program=program), [each.matrix(keys) for each in reported]


def _flow_rows(core: Core, terms: _FlowTerms, keys: IntArray) -> list[Rows]:
    """``on_visits @ E[m * visits] - on_acts @ E[m * acts] - inflow * E[m] = 0`` for each m."""
    acts, visits, plain = (term.matrix(keys) for term in terms)
    rows = []
    for flow in flows(core):
        leaving = _for_each_multiplier(flow.on_visits, visits)
        arriving = _for_each_multiplier(flow.on_acts, acts)
        starting = _for_each_multiplier(flow.inflow[:, None], plain)
        rows.append(_numbered_rows(flow.name, leaving - arriving - starting, equal=True))
    return rows


def _limit_rows(core: Core, limits: list[_LimitTerms], keys: IntArray) -> list[Rows]:
    """``sum over p of E[q * use[p]] - limit * E[q] <= 0`` for each constraint and each q."""
    if not limits:
        return []
    over_pairs = np.ones((1, core.pairs))
    excesses = []
    for terms in limits:
        use = _for_each_multiplier(over_pairs, terms.use.matrix(keys))
        excesses.append(use - terms.limit * terms.plain.matrix(keys))
    return [_numbered_rows("limit_product", sparse.vstack(excesses))]


def _for_each_multiplier(weights: Sparse | FloatArray, expressions: Sparse) -> Sparse:
    """Apply a matrix to the members of expressions that are indexed by (member, multiplier)."""
    identity = sparse.eye_array(expressions.shape[0] // weights.shape[1])
    return sparse.kron(sparse.csr_array(weights), identity, format="csr") @ expressions


def _grid(rows: int, columns: int) -> list[IntArray]:
    """Return the row and the column of each entry of a matrix, in C order."""
    return list(np.indices((rows, columns)).reshape(2, -1))


def _numbered_rows(name: str, matrix: Sparse, *, limit: float = 0.0, equal: bool = False) -> Rows:
    return Rows(name, numbered(matrix.shape[0]), sparse.csr_array(matrix), limit=limit, equal=equal)
