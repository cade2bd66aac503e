"""Putting an objective within reach of a solver's tolerances, and bringing the result back."""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.models.program import Program, spans
from toc_opt.solvers.adapters.interface import Result
from toc_opt.support.arrays import FloatArray

_DEEPEST = 1e4
"""Penalties are capped at this many units. Variables are non-negative, so that is a relaxation."""

_HIGHEST = 1e6
"""Gains cannot be capped, so the unit is large enough to keep them below this."""

_NOISE = 1e-7


@dataclass(frozen=True, eq=False)
class Centred:
    """A program's objective, less the large part that its equations fix.

    At every feasible x, ``program.objective @ x`` is ``objective @ x + offset``, give or take
    `rounding`. A constant added to every reward ends up in the offset.
    """

    program: Program
    objective: FloatArray
    multipliers: FloatArray
    offset: float = 0.0
    rounding: float = 0.0

    @classmethod
    def of(cls, program: Program) -> "Centred":
        """Subtract a multiple of a block of equations, if that makes the objective much smaller."""
        objective = np.where(program.upper > 0, program.objective, 0.0)
        multipliers, used = np.zeros(len(program.limit)), objective != 0
        middle = np.median(objective[used]) if used.any() else 0.0
        usual = used & (np.abs(objective - middle) <= abs(middle) / 2)
        for block, at in spans(program.rows) if usual.any() else ():
            if not block.equal or block.products:
                continue
            sums = np.where(program.upper > 0, block.matrix.sum(axis=0), 0.0)
            if not (sums[usual] > 0).all():
                continue
            shift = (objective[usual] / sums[usual]).min()
            rest = objective - shift * sums
            if (
                rest.max() <= abs(middle) / 2
                and (rest >= 2 * np.minimum(objective, 0) - abs(middle) / 2).all()
            ):
                multipliers[at] = shift
                error = 1e-15 * abs(shift) * abs(block.matrix).sum(axis=0)
                rest[np.abs(rest) <= error] = 0
                offset = float(multipliers @ program.limit)
                rounding = program.most(2 * error) + 1e-15 * abs(offset)
                if np.isfinite(rounding):
                    return cls(program, rest, multipliers, offset, rounding)
                multipliers[at] = 0
        return cls(program, objective, multipliers)

    @property
    def _sizes(self) -> FloatArray:
        return np.asarray(np.abs(self.objective[self.objective != 0]))

    def _large_enough(self, unit: float) -> float:
        return float(max(unit, self.objective.max() / _HIGHEST))

    def first_unit(self) -> float:
        """Return the size of a typical coefficient: the lower median, which no penalty sways."""
        sizes = self._sizes
        return self._large_enough(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 1.0

    def unit_at(self, point: FloatArray) -> float:
        """Return the size of the coefficients that a point is seen to use."""
        sizes, used = np.abs(self.objective), (point > _NOISE) & (self.objective != 0)
        if not used.any():
            return self._large_enough(self._sizes.min()) if len(self._sizes) else 1.0
        typical = np.average(sizes[used], weights=point[used])
        return self._large_enough(max(typical, sizes[used].max() / _DEEPEST))

    def narrowness(self) -> float:
        """Return the spread of the coefficients, relative to their size, between 0.001 and 1.

        A relative gap must shrink by this much, or it would cover the difference between any two
        points. It is below 1 where a shift could not be subtracted.
        """
        used = self.objective[self.objective != 0]
        spread = float(np.ptp(used) / np.abs(used).max()) if len(used) else 0.0
        return min(max(2 * spread, 1e-3), 1.0) if spread > 1e-12 else 1.0

    def in_units_of(self, unit: float) -> "Scaled":
        capped = np.maximum(self.objective, -_DEEPEST * unit)
        program, _, divisors = replace(self.program, objective=capped).scaled(unit)
        return Scaled(self, program, unit, divisors, capped > self.objective)


@dataclass(frozen=True, eq=False)
class Scaled:
    """The program that a solver is given: a relaxation, which is exact where `capped` is unused."""

    centred: Centred
    program: Program
    unit: float
    divisors: FloatArray
    capped: np.ndarray

    def value(self, scaled: float) -> float:
        return float(scaled * self.unit + self.centred.offset)

    def unscaled(self, result: Result) -> Result:
        """Return the result's point and multipliers in the original units, without its bound."""
        point, duals = result.point, result.duals
        if point is not None:
            # Under a huge penalty, a solver's noise would outweigh everything else.
            noise = self.capped & (point < _NOISE)
            point = np.where(noise, 0.0, point) if np.isfinite(point).all() else None
        if duals is not None:
            shift = 0.0 if result.stop == "infeasible" else self.centred.multipliers
            duals = duals * self.unit / self.divisors + shift if np.isfinite(duals).all() else None
        cones = tuple(self.unit * dual for dual in result.cone_duals if np.isfinite(dual).all())
        if len(cones) < len(result.cone_duals):
            duals, cones = None, ()
        return replace(result, point=point, bound=None, duals=duals, cone_duals=cones)
