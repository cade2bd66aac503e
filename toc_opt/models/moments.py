"""The RLT relaxation and Lasserre's moment hierarchy, from one set of moments.

Think of the policy as drawn from a distribution. The variables are the expectations of monomials
in the policy's probabilities, alone and times the visits to each pair. Visits never need to be
squared, since the flow equations are linear in them. One probability of each rule is eliminated
by its sum, and a pair's moments involve only its own state and one other, so blocks stay small.

Order d has monomials up to degree 2d. Both relaxations multiply the flow equations by monomials,
and the constraints and belief cuts by probabilities. The SDP adds moment matrices.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.errors import UnsuitableError
from toc_opt.models.beliefs import belief_lp, belief_ranges, range_normals
from toc_opt.models.choices import Runs, action_rows, per_action, summing
from toc_opt.models.occupation import Formulation, Occupation, flows
from toc_opt.models.program import Columns, Rows
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows, ranges, scale_rows
from toc_opt.tables.table import Labels

_MOST_RLT_TERMS = 600_000
_BYTES_PER_TERM = 600
_MOST_BYTES = 4e9
_MOST_CONES = 20_000


def _free_counts(core: Core) -> IntArray:
    """Return how many of each state's probabilities are free."""
    after = (core.open_choice.sum(axis=2) - 1).clip(0) * core.possible
    return np.asarray(core.open_query.sum(axis=1) - 1 + after.sum(axis=1))


@dataclass(frozen=True)
class Size:
    """An estimate, made before anything is built."""

    terms: float
    cones: float
    dense: float
    """The entries of the dense blocks that an interior-point method factorises."""


def estimate(core: Core, order: int) -> Size:
    """Return the size of the relaxation; order 0 stands for RLT."""
    own, states, pairs = int(_free_counts(core).max()), len(core.states), core.pairs
    group, groups = (own * states, 1) if states <= 2 else (own, states)
    monomials = groups * comb(group + max(2 * order - 1, 1), group)
    moves = core.transition.nnz * (1 if core.draw is None else pairs / states)
    factors = own + core.shape[1]
    terms = monomials * moves * (own + 1) / 2 + 4.0 * pairs**2 * factors**2 * 2
    if order == 0:
        return Size(terms, 0, 0)
    side, blocks = comb(min(2, states) * own + order, order), pairs * max(states - 1, 1)
    terms += float(blocks) * side**2 * pairs / states * order
    return Size(
        terms, blocks * (1 + 2 * factors * (order > 1)), blocks * (side * (side + 1) / 2) ** 2
    )


def _coordinates(core: Core) -> tuple[Sparse, IntArray]:
    """Return each (state, signal, action)'s joint probability as a form in (1, the free ones).

    Also returns the state of each of those coordinates.
    """
    (states, signals, actions), counts = core.shape, _free_counts(core)
    owner, blocks = np.append(-1, np.repeat(np.arange(states), counts)), []
    for state, first in enumerate((np.cumsum(counts) - counts).tolist()):
        forms = np.zeros((signals, actions, counts[state] + 1))
        free, open_ = iter(range(1, counts[state] + 1)), core.open_choice[state]

        def share_out(allowed: Any, total: FloatArray, free: Any = free) -> FloatArray:
            rows = np.zeros((len(allowed), len(total)))
            last, *others = np.flatnonzero(allowed)
            for row in others:
                rows[row, next(free)] = 1
            rows[last] = total - rows.sum(axis=0)
            return rows

        whole = share_out(
            [*open_[NOBODY], *core.open_query[state, 1:]], np.eye(1, forms.shape[2])[0]
        )
        forms[NOBODY] = whole[:actions]
        for signal in np.flatnonzero(core.possible[state, 1:] & open_[1:].any(axis=1)) + 1:
            forms[signal] = share_out(
                open_[signal], whole[actions - 1 + core.queries.of_signal[signal]]
            )
        row, column = np.nonzero(flat := forms.reshape(signals * actions, -1))
        blocks.append(
            csr(flat[row, column], row, column + first * (column > 0), (len(flat), len(owner)))
        )
    return sparse.vstack(blocks, format="csr"), owner


class _Moments:
    """Collects expectations of products, and numbers the moments once all are known."""

    def __init__(self, measures: int, coordinates: int, degree: int) -> None:
        self.shape = (measures,) + (coordinates,) * degree
        self._terms: list[tuple[IntArray, IntArray, FloatArray, int]] = []

    def expect(self, weights: Sparse, *forms: Sparse) -> int:
        """Add, row by row, the expectation of the forms' product under a blend of measures."""
        row, value = entry_rows(weights), weights.data
        measure, powers = (
            weights.indices,
            np.zeros((weights.nnz, len(self.shape) - 1), dtype=np.int32),
        )
        for position, form in enumerate(forms):
            counts = np.diff(form.indptr)[row]
            term, entry = np.repeat(np.arange(len(row)), counts), ranges(form.indptr[row], counts)
            row, measure, powers, value = (
                row[term],
                measure[term],
                powers[term],
                value[term] * form.data[entry],
            )
            powers[:, position] = form.indices[entry]
        key = np.ravel_multi_index((measure, *np.sort(powers, axis=1).T), self.shape)
        self._terms.append((row, key, value, weights.shape[0]))
        return len(self._terms) - 1

    def matrices(self) -> tuple[IntArray, list[Sparse]]:
        keys = np.unique(np.concatenate([key for _, key, _, _ in self._terms]))
        return keys, [
            csr(value, row, np.searchsorted(keys, key), (rows, len(keys)))
            for row, key, value, rows in self._terms
        ]


def _grid(*sizes: int) -> list[IntArray]:
    return list(np.indices(sizes).reshape(len(sizes), -1))


def _numbered(name: str, matrix: Sparse, limit: float = 0.0, equal: bool = False) -> Rows:
    count = matrix.shape[0]
    index = {"number": Labels(np.arange(count), tuple(map(str, range(count))))}
    return Rows(name, index, sparse.csr_array(matrix), limit, equal)


class _Hierarchy:
    """The relaxation of one order. Measure `pairs` is the distribution of the policy itself."""

    def __init__(self, core: Core, order: int) -> None:
        self.core, self.order = core, max(order, 1)
        self.joint, self.owner = _coordinates(core)
        self.moments = _Moments(core.pairs + 1, len(self.owner), 2 * self.order)
        self.unit = sparse.eye_array(len(self.owner), format="csr")
        self.measure = sparse.eye_array(core.pairs + 1, format="csr")
        states, signals, actions = core.shape
        self.acting = per_action(core, core.signal_matrix) @ self.joint
        self.runs = Runs.of_pairs(core, core.says > 0)
        self.likely = core.says[self.runs.pair, self.runs.signal]
        used = np.flatnonzero(np.diff(self.joint.indptr))
        self.factors, self.factor_state = self.joint[used], used // (signals * actions)
        self.groups = [list(range(states))] if states <= 2 else [[s] for s in range(states)]
        low, high = belief_ranges(core)
        pair, tight = (
            np.arange(core.pairs),
            np.flatnonzero((high < 1) & (np.diff(core.first_pair) > 2)[core.pair_state]),
        )
        low = low * (1 - 1e-4)  # keeps the corners of a range apart, for interior-point methods
        cuts = -sparse.vstack(
            [range_normals(core, pair, low, -1), range_normals(core, tight, high[tight], 1)]
        )
        self.cuts = sparse.csr_array(
            sparse.hstack([cuts, sparse.csr_array((cuts.shape[0], 1))], format="csr")
        )
        self.cut_state = core.pair_state[np.append(pair, tight)]

    def monomials(self, states: list[int], degree: int) -> IntArray:
        own = np.flatnonzero(np.isin(self.owner, [-1, *states]))
        return np.array(list(combinations_with_replacement(own, degree)))

    def by_pair(self, forms: Sparse, *multiplier: Sparse) -> int:
        """Add the visits to each pair times its own forms, times each row of a product."""
        row, by = _grid(forms.shape[0], multiplier[0].shape[0])
        pair = row // (forms.shape[0] // self.core.pairs)
        return self.moments.expect(self.measure[pair], forms[row], *(f[by] for f in multiplier))

    def alone(self, *multiplier: Sparse) -> int:
        """Add the plain expectation of every row of a product of forms."""
        return self.moments.expect(self.measure[np.full(multiplier[0].shape[0], -1)], *multiplier)

    def earned(self, stream: Stream) -> Sparse:
        """Return the expected amount of one step from each pair, as a form."""
        core, runs, actions = self.core, self.runs, np.arange(self.core.shape[2])
        assert runs.pair is not None
        pair, state, query, signal = (
            x[:, None] for x in (runs.pair, runs.state, runs.query, runs.signal)
        )
        amounts = (self.likely[:, None] * stream.at(pair, state, query, signal, actions)).ravel()
        forms = (
            summing(np.repeat(runs.pair, len(actions)), core.pairs, amounts)
            @ self.joint[action_rows(core, runs.cell)]
        )
        forms.data[np.abs(forms.data) < 1e-14 * np.abs(amounts).max()] = 0  # amounts that cancel
        forms.eliminate_zeros()
        return forms

    def matrix(self, weights: Sparse, states: list[int], degree: int, *factor: Sparse) -> int:
        """Add the moment matrix over monomials in some states, or its localisation at a factor."""
        basis = self.monomials(states, degree)
        left, right = _grid(len(basis), len(basis))
        first = np.zeros(len(left), dtype=int)
        forms = [self.unit[column] for column in np.hstack([basis[left], basis[right]]).T]
        return self.moments.expect(weights[first], *forms, *(f[first] for f in factor))

    def cones(self) -> list[int]:
        places = [(self.measure[[-1]], group) for group in self.groups]
        for pair, state in enumerate(self.core.pair_state):
            others = [g for g in self.groups if g != [state]] or self.groups
            places += [(self.cuts[[pair]], sorted({state, *group})) for group in others]
        cones = [self.matrix(weights, states, self.order) for weights, states in places]
        if self.order > 1:
            cones += [
                self.matrix(weights, states, self.order - 1, self.factors[[factor]])
                for weights, states in places
                for factor in np.flatnonzero(np.isin(self.factor_state, states))
            ]
        return cones

    def products(self) -> list[int]:
        """Add each belief cut times two probabilities, of which one is its own state's."""
        cut, own = np.nonzero(self.cut_state[:, None] == self.factor_state)
        row, other = _grid(len(cut), len(self.factor_state))
        once = (self.factor_state[other] != self.factor_state[own[row]]) | (other >= own[row])
        row, other = row[once], other[once]
        return [
            self.moments.expect(self.cuts[cut[row]], self.factors[own[row]], self.factors[other]),
            self.moments.expect(self.measure[np.full(len(self.factor_state), -1)], self.factors),
        ]

    def build(self, name: str, semidefinite: bool) -> tuple[Formulation, list[Sparse]]:
        """Return the relaxation, and each state's own moment matrix."""
        core, runs, expect = self.core, self.runs, self.moments.expect
        monomials = np.unique(
            np.vstack([self.monomials(g, 2 * self.order - 1) for g in self.groups]), axis=0
        )
        times, ones = (
            [self.unit[column] for column in monomials.T],
            self.unit[np.zeros(core.pairs, dtype=int)],
        )
        moved = self.by_pair(self.acting, *times), self.by_pair(ones, *times), self.alone(*times)
        multipliers = [[self.factors]]
        if self.order > 1:
            group = np.zeros_like(self.factor_state) if len(self.groups) == 1 else self.factor_state
            one, other = np.nonzero(np.triu(group[:, None] == group))
            multipliers.append([self.factors[one], self.factors[other]])
        limited = [
            (row.limit, self.by_pair(self.earned(row.stream), *multiplier), self.alone(*multiplier))
            for row in core.rows
            for multiplier in multipliers
        ]
        weights = scale_rows(self.measure[runs.pair], self.likely)[
            np.repeat(np.arange(len(runs)), core.shape[2])
        ]
        heard, certain = (
            expect(weights, self.joint[action_rows(core, runs.cell)]),
            self.alone(self.unit[[0]]),
        )
        products, cones = self.products(), self.cones() if semidefinite else []
        in_state = sparse.csr_array(core.by_state @ self.measure[: core.pairs])
        own = [self.matrix(in_state[[s]], [s], 1) for s in range(len(core.states) * semidefinite)]
        keys, matrices = self.moments.matrices()

        def over(weights: Any, handle: int) -> Sparse:
            """Combine rows indexed by (member, multiplier) over their members."""
            weights, rows = sparse.csr_array(weights), matrices[handle]
            return (
                sparse.kron(weights, sparse.eye_array(rows.shape[0] // weights.shape[1]), "csr")
                @ rows
            )

        acts, visits, plain = moved
        rows = [_numbered("one", matrices[certain], 1.0, True)]
        for flow in flows(core):
            balance = (
                over(flow.on_visits, visits)
                - over(flow.on_acts, acts)
                - over(flow.inflow[:, None], plain)
            )
            rows.append(_numbered(flow.name, balance, equal=True))
        rows.append(_numbered("product", -sparse.vstack([matrices[handle] for handle in products])))
        if limited:
            used = [
                over(np.ones((1, core.pairs)), by) - limit * matrices[one]
                for limit, by, one in limited
            ]
            rows.append(_numbered("limit_product", sparse.vstack(used)))
        names = {"number": Labels(np.arange(len(keys)), tuple(map(str, range(len(keys)))))}
        columns = [Columns("moment", names, each=max(core.step_limit.steps, 1.0))]
        relaxation = Occupation.of(runs, matrices[heard]).formulation(
            name, "relaxation", columns, rows
        )
        ordered = sorted((matrices[handle] for handle in cones), key=lambda cone: cone.shape[0])
        program = replace(relaxation.program, cones=ordered)
        return replace(relaxation, program=program), [matrices[handle] for handle in own]


def is_small(core: Core) -> bool:
    """Return whether every product of the first order is worth writing out."""
    return estimate(core, 0).terms <= _MOST_RLT_TERMS


def rlt_form(core: Core) -> Formulation:
    """Return the RLT relaxation with belief cuts; if that is too large, its one-state products."""
    if not is_small(core):
        return belief_lp(core)
    return _Hierarchy(core, 0).build("rlt", semidefinite=False)[0]


def check_moment_size(core: Core, order: int) -> None:
    """Refuse at once a relaxation that cannot fit in memory."""
    size = estimate(core, order)
    if size.terms * _BYTES_PER_TERM > _MOST_BYTES or size.cones > _MOST_CONES:
        raise UnsuitableError(
            f"the order-{order} SDP would take about {size.terms * _BYTES_PER_TERM / 1e9:.3g} GB "
            f"in {size.cones:,.0f} cones, over the limit of {_MOST_BYTES / 1e9:g} GB or "
            f"{_MOST_CONES:,} cones; use the backend global"
        )


def moment_form(core: Core, order: int = 1) -> Formulation:
    """Return the moment relaxation of an order, with the RLT products and belief cuts."""
    check_moment_size(core, order)
    name = "sdp" if order == 1 else f"sdp{order}"
    relaxation, own = _Hierarchy(core, order).build(name, semidefinite=True)

    def describe(point: FloatArray) -> dict[str, Any]:
        """Return the largest rank of a state's moment matrix. At rank one it is flat."""
        matrices = [(rows @ point).reshape(round(rows.shape[0] ** 0.5), -1) for rows in own]
        noise = 1e-4 * max(matrix[0, 0] for matrix in matrices)
        rank = max(int((np.linalg.eigvalsh(matrix) > noise).sum()) for matrix in matrices)
        return {"order": order, "rank": rank, "flat": rank == 1}

    return replace(relaxation, describe=describe)
