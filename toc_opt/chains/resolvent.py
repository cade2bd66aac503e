"""Solving ``(I - discount * chain) x = b`` to rounding error, for chains of any size and shape.

No one method suits every chain. They are tried in this order, and what is learnt of one chain is
passed on to the next that is like it.

========================================  ==========================================================
The chain                                 Method
========================================  ==========================================================
is small, or has few zeros                dense factors
mixes fast, as a random one does          plain iteration
is a line, perhaps with renewals          factors in a band
drifts one way, or is a large product     Gauss-Seidel sweeps along the flow, under GMRES
diffuses, as a queue does                 sparse factors, which then serve similar chains too
========================================  ==========================================================

The last two are told apart by trying: sweeps go on until they have done as much work on one chain
as its factors are estimated to take.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from toc_opt.chains.factorisations import Factors, dense_factors, factors_for
from toc_opt.chains.iterations import Accelerated, Equations, OlderFactors, iterate_plainly
from toc_opt.chains.layout import Layout, layout_of
from toc_opt.chains.sweeps import FlowOrder, GaussSeidel, flow_order
from toc_opt.errors import MOST_STEPS, LostDigitsError
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, entry_rows, row_sums, typical
from toc_opt.support.overtime import checkpoint

Ranks: TypeAlias = Callable[[], list[IntArray]]

EXACT = 1e-13
"""The relative residual of a solve that counts as exact."""

_SUM_ERROR = 1e-15
"""The relative error of one sum of products."""

_MOST_DENSE_POINTS = 150
_DENSE_SHARE = 1 / 15
"""With this share of its entries filled, a chain's factors would be dense in any order."""

_SOLVES_PER_FACTORISATION = 25
"""A sparse factorisation takes about as long as this many solves with it."""

_LEAST_ITERATING_WORK = 6e6
"""What even a quick solve by sweeps takes, with the choice of their order."""

_SOLVES_WHEN_GUARDED = 5
"""Its steps, its visits, its values, and a refinement of each of those two."""

_FEW_CHANGES = 0.005
"""Older factors are worth trying if no more than this share of the rows have changed since."""

_MOST_SAVINGS = 3
"""What sweeps saved on similar chains may be spent on this one, up to so many factorisations."""

_STEPS_WORTH_REFINING = 1e3
"""A solve loses about log10(steps) digits. Past this, they are won back."""

_MOST_REFINEMENTS = 8
_CORRECTION_TOLERANCE = 1e-9
_SETTLED_CORRECTION = 1e-14
"""Each refinement wins back up to nine digits, until it changes only the last two."""

_PENALTY_RATIO = 1e5
"""A value this far above the typical one spreads its rounding over the others' digits."""

_MOST_SETTLING_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class _Findings:
    """What has been learnt of a kind of chain. None stands for what has not been needed yet.

    Attributes
    ----------
    savings : float
        The work of the factorisations that sweeps have spared, less their own.
    factors, sketch
        The latest sparse factors, and a number for each row of the chain that they are of.
    steps : ndarray of shape (points,)
        From each point, in the latest chain that was guarded.
    """

    closed: bool | None = None
    mixes_slowly: bool = False
    layout: Layout | None = None
    flow: FlowOrder | None = None
    savings: float = 0.0
    factors: Factors | None = None
    sketch: FloatArray | None = None
    steps: FloatArray | None = None


class Resolvent:
    """The inverse of ``I - discount * chain``, for a matrix whose rows sum to at most one.

    Parameters
    ----------
    like : Resolvent, optional
        One for a chain of the same kind and size, whose findings are reused.
    leak : ndarray, optional
        Passed to `guard`.
    ranks : callable, optional
        Gives any numberings of the points that may follow the flow. They only save time.

    Attributes
    ----------
    visit_error : float
        The error in `visits`, as a share of their sum.
    """

    def __init__(
        self,
        chain: Sparse,
        discount: float,
        *,
        like: "Resolvent | None" = None,
        leak: FloatArray | None = None,
        ranks: Ranks = list,
    ) -> None:
        self.chain = chain
        self.discount = discount
        self.size: int = chain.shape[0]
        self.visit_error = EXACT
        self._ranks = ranks
        self._known: _Findings = like._known if like and like.size == self.size else _Findings()
        if like and like.size == self.size and like._iteration and not like.factorised:
            self._known = replace(self._known, savings=like._iteration.unspent)
        self._factors: Factors | None = None
        self._iteration: Accelerated | None = None
        self._guarded = False
        self._leak: FloatArray | None = None
        if self.size <= _MOST_DENSE_POINTS or chain.nnz > _DENSE_SHARE * self.size**2:
            self._factors = dense_factors(chain, discount)
        if leak is not None:
            self.guard(leak)

    @property
    def work(self) -> float:
        """What sweeps and sparse factors have cost so far, in entries. The rest is cheap."""
        iterating = self._iteration.work if self._iteration else 0.0
        layout = self._known.layout
        if self._factors is None or layout is None or layout.narrow:
            return iterating
        return iterating + layout.factor_work

    @property
    def factorised(self) -> bool:
        """Whether each further solve is cheap, and exact."""
        return self._factors is not None

    def guard(self, leak: FloatArray, steps: FloatArray | None = None) -> None:
        """Make exact solves keep their digits, though the chain may take very many steps.

        Parameters
        ----------
        leak : ndarray of shape (points,)
            What each row lacks of one, known more exactly than a subtraction gives it.
        steps : ndarray of shape (points,), optional
            The steps from each point, or a bound on them, if one is known.

        Raises
        ------
        LostDigitsError
            If the chain takes too many steps for that.
        """
        if self._guarded:
            return
        self._guarded = True
        if self.discount < 1 and not leak.any():
            steps = np.full(self.size, 1 / (1 - self.discount))
        elif steps is None:
            # Residuals that sum to a twentieth leave each count right to within a twentieth.
            equations = Equations(np.ones(self.size), False, 0.05 / self.size)
            with np.errstate(all="ignore"):
                steps = self._solve(equations, self._known.steps)
        if not 0.9 < steps.min() <= steps.max() < MOST_STEPS:
            self._guarded = False
            raise LostDigitsError
        self._known = replace(self._known, steps=steps)
        if steps.max() > _STEPS_WORTH_REFINING:
            self._leak = 1 - self.discount + self.discount * leak
            self.visit_error = max(EXACT, _SUM_ERROR * steps.max())

    def values(
        self, reward: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the discounted sum of `reward` from each starting point."""
        point = self._solve(Equations(reward, False, tolerance), guess)
        if tolerance > EXACT:
            return point
        if self._factors is None and np.abs(point).max() > _PENALTY_RATIO * typical(point):
            point = self._each_to_rounding(reward, point)
        return point if self._leak is None else self._refined(reward, point, self._leak)

    def visits(
        self, start: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the discounted visits to each point, from the distribution `start`."""
        point = self._solve(Equations(start, True, tolerance), guess)
        if self._leak is not None and tolerance <= EXACT:
            for _ in range(_MOST_REFINEMENTS):
                residual = start + _net_inflow(self.chain, self.discount, self._leak, point)
                correction = self._correction(residual, point, transposed=True)
                point = point + correction
                if np.abs(correction).sum() <= _SETTLED_CORRECTION * point.sum():
                    break
        return np.maximum(point, 0.0)

    def _solve(self, equations: Equations, guess: FloatArray | None) -> FloatArray:
        if not equations.right.any():  # the tolerance is relative, so no iteration would meet it
            return np.zeros(equations.right.shape)
        if self._factors is None:
            point = (equations.right if guess is None else guess).astype(float)
            if self._iterated(equations, point):
                return point
            self._factorise()
        assert self._factors
        return self._factors(equations.right, equations.transposed)

    def _iterated(self, equations: Equations, point: FloatArray) -> bool:
        """Improve `point` for as long as that is cheaper than factors; return whether it solves."""
        if not self._known.mixes_slowly:
            if iterate_plainly(self.chain, self.discount, equations, point, closed=self._closed()):
                return True
            self._known = replace(self._known, mixes_slowly=True)
        if self._iteration is None:
            self._iteration = self._accelerated([] if equations.transposed else [point])
        return self._iteration is not None and self._iteration.improve(equations, point)

    def _closed(self) -> bool:
        """Return whether the chain is discounted, and no probability leaves it."""
        if self.discount == 1:
            return False
        if self._known.closed is None:
            closed = row_sums(self.chain).min() > 1 - 10 * _SUM_ERROR
            self._known = replace(self._known, closed=bool(closed))
        return bool(self._known.closed)

    def _layout(self) -> Layout:
        layout = layout_of(self.chain, like=self._known.layout)
        self._known = replace(self._known, layout=layout)
        return layout

    def _accelerated(self, values: list[FloatArray]) -> Accelerated | None:
        """Return the iteration to try before factorising, if any. Values may show the flow."""
        layout = self._layout()
        known = self._known
        solves = _SOLVES_WHEN_GUARDED if self._guarded else 1
        if layout.narrow or layout.factor_work <= solves * _LEAST_ITERATING_WORK:
            return None
        if known.factors is None:
            flow = flow_order(self.chain, self.discount, [*values, *self._ranks()], like=known.flow)
            self._known = replace(known, flow=flow)
            allowance = layout.factor_work + min(known.savings, _MOST_SAVINGS * layout.factor_work)
            return Accelerated(GaussSeidel(self.chain, self.discount, flow), allowance)
        assert known.sketch is not None
        changed = np.abs(self._sketch() - known.sketch) > EXACT
        # A guarded chain is solved many times over, which older factors would not repay.
        if self._guarded or changed.mean() > _FEW_CHANGES:
            return None
        solve_work = layout.factor_work / _SOLVES_PER_FACTORISATION
        older = OlderFactors(self.chain, self.discount, known.factors, solve_work)
        return Accelerated(older, layout.factor_work)

    def _sketch(self) -> FloatArray:
        """Return a number for each row, which all but surely changes if the row does."""
        return np.asarray(self.chain @ np.random.default_rng(0).random(self.size))

    def _factorise(self) -> None:
        layout = self._known.layout
        assert layout
        self._factors = factors_for(self.chain, self.discount, layout)
        if not layout.narrow:
            self._known = replace(self._known, factors=self._factors, sketch=self._sketch())

    def _each_to_rounding(self, right: FloatArray, point: FloatArray) -> FloatArray:
        """Iterate until small values have their digits too, beside the huge ones of a penalty."""
        factor_work = self._layout().factor_work
        steps = min(factor_work / (self.chain.nnz + self.size), _MOST_SETTLING_STEPS)
        for step in range(int(steps)):
            checkpoint()
            last = point
            point = right + self.discount * (self.chain @ last)
            if step % 10 == 0:
                rounding = _SUM_ERROR * (np.abs(right) + np.abs(point))
                if (np.abs(point - last) <= rounding).all():
                    return np.asarray(point)
        self._factorise()
        return self._solve(Equations(right, False, EXACT), None)

    def _correction(
        self, residual: FloatArray, point: FloatArray, *, transposed: bool
    ) -> FloatArray:
        """Return the solution for a residual, to the digits that could still change `point`."""
        assert self._known.steps is not None
        harmless = _SETTLED_CORRECTION * np.abs(point).sum() / self._known.steps.max()
        tolerance = np.clip(harmless / (np.abs(residual).sum() or 1.0), _CORRECTION_TOLERANCE, 0.1)
        return self._solve(Equations(residual, transposed, float(tolerance)), None)

    def _refined(self, right: FloatArray, point: FloatArray, leak: FloatArray) -> FloatArray:
        """Correct by residuals in differences of values, which lose nothing to cancellation."""
        chain = self.chain
        rows = entry_rows(chain)
        largest = np.inf
        for _ in range(_MOST_REFINEMENTS):
            drift = np.bincount(rows, chain.data * (point[chain.indices] - point[rows]), self.size)
            residual = right - leak * point + self.discount * drift
            correction = self._correction(residual, point, transposed=False)
            point = point + correction
            sizes = np.abs(point) if self.factorised else np.abs(point).max()
            if (np.abs(correction) <= _SETTLED_CORRECTION * sizes).all():
                return point
            last_largest = largest
            largest = np.abs(correction).max()
            if largest > last_largest / 2:  # only rounding is left
                break
        tolerated = _CORRECTION_TOLERANCE * np.abs(point).max()
        if largest > tolerated + self.visit_error * np.abs(right).max():
            raise LostDigitsError
        return point


def _net_inflow(chain: Sparse, discount: float, leak: FloatArray, visits: FloatArray) -> FloatArray:
    """Return what flows into each point less what leaves it, with no loss to cancellation.

    Each flow is split into a multiple of one unit, whose sums are exact, and a tiny rest.
    """
    size = len(visits)
    rows = entry_rows(chain)
    flow = discount * chain.data * visits[rows]
    unit = 2.0 ** (np.frexp(np.abs(flow).sum())[1] - 50)  # the whole flow fits in 53 bits of these
    whole = np.round(flow / unit) * unit

    def net(part: FloatArray) -> FloatArray:
        checkpoint()
        return np.asarray(np.bincount(chain.indices, part, size) - np.bincount(rows, part, size))

    return net(whole) + net(flow - whole) - leak * visits
