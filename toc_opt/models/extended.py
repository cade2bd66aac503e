"""A formulation and what a user added to it, as one program that maximises the score.

Its columns are the formulation's, the user's, and then auxiliary ones: each conic form's own, one
for each entry of a curved cone, and one that is fixed at 1 and carries the objective's constant.
Its rows are the formulation's, each finite side of the user's, and then the conic forms'.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from toc_opt.models.blocks import Columns, Rows, by_member, numbered
from toc_opt.models.cones import Cones, ConicForm
from toc_opt.models.extension import Extension, UserRows
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr


@dataclass(frozen=True, eq=False)
class ExtendedProgram:
    """A program, with the way back to the user's point, rows and bound.

    Attributes
    ----------
    width : int
        The length of a point: the formulation's variables and the user's.
    sign : float
        What turns the score into the user's objective.
    member, side : ndarray of shape (n_rows,)
        The position of each row among the user's, or else -1. Its side is -1 where it was negated
        to state a lower limit, and otherwise 1.
    floor : float
        The most that a policy scores if it takes more steps than the program allows for.
    conic_rows : tuple of str
        A name for each of the conic forms' rows, which come last.
    quadratic : sparse matrix, optional
        Where it was asked for, the score has ``x @ quadratic @ x / 2`` beside the program's.
    """

    program: Program
    width: int
    sign: float
    member: IntArray
    side: FloatArray
    user_rows: int
    floor: float
    conic_rows: tuple[str, ...]
    quadratic: Sparse | None

    def point(self, values: FloatArray) -> FloatArray:
        """Return the values of the program's variables without the auxiliary ones."""
        return values[: self.width]

    def score(self, values: FloatArray) -> float:
        """Return the objective at some values of all the program's variables."""
        curved = 0.0 if self.quadratic is None else values @ (self.quadratic @ values) / 2
        return float(self.program.objective @ values + curved)

    def duals(self, multipliers: FloatArray) -> FloatArray:
        """Return the change in the user's objective per unit rise of each of their rows' sides."""
        theirs = self.member >= 0
        multipliers = np.where(self.program.equal, multipliers, np.maximum(multipliers, 0))
        changes = self.sign * self.side[theirs] * multipliers[theirs]
        return np.bincount(self.member[theirs], changes, minlength=self.user_rows).astype(float)

    def bound(self, on_program: float | None) -> float | None:
        """Return the bound on every policy's score that a bound on the program gives."""
        if on_program is None or self.floor == math.inf:
            return None
        return max(on_program, self.floor)


def extended_program(
    formulation: Formulation, extension: Extension, *, quadratic: bool = False
) -> ExtendedProgram:
    """Return the program that maximises the score over the formulation and its extension.

    With `quadratic`, a quadratic objective is kept beside the program, and not made a cone.
    """
    own_columns, floor = _columns_and_floor(formulation, extension)
    columns = [*own_columns, *_user_columns(extension.columns)]
    point_width = sum(map(len, columns))
    forms = extension.convex.conic_forms(quadratic=quadratic) if extension.convex else ()
    conic = _ConicPart([form.balanced() for form in forms], point_width)

    sign = 1.0
    slopes = formulation.program.objective
    constant = sum(form.offset for form in forms)
    if extension.objective is not None:
        sign = extension.objective.sign
        slopes = sign * extension.objective.slopes
        constant += sign * extension.objective.constant
    objective = conic.slopes()
    objective[: len(slopes)] += slopes
    columns += conic.columns()
    if constant:
        columns.append(Columns("constant", {}, lower=1.0, upper=1.0))
        objective = np.append(objective, constant)

    width = len(objective)
    user_rows, member, side = _sides(extension.rows)
    conic_rows, conic_names = conic.rows()
    rows = [*formulation.program.rows, *user_rows, *conic_rows]
    program = Program(
        objective,
        columns,
        [replace(block, matrix=_widened(block.matrix, width)) for block in rows],
        cones=[_widened(cone, width) for cone in formulation.program.cones],
        vector_cones=conic.cones,
        extended=True,
    )
    before = len(formulation.program.limit)
    around = (before, len(program.limit) - before - len(member))
    return ExtendedProgram(
        program,
        width=point_width,
        sign=sign,
        member=np.pad(member, around, constant_values=-1),
        side=np.pad(side, around, constant_values=1.0),
        user_rows=sum(map(len, extension.rows)),
        floor=floor,
        conic_rows=conic_names,
        quadratic=conic.quadratic(width),
    )


def _columns_and_floor(
    formulation: Formulation, extension: Extension
) -> tuple[Sequence[Columns], float]:
    """Return the formulation's columns with the facts that still hold, and the floor.

    Until the end, the limit on steps may hold only for policies that earn some floor. Under the
    user's own objective that says nothing, so the limit is dropped where no row rests on it.
    """
    columns = formulation.program.columns
    floor = formulation.core.step_limit.floor
    if floor == -math.inf or extension.objective is None:
        return columns, floor
    if formulation.name not in ("lp", "product", "printed"):
        return columns, math.inf
    return [replace(block, each=np.inf, total=np.inf) for block in columns], -math.inf


def _user_columns(blocks: Sequence[Columns]) -> list[Columns]:
    """Return the user's variables as one block, whose name clashes with none of ours."""
    count = sum(map(len, blocks))
    if not count:
        return []
    integer = by_member(blocks, "integer").astype(bool)
    lower = by_member(blocks, "lower").astype(float)
    upper = by_member(blocks, "upper").astype(float)
    lower[integer] = np.ceil(lower[integer])
    upper[integer] = np.floor(upper[integer])
    index = numbered(count)
    return [Columns("added", index, lower=lower, upper=upper, integer=integer, each=np.inf)]


def _sides(blocks: Sequence[UserRows]) -> tuple[list[Rows], IntArray, FloatArray]:
    """Return the user's rows as equations and upper limits, with the member and side of each."""
    if not blocks:
        return [], np.zeros(0, dtype=np.int64), np.zeros(0)
    matrix = sparse.csr_array(sparse.vstack([block.matrix for block in blocks], format="csr"))
    low = by_member(blocks, "low")
    high = by_member(blocks, "high")
    equal = np.flatnonzero(low == high)
    at_most = np.flatnonzero((low != high) & (high < np.inf))
    at_least = np.flatnonzero((low != high) & (low > -np.inf))
    rows = [
        _rows("added_equal", matrix[equal], high[equal], equal=True),
        _rows("added_at_most", matrix[at_most], high[at_most], equal=False),
        _rows("added_at_least", -matrix[at_least], -low[at_least], equal=False),
    ]
    side = np.repeat([1.0, -1.0], [len(equal) + len(at_most), len(at_least)])
    return rows, np.concatenate([equal, at_most, at_least]), side


def _rows(name: str, matrix: Sparse, limit: FloatArray, *, equal: bool) -> Rows:
    return Rows(name, numbered(len(limit)), matrix, limit, equal=equal)


def _widened(matrix: Sparse, width: int) -> Sparse:
    """Return the matrix with empty columns after its own."""
    matrix = sparse.csr_array(matrix)
    parts = (matrix.data, matrix.indices, matrix.indptr)
    return sparse.csr_array(parts, shape=(matrix.shape[0], width))


class _ConicPart:
    """The auxiliary columns, rows and cones of some conic forms.

    An entry e of a form becomes the row ``e = 0`` or ``e >= 0``. In a curved cone it becomes
    ``e = u``, for a new variable u that lies in the cone.
    """

    def __init__(self, forms: Sequence[ConicForm], point_width: int) -> None:
        self._forms = forms
        self._point_width = point_width
        self._positions: list[IntArray] = []
        self._in_cones: list[IntArray] = []
        self.cones: list[Cones] = []
        width = point_width
        for form in forms:
            entries, variables = form.matrix.shape
            own = width + np.arange(variables - point_width)
            width += len(own)
            in_cones = width + np.arange(entries - form.zero - form.nonnegative)
            self.cones += form.cones(first=width)
            width += len(in_cones)
            self._positions.append(np.concatenate([np.arange(point_width), own]))
            self._in_cones.append(in_cones)
        self._width = width

    def columns(self) -> list[Columns]:
        lower = np.full(self._width, -np.inf)
        for batch in self.cones:
            lower[batch.non_negative] = 0
        lower = lower[self._point_width :]
        if not len(lower):
            return []
        return [Columns("auxiliary", numbered(len(lower)), lower=lower, each=np.inf)]

    def slopes(self) -> FloatArray:
        slopes = np.zeros(self._width)
        for form, positions in zip(self._forms, self._positions, strict=True):
            if form.slopes is not None:
                slopes[positions] += form.slopes
        return slopes

    def quadratic(self, width: int) -> Sparse | None:
        for form, positions in zip(self._forms, self._positions, strict=True):
            if form.quadratic is not None and form.quadratic.nnz:
                terms = sparse.coo_array(form.quadratic)
                return csr(terms.data, positions[terms.row], positions[terms.col], (width, width))
        return None

    def rows(self) -> tuple[list[Rows], tuple[str, ...]]:
        """Return the rows, and a name for each: its form's, and the number of its entry."""
        if not self._forms:
            return [], ()
        names = []
        matrices = []
        inequalities = []
        for form, positions, u in zip(self._forms, self._positions, self._in_cones, strict=True):
            terms = sparse.coo_array(form.matrix)
            entry = np.arange(terms.shape[0])
            linear = form.zero + form.nonnegative
            shape = (len(entry), self._width)
            entries = csr(terms.data, terms.row, positions[terms.col], shape)
            matrices.append(csr(1.0, entry[linear:], u, shape) - entries)
            names += [f"{form.name}.{at}" for at in entry]
            inequalities.append((form.zero <= entry) & (entry < linear))
        matrix = sparse.csr_array(sparse.vstack(matrices, format="csr"))
        limit = np.concatenate([form.constant for form in self._forms])
        unequal = np.concatenate(inequalities)
        limited = unequal & (limit < np.inf)
        rows = [
            _rows("conic_equal", matrix[~unequal], limit[~unequal], equal=True),
            _rows("conic_at_most", matrix[limited], limit[limited], equal=False),
        ]
        order = [*np.flatnonzero(~unequal), *np.flatnonzero(limited)]
        return rows, tuple(names[at] for at in order)
