"""The RLT relaxation and Lasserre's moment hierarchy, from one set of moments.

Think of the policy as drawn from a distribution. The variables are the expectations of monomials
in the policy's probabilities, alone and times the visits to each pair. Visits never need to be
squared, since the flow equations are linear in them. One probability of each rule is eliminated
by its sum, and a pair's moments involve only its own state and one other, so blocks stay small.

Order d has monomials up to degree 2d. Both relaxations multiply the flow equations by monomials,
and the constraints and belief cuts by probabilities. The SDP adds moment matrices.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, Sparse, csr, entry_rows, ranges
from toc_opt.errors import UnsuitableError
from toc_opt.models.beliefs import belief_lp, belief_ranges, range_normals
from toc_opt.models.occupation import Formulation, Occupation, open_advised, open_alone, per_action
from toc_opt.models.program import Columns, Program, Rows
from toc_opt.policies.constraints import constraints_of
from toc_opt.policies.full_information import step_limit
from toc_opt.problems.problem import Problem
from toc_opt.tables.table import Labels

_MOST_RLT_TERMS = 600_000
_BYTES_PER_TERM = 600
_MOST_BYTES = 4e9
_MOST_CONES = 20_000


def _free_counts(problem: Problem) -> IntArray:
    """Return how many of each state's probabilities are free."""
    advised = (open_advised(problem).sum(axis=1) - 1).clip(0).reshape(problem.heard.shape)
    return np.asarray(
        open_alone(problem).sum(1) + problem.may_ask - 1 + (advised * problem.heard).sum(1)
    )


@dataclass(frozen=True)
class Size:
    """An estimate, made before anything is built."""

    terms: float
    cones: float
    dense: float
    """The entries of the dense blocks that an interior-point method factorises."""


def estimate(problem: Problem, order: int) -> Size:
    """Return the size of the relaxation; order 0 stands for RLT."""
    own, states, pairs = int(_free_counts(problem).max()), len(problem.states), problem.pairs
    group, groups = (own * states, 1) if states <= 2 else (own, states)
    monomials = groups * comb(group + max(2 * order - 1, 1), group)
    moves = problem.transition.nnz * (1 if problem.draw is None else pairs / states)
    factors = own + len(problem.advice) + 1
    terms = monomials * moves * (own + 1) / 2 + 4.0 * pairs**2 * factors**2 * 2
    if order == 0:
        return Size(terms, 0, 0)
    side, blocks = comb(min(2, states) * own + order, order), pairs * max(states - 1, 1)
    terms += float(blocks) * side**2 * pairs / states * order
    return Size(
        terms, blocks * (1 + 2 * factors * (order > 1)), blocks * (side * (side + 1) / 2) ** 2
    )


def _coordinates(problem: Problem) -> tuple[Sparse, Sparse, Sparse, IntArray]:
    """Return alone, ask and advised probabilities as forms in (1, free ones), and their states."""
    states, advice, actions = problem.shape
    owner = np.append(-1, np.repeat(np.arange(states), _free_counts(problem)))
    forms = np.zeros((states, actions + 1 + advice * actions, len(owner)))
    free = iter(range(1, len(owner)))

    def share_out(rows: Any, allowed: Any, total: Any) -> None:
        first, *others = np.flatnonzero(allowed)
        for row in others:
            rows[row, next(free)] = 1
        rows[first] = total - rows.sum(axis=0)

    alone, advised = open_alone(problem), open_advised(problem).reshape(problem.shape)
    for state, rows in enumerate(forms):
        share_out(rows[: actions + 1], [*alone[state], problem.may_ask[state]], owner < 0)
        for heard in np.flatnonzero(problem.heard[state] & problem.may_ask[state]):
            after = rows[actions + 1 :].reshape(advice, actions, -1)[heard]
            share_out(after, advised[state, heard], rows[actions])
    alone, ask, advised = (
        sparse.csr_array(part.reshape(-1, len(owner)))
        for part in np.split(forms, [actions, actions + 1], axis=1)
    )
    return alone, ask, advised, owner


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

    def __init__(self, problem: Problem, order: int) -> None:
        self.problem, self.order = problem, max(order, 1)
        self.alone, self.ask, self.advised, self.owner = _coordinates(problem)
        self.moments = _Moments(problem.pairs + 1, len(self.owner), 2 * self.order)
        self.unit = sparse.eye_array(len(self.owner), format="csr")
        self.measure = sparse.eye_array(problem.pairs + 1, format="csr")
        self.acting = (
            per_action(problem, problem.by_state.T) @ self.alone
            + per_action(problem, problem.hearing) @ self.advised
        )
        states, advice, actions = problem.shape
        every = sparse.vstack([self.alone, self.advised], format="csr")
        state = np.append(
            np.repeat(np.arange(states), actions), np.repeat(np.arange(states), advice * actions)
        )
        used = np.diff(every.indptr) > 0
        self.factors, self.factor_state = every[used], state[used]
        self.groups = [list(range(states))] if states <= 2 else [[s] for s in range(states)]
        low, high = belief_ranges(problem)
        pair, tight = (
            np.arange(problem.pairs),
            np.flatnonzero((high < 1) & (np.diff(problem.first_pair) > 2)[problem.pair_state]),
        )
        low = low * (1 - 1e-4)  # keeps the corners of a range apart, for interior-point methods
        cuts = -sparse.vstack(
            [range_normals(problem, pair, low, -1), range_normals(problem, tight, high[tight], 1)]
        )
        self.cuts = sparse.csr_array(
            sparse.hstack([cuts, sparse.csr_array((cuts.shape[0], 1))], format="csr")
        )
        self.cut_state = problem.pair_state[np.append(pair, tight)]

    def monomials(self, states: list[int], degree: int) -> IntArray:
        own = np.flatnonzero(np.isin(self.owner, [-1, *states]))
        return np.array(list(combinations_with_replacement(own, degree)))

    def totals(self, *multiplier: Sparse) -> tuple[int, int, int, int]:
        """Add acts, visits, asks and one, each times every row of a product of forms."""
        problem, count, expect = self.problem, multiplier[0].shape[0], self.moments.expect
        cell, by = _grid(problem.reward.size, count)
        acts = expect(
            self.measure[cell // len(problem.actions)],
            self.acting[cell],
            *(f[by] for f in multiplier),
        )
        pair, by = _grid(problem.pairs, count)
        visits = expect(self.measure[pair], *(f[by] for f in multiplier))
        asks = expect(
            self.measure[pair], self.ask[problem.pair_state[pair]], *(f[by] for f in multiplier)
        )
        return acts, visits, asks, expect(self.measure[np.full(count, problem.pairs)], *multiplier)

    def matrix(self, weights: Sparse, states: list[int], degree: int, *factor: Sparse) -> int:
        """Add the moment matrix over monomials in some states, or its localisation at a factor."""
        basis = self.monomials(states, degree)
        left, right = _grid(len(basis), len(basis))
        first = np.zeros(len(left), dtype=int)
        forms = [self.unit[column] for column in np.hstack([basis[left], basis[right]]).T]
        return self.moments.expect(weights[first], *forms, *(f[first] for f in factor))

    def cones(self) -> list[int]:
        places = [(self.measure[[-1]], group) for group in self.groups]
        for pair, state in enumerate(self.problem.pair_state):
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

    def build(self, budget: float, semidefinite: bool) -> tuple[Program, Occupation, list[Sparse]]:
        problem, expect = self.problem, self.moments.expect
        monomials = np.unique(
            np.vstack([self.monomials(g, 2 * self.order - 1) for g in self.groups]), axis=0
        )
        flows = self.totals(*(self.unit[column] for column in monomials.T))
        plain, limited = self.totals(self.unit[[0]]), [self.totals(self.factors)]
        if self.order > 1:
            group = np.zeros_like(self.factor_state) if len(self.groups) == 1 else self.factor_state
            one, other = np.nonzero(np.triu(group[:, None] == group))
            limited.append(self.totals(self.factors[one], self.factors[other]))
        in_state = sparse.csr_array(problem.by_state @ self.measure[: problem.pairs])
        heard = sparse.csr_array(problem.hearing.T @ self.measure[: problem.pairs])
        actions = len(problem.actions)
        alone = expect(in_state[np.arange(self.alone.shape[0]) // actions], self.alone)
        advised = expect(heard[np.arange(self.advised.shape[0]) // actions], self.advised)
        products = self.products()
        cones = self.cones() if semidefinite else []
        own = [
            self.matrix(in_state[[s]], [s], 1) for s in range(len(problem.states))
        ] * semidefinite
        keys, found = self.moments.matrices()

        def over(weights: Any, rows: Sparse) -> Sparse:
            """Combine rows indexed by (member, multiplier) over their members."""
            weights = sparse.csr_array(weights)
            return (
                sparse.kron(
                    weights, sparse.eye_array(rows.shape[0] // weights.shape[1]), format="csr"
                )
                @ rows
            )

        acts, visits, _, one = (found[handle] for handle in flows)
        inflow = over(problem.discount * (problem.transition @ problem.arrival).T, acts)
        rows = [
            _numbered("one", found[plain[3]], 1.0, True),
            _numbered("flow", visits - inflow - over(problem.initial[:, None], one), equal=True),
            _numbered("product", -sparse.vstack([found[handle] for handle in products])),
        ]
        times = []
        for constraint in constraints_of(problem, budget):
            for acts, _, asks, one in (
                [found[handle] for handle in handles] for handles in limited
            ):
                used = -constraint.limit * one
                if constraint.per_step is not None:
                    used += over(
                        np.broadcast_to(constraint.per_step, problem.reward.shape).reshape(1, -1),
                        acts,
                    )
                if constraint.per_ask is not None:
                    used += over(constraint.per_ask[None, problem.pair_state], asks)
                times.append(used)
        if times:
            rows.append(_numbered("limit_product", sparse.vstack(times)))
        occupation = Occupation(
            problem,
            found[plain[0]],
            problem.by_state @ found[plain[2]],
            found[alone],
            found[advised],
        )
        names = {"number": Labels(np.arange(len(keys)), tuple(map(str, range(len(keys)))))}
        columns = [Columns("moment", names, each=max(step_limit(problem)[0], 1.0))]
        program = occupation.program(budget, columns, rows)
        return (
            Program(
                program.objective,
                columns,
                program.rows,
                sorted((found[h] for h in cones), key=lambda cone: cone.shape[0]),
            ),
            occupation,
            [found[h] for h in own],
        )


def rlt_form(problem: Problem, budget: float) -> Formulation:
    """Return the RLT relaxation with belief cuts; if that is too large, its one-state products."""
    if estimate(problem, 0).terms > _MOST_RLT_TERMS:
        return belief_lp(problem, budget)
    program, occupation, _ = _Hierarchy(problem, 0).build(budget, semidefinite=False)
    return Formulation("rlt", "relaxation", problem, budget, program, occupation.policy)


def check_moment_size(problem: Problem, order: int) -> None:
    """Refuse at once a relaxation that cannot fit in memory."""
    size = estimate(problem, order)
    if size.terms * _BYTES_PER_TERM > _MOST_BYTES or size.cones > _MOST_CONES:
        raise UnsuitableError(
            f"the order-{order} SDP would take about {size.terms * _BYTES_PER_TERM / 1e9:.3g} GB "
            f"in {size.cones:,.0f} cones, over the limit of {_MOST_BYTES / 1e9:g} GB or "
            f"{_MOST_CONES:,} cones; use the backend global"
        )


def moment_form(problem: Problem, budget: float, order: int = 1) -> Formulation:
    """Return the moment relaxation of an order, with the RLT products and belief cuts."""
    check_moment_size(problem, order)
    program, occupation, own = _Hierarchy(problem, order).build(budget, semidefinite=True)

    def describe(point: FloatArray) -> dict[str, Any]:
        """Return the largest rank of a state's moment matrix. At rank one it is flat."""
        matrices = [(rows @ point).reshape(round(rows.shape[0] ** 0.5), -1) for rows in own]
        noise = 1e-4 * max(matrix[0, 0] for matrix in matrices)
        rank = max(int((np.linalg.eigvalsh(matrix) > noise).sum()) for matrix in matrices)
        return {"order": order, "rank": rank, "flat": rank == 1}

    name = "sdp" if order == 1 else f"sdp{order}"
    return Formulation(
        name, "relaxation", problem, budget, program, occupation.policy, describe=describe
    )
