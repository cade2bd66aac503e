"""A program whose objective has a concave quadratic term, and its linear tangents."""

from dataclasses import dataclass, field, fields

import numpy as np

from toc_opt.models.program import SUM_ROUNDING, Program
from toc_opt.support.arrays import FloatArray, Sparse


@dataclass(frozen=True, eq=False)
class QuadraticProgram(Program):
    """Maximise ``objective @ x + x @ quadratic @ x / 2``, which is concave.

    The methods of `Program` see only the linear part, so bounds come from a `tangent`.
    """

    quadratic: Sparse = field(kw_only=True)

    @classmethod
    def of(cls, program: Program, quadratic: Sparse) -> "QuadraticProgram":
        """Return a program with a quadratic term added to its objective."""
        parts = {part.name: getattr(program, part.name) for part in fields(Program)}
        return cls(**parts, quadratic=(quadratic + quadratic.T) / 2)

    def tangent(self, point: FloatArray) -> tuple[FloatArray, float]:
        """Return the slopes and the constant of a linear function that is nowhere below it.

        For a negative semidefinite Q and any point p, ``(x - p)'Q(x - p) <= 0``. So::

            c'x + x'Qx / 2 <= (c + Qp)'x - p'Qp / 2
        """
        gradient = self.quadratic @ point
        term_sizes = np.abs(point) @ (abs(self.quadratic) @ np.abs(point))
        constant = -(point @ gradient) / 2 + SUM_ROUNDING * term_sizes
        return self.objective + gradient, float(constant)
