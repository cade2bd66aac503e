"""The values that the added variables can take: boxes of them, and how a box is split."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.models.blocks import Columns, Ranges, spans
from toc_opt.models.extended import extended_program
from toc_opt.models.program import Program
from toc_opt.models.ranges import narrow_by_rows
from toc_opt.models.step_costs import point_of
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.support.arrays import BoolArray, FloatArray, scale_rows

_WHOLE = 1e-6
"""A solver's value so near to a whole number is that number, and a smaller push is none."""

_MOST_PASSES = 10
"""Continuous ranges can shrink for ever, and chains of implications are seldom longer."""


class SearchSpace:
    """The extended program, whose variables are the formulation's x and then the added z.

    A *box* gives a range to each. The auxiliary variables of convex parts count as added.

    Attributes
    ----------
    width : int
        Where z begins.
    matrix, limit
        The added linear rows, as ``matrix @ (x, z) <= limit``.
    row, side : ndarray
        The program's row that each of those comes from, and -1 where it was negated.
    """

    def __init__(self, task: ExtendedTask) -> None:
        self.task = task
        self.extended = extended_program(task.formulation, task.extension)
        self.program = self.extended.program
        self.width = task.width
        added = np.arange(len(task.formulation.program.limit), len(self.program.limit))
        self.row = np.append(added, added[self.program.equal[added]])
        self.side = np.where(np.arange(len(self.row)) < len(added), 1.0, -1.0)
        self.matrix = scale_rows(self.program.matrix[self.row], self.side)
        self.limit = self.side * self.program.limit[self.row]

    @cached_property
    def root(self) -> Ranges | None:
        """The box of all feasible points, or None if the added rows alone leave none."""
        return self.propagated(self.program.ranges)

    @property
    def most_steps(self) -> float:
        """The most that any policy takes."""
        limit = self.task.formulation.core.step_limit
        return limit.steps if limit.floor == -np.inf else np.inf

    def propagated(self, box: Ranges) -> Ranges | None:
        """Return a smaller box with the same feasible points, or None if there are none."""
        integer = self.program.integer
        for _ in range(_MOST_PASSES):
            least, most = _copied(box)
            narrow_by_rows(self.matrix, self.limit, least, most)
            least[integer] = np.ceil(least[integer] - _WHOLE)
            most[integer] = np.floor(most[integer] + _WHOLE)
            if (least > most).any():
                return None
            if np.array_equal(least, box.least) and np.array_equal(most, box.most):
                break
            box = Ranges(least, most)
        return box

    def free_integers(self, box: Ranges) -> BoolArray:
        return np.asarray(self.program.integer & (box.least < box.most))

    def with_integers(self, values: FloatArray) -> Ranges | None:
        """Return the box in which the integers have these values."""
        assert self.root is not None
        return self.propagated(_narrowed(self.root, self.program.integer, values, values))

    def best_corner(self, box: Ranges) -> FloatArray:
        """Return where in a box the objective is greatest, and as near to zero as that allows."""
        slopes = self.program.objective
        nearest_zero = np.clip(0.0, box.least, box.most)
        return np.select([slopes > 0, slopes < 0], [box.most, box.least], nearest_zero)

    def finite_corner(self, box: Ranges) -> FloatArray:
        corner = self.best_corner(box)
        return np.where(np.isfinite(corner), corner, np.clip(0.0, box.least, box.most))

    def point(self, evaluation: Evaluation, box: Ranges) -> FloatArray:
        """Return the variables of a policy, with the added ones at the box's best corner."""
        point = self.finite_corner(box)
        point[: self.width] = point_of(self.task.formulation, evaluation)
        return point

    def users(self, point: FloatArray) -> FloatArray:
        """Return the values of the user's own variables."""
        return point[self.width : self.extended.width]

    def within(self, box: Ranges) -> Program:
        """Return the program with z held to a box, and no longer to whole numbers."""
        columns: list[Columns] = []
        for block, span in spans(self.program.columns):
            if span.start < self.width:
                columns.append(block)
            else:
                lower = box.least[span]
                columns.append(replace(block, lower=lower, upper=box.most[span], integer=False))
        return replace(self.program, columns=columns)

    def halves(self, box: Ranges, guide: FloatArray) -> list[Ranges]:
        """Split a box on a free integer, and return the halves that may hold a feasible point.

        The half that suits the point `guide` comes first.
        """
        at, edge, upwards = self._split(box, guide)
        halves = [_narrowed(box, at, -np.inf, edge), _narrowed(box, at, edge + 1, np.inf)]
        if upwards:
            halves.reverse()
        return [half for half in map(self.propagated, halves) if half is not None]

    def rounded(self, box: Ranges, guide: FloatArray) -> Ranges | None:
        """Return a box with no free integer that suits a point, or None at a dead end."""
        while self.free_integers(box).any():
            halves = self.halves(box, guide)
            if not halves:
                return None
            box = halves[0]
        return box

    def needs(self, box: Ranges, guide: FloatArray) -> Ranges:
        """Return the range that each added variable needs, for the guide's policy to be allowed."""
        least, most = _copied(box)
        least[: self.width] = guide[: self.width]
        most[: self.width] = guide[: self.width]
        narrow_by_rows(self.matrix, self.limit, least, most)
        return Ranges(np.clip(least, *box), np.clip(most, *box))

    def _split(self, box: Ranges, guide: FloatArray) -> tuple[int, float, bool]:
        """Return a variable, the top of its lower half, and whether the upper half suits better.

        It is the one that the guide's policy pushes furthest from an end, such as the site that
        asks most. Failing that it is the most fractional, or any.
        """
        free = np.flatnonzero(self.free_integers(box))
        needs = self.needs(box, guide)
        with np.errstate(invalid="ignore"):  # an infinite end that has not moved
            up = np.nan_to_num(needs.least[free] - box.least[free])
            down = np.nan_to_num(box.most[free] - needs.most[free])
        if max(up.max(), down.max()) > _WHOLE:
            if up.max() >= down.max():
                at = int(free[up.argmax()])
                return at, np.ceil(needs.least[at] - _WHOLE) - 1, True
            at = int(free[down.argmax()])
            return at, np.floor(needs.most[at] + _WHOLE), False

        values = np.clip(guide, *box)
        at = int(free[np.abs(values[free] - np.round(values[free])).argmax()])
        edge = min(np.floor(values[at] + _WHOLE), box.most[at] - 1)
        return at, edge, bool(np.round(values[at]) > edge)


def _copied(box: Ranges) -> Ranges:
    return Ranges(box.least.copy(), box.most.copy())


def _narrowed(
    box: Ranges, at: int | BoolArray, least: FloatArray | float, most: FloatArray | float
) -> Ranges:
    """Return the box with some variables held to a further range."""
    box = _copied(box)
    box.least[at] = np.maximum(box.least[at], least)
    box.most[at] = np.minimum(box.most[at], most)
    return box
