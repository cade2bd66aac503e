"""Putting an objective within reach of a solver's tolerances, and bringing the result back.

A solver's tolerances are absolute, so it needs coefficients near one. Three changes give it those:

1. *Centring* takes out a constant that was added to every reward. For equations ``A x = b`` and
   any y, ``c'x = (c - A'y)'x + y'b`` at every feasible x.
2. *Capping* raises huge penalties. On a variable that is non-negative, that is a relaxation.
3. The objective is divided by a *unit*, and each inequality by its largest coefficient.
"""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.models.blocks import Ranges, Rows, spans
from toc_opt.models.program import SUM_ROUNDING, Program
from toc_opt.solvers.adapters.interface import Result
from toc_opt.support.arrays import BoolArray, FloatArray

_LARGEST_PENALTY = 1e4
"""Penalties are capped at this many units."""

_LARGEST_GAIN = 1e6
"""The unit is large enough to keep below this many what cannot be capped, such as gains."""

_NOISE = 1e-7
"""A variable below this may be zero but for the solver's tolerances."""

_LEAST_GAP_FACTOR = 1e-3
"""A gap is narrowed at most so far, which takes the default one to about the solvers' tolerance."""

_NO_SPREAD = 1e-12
"""Coefficients that differ by less than this share are equal but for rounding."""


@dataclass(frozen=True, eq=False)
class CentredProgram:
    """A program with its objective less the large part that its equations fix.

    At every feasible x, ``program.objective @ x`` is ``objective @ x + offset``, give or take
    `rounding`. The `multipliers` are the y that was used.
    """

    program: Program
    objective: FloatArray
    multipliers: FloatArray
    offset: float = 0.0
    rounding: float = 0.0

    @classmethod
    def of(cls, program: Program) -> "CentredProgram":
        """Subtract a multiple of a block of equations, if that makes the objective much smaller."""
        objective = np.where(program.varies, program.objective, 0.0)
        fixed_terms = program.objective[~program.varies] * program.lower[~program.varies]
        uncentred = cls(
            program,
            objective,
            multipliers=np.zeros(len(program.limit)),
            offset=float(fixed_terms.sum()),
            rounding=float(SUM_ROUNDING * np.abs(fixed_terms).sum()),
        )
        if not objective.any():
            return uncentred
        median = float(np.median(objective[objective != 0]))
        for block, span in spans(program.rows):
            if block.equal and not block.products:
                centred = uncentred._less_equations(block, span, median)
                if centred is not None:
                    return centred
        return uncentred

    def _less_equations(self, block: Rows, span: slice, median: float) -> "CentredProgram | None":
        """Return the objective less ``shift * (sum of the block's rows)``, or None if no better.

        The shift is the largest that leaves every coefficient near the median non-negative.
        """
        program = self.program
        objective = self.objective
        half_median = abs(median) / 2
        near_median = (objective != 0) & (np.abs(objective - median) <= half_median)
        if not near_median.any():
            return None
        column_sums = block.matrix.sum(axis=0)
        fixed_part = column_sums[~program.varies] @ program.lower[~program.varies]
        column_sums = np.where(program.varies, column_sums, 0.0)
        if not (column_sums[near_median] > 0).all():
            return None
        shift = (objective[near_median] / column_sums[near_median]).min()
        rest = objective - shift * column_sums
        gains_are_small = rest.max() <= half_median
        no_new_penalty = (rest >= 2 * np.minimum(objective, 0) - half_median).all()
        if not (gains_are_small and no_new_penalty):
            return None

        multipliers = np.zeros(len(program.limit))
        multipliers[span] = shift
        offset = float(multipliers @ program.limit - shift * fixed_part) + self.offset
        error = SUM_ROUNDING * abs(shift) * abs(block.matrix).sum(axis=0)
        rest[np.abs(rest) <= error] = 0
        # The error counts once for the subtraction, and once for what was just set to zero.
        least, most = program.ranges
        sizes = Ranges(np.zeros(len(most)), np.maximum(-least, most))
        rounding = program.most(2 * error, sizes) + SUM_ROUNDING * abs(offset) + self.rounding
        if not np.isfinite(rounding):
            return None
        return CentredProgram(program, rest, multipliers, offset, rounding)

    @property
    def _nonzero(self) -> FloatArray:
        return np.asarray(self.objective[self.objective != 0])

    @property
    def _can_cap(self) -> BoolArray:
        """Where a smaller penalty gives a relaxation that is still bounded."""
        least, most = self.program.ranges
        could_run_away = np.isinf(most) & self.program.extended
        return np.asarray((self.objective < 0) & (least == 0) & ~could_run_away)

    def _large_enough(self, unit: float) -> float:
        largest = np.abs(self.objective[~self._can_cap]).max(initial=0)
        return float(max(unit, largest / _LARGEST_GAIN))

    def first_unit(self) -> float:
        """Return the size of a typical coefficient: the lower median, which no penalty sways."""
        if not self.objective.any():
            return 1.0
        return self._large_enough(np.quantile(np.abs(self._nonzero), 0.5, method="lower"))

    def unit_at(self, point: FloatArray) -> float:
        """Return the size of the coefficients that a point is seen to use."""
        if not self.objective.any():
            return 1.0
        point = np.abs(point)
        used = (point > _NOISE) & (self.objective != 0)
        if not used.any():
            return self._large_enough(np.abs(self._nonzero).min())
        sizes = np.abs(self.objective[used])
        typical = np.average(sizes, weights=point[used])
        least_without_capping = sizes.max() / _LARGEST_PENALTY
        return self._large_enough(max(typical, least_without_capping))

    def gap_factor(self) -> float:
        """Return what a relative gap must shrink by, where a constant could not be subtracted.

        If the coefficients are all near one another, the gap would otherwise cover the difference
        between any two points.
        """
        if not self.objective.any():
            return 1.0
        coefficients = self._nonzero
        spread = float(np.ptp(coefficients) / np.abs(coefficients).max())
        if spread <= _NO_SPREAD:
            return 1.0
        return float(np.clip(2 * spread, _LEAST_GAP_FACTOR, 1.0))

    def in_units_of(self, unit: float) -> "ScaledProgram":
        capped = np.maximum(self.objective, -_LARGEST_PENALTY * unit)
        objective = np.where(self._can_cap, capped, self.objective)
        program, _, divisors = replace(self.program, objective=objective).scaled(unit)
        return ScaledProgram(self, program, unit, divisors, capped=objective > self.objective)


@dataclass(frozen=True, eq=False)
class ScaledProgram:
    """The program that a solver is given: a relaxation, which is exact where `capped` is unused.

    Its objective was divided by `unit`, and its rows by `divisors`.
    """

    centred: CentredProgram
    program: Program
    unit: float
    divisors: FloatArray
    capped: BoolArray

    def original_value(self, value: float) -> float:
        return float(value * self.unit + self.centred.offset)

    def unscaled(self, result: Result) -> Result:
        """Return the result's point and multipliers in the original units, without its bound."""
        point = self._without_noise(result.point)
        duals = self._original_duals(result)
        cone_duals = tuple(self.unit * dual for dual in result.cone_duals)
        if not all(np.isfinite(dual).all() for dual in result.cone_duals):
            duals = None
            cone_duals = ()
        return replace(result, point=point, bound=None, duals=duals, cone_duals=cone_duals)

    def _without_noise(self, point: FloatArray | None) -> FloatArray | None:
        """Under a huge penalty, a solver's noise would outweigh everything else."""
        if point is None or not np.isfinite(point).all():
            return None
        return np.where(self.capped & (point < _NOISE), 0.0, point)

    def _original_duals(self, result: Result) -> FloatArray | None:
        if result.duals is None or not np.isfinite(result.duals).all():
            return None
        duals = result.duals * self.unit / self.divisors
        if result.stop == "infeasible":  # a certificate owes nothing to the objective
            return duals
        return duals + self.centred.multipliers
