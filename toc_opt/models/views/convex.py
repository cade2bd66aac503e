"""The terms of a model that are convex and not linear, whichever library they were written in.

They are CVXPY expressions over private variables. So CVXPY's rules of disciplined convex
programming decide what is convex, and its reductions turn that into cones.
"""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.inverse_data import InverseData
from cvxpy.utilities.coeff_extractor import CoeffExtractor
from scipy import sparse

from toc_opt.errors import UnsuitableError
from toc_opt.models.cones import ConicForm
from toc_opt.models.views.additions import unreadable
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr

_LEAST_SIZE = 1.0
"""The size of a row whose sides are both nearer to zero, where a share of them means nothing."""


class PointVariables:
    """CVXPY variables whose entries, each variable's by column, make up a point."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self.variables = [cp.Variable(shape) for shape in shapes]
        self.ends = np.cumsum([variable.size for variable in self.variables])
        self.width = int(self.ends[-1])

    def assign(self, point: FloatArray) -> None:
        """Give the variables the values of a point."""
        for variable, values in zip(self.variables, np.split(point, self.ends[:-1]), strict=True):
            variable.save_value(values.reshape(variable.shape, order="F"))

    def affine(self, expressions: Sequence[Any]) -> tuple[Sparse, FloatArray]:
        """Return A and b such that the entries of the expressions are ``A @ point + b``.

        They come from one pass over all the expressions, which is far quicker than their gradients.
        """
        rows = sum(expression.size for expression in expressions)
        if not rows:
            return sparse.csr_array((0, self.width)), np.zeros(0)
        layout = InverseData(cp.Problem(cp.Minimize(sum(map(cp.sum, self.variables)))))
        extractor = CoeffExtractor(layout, cp.settings.COO_CANON_BACKEND)
        by_column = sparse.coo_array(extractor.affine(list(expressions)))
        column, row = np.divmod(by_column.row, rows)
        position = self.positions(layout.var_offsets, self.width + 1)  # b is in the last column
        matrix = csr(by_column.data, row, position[column], (rows, self.width + 1))
        return matrix[:, : self.width], matrix[:, [self.width]].toarray().ravel()

    def positions(self, offsets: Mapping[int, int], count: int) -> IntArray:
        """Return where CVXPY's columns lie in a point that is followed by all other columns."""
        position = np.full(count, -1)
        for variable, end in zip(self.variables, self.ends, strict=True):
            if variable.id in offsets:
                first = offsets[variable.id]
                position[first : first + variable.size] = np.arange(end - variable.size, end)
        others = position < 0
        position[others] = self.width + np.arange(others.sum())
        return position


@dataclass(frozen=True, eq=False)
class ConvexTerm:
    """An objective's term. Its `sign` is 1 where it is maximised and -1 where it is minimised."""

    name: str
    sign: float
    expression: Any

    @property
    def is_convex(self) -> bool:
        """Whether it is known to curve the way that its sense needs."""
        return bool((self.sign * self.expression).is_concave())


@dataclass(frozen=True, eq=False)
class ConvexRows:
    """``lesser <= greater``, with a name for each entry, by column."""

    names: tuple[str, ...]
    lesser: Any
    greater: Any

    @property
    def is_convex(self) -> bool:
        """Whether the points that meet them are known to be a convex set."""
        return bool(self.lesser.is_convex() and self.greater.is_concave())

    def without(self, names: Collection[str]) -> "ConvexRows":
        """Return the other entries."""
        kept = [name not in names for name in self.names]
        if all(kept):
            return self
        zeros = np.zeros(np.broadcast_shapes(self.lesser.shape, self.greater.shape))
        lesser = cp.vec(self.lesser + zeros, order="F")[np.flatnonzero(kept)]
        greater = cp.vec(self.greater + zeros, order="F")[np.flatnonzero(kept)]
        return ConvexRows(tuple(compress(self.names, kept)), lesser, greater)

    def excess(self) -> FloatArray:
        """Return how far each is broken at the variables' values, which outside a domain is inf."""
        lesser, greater = np.broadcast_arrays(dense(self.lesser.value), dense(self.greater.value))
        size = np.maximum(np.maximum(np.abs(lesser), np.abs(greater)), _LEAST_SIZE)
        share = np.nan_to_num((lesser - greater) / size, nan=np.inf, posinf=np.inf)
        return np.where(lesser <= greater, 0.0, share).ravel(order="F")


@dataclass(frozen=True, eq=False)
class CvxpyPart:
    """The `ConvexPart` of an extension.

    Its cones are made once, on reading. CVXPY tells variables apart by numbers that can repeat in
    another process, so a copy that is sent to one must have nothing left to reduce.
    """

    point: PointVariables
    term: ConvexTerm | None
    rows: tuple[ConvexRows, ...]
    term_forms: tuple[ConicForm, ...]
    row_forms: tuple[ConicForm, ...]

    @classmethod
    def of(
        cls, point: PointVariables, term: ConvexTerm | None, rows: Sequence[ConvexRows]
    ) -> "CvxpyPart | None":
        """Return the part, or None if it is empty. Refuse by name what is not convex."""
        if term is None and not rows:
            return None
        if term is not None and not term.is_convex:
            curvature = "concave" if term.sign > 0 else "convex"
            sense = "maximised" if term.sign > 0 else "minimised"
            what = f"the objective {term.name!r}"
            raise unreadable(what, f"it is {sense}, and is not known to be {curvature}")
        for block in rows:
            if not block.is_convex:
                raise not_convex(block.names[0])
        term_forms = () if term is None else (_form_of_term(point, term, quadratic=False),)
        return cls(point, term, tuple(rows), term_forms, _forms_of_rows(point, rows))

    @property
    def in_objective(self) -> bool:
        return self.term is not None

    @property
    def names(self) -> tuple[str, ...]:
        of_term = () if self.term is None else (self.term.name,)
        return (*of_term, *self.row_names)

    @property
    def row_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for block in self.rows for name in block.names))

    def without(self, names: Collection[str]) -> "CvxpyPart | None":
        dropped = set(names)
        term = None if self.term is None or self.term.name in dropped else self.term
        rows = [block.without(dropped) for block in self.rows if not dropped >= set(block.names)]
        return CvxpyPart.of(self.point, term, rows)

    def objective_at(self, point: FloatArray) -> float:
        if self.term is None:
            return 0.0
        self.point.assign(point)
        with np.errstate(all="ignore"):
            value = dense(self.term.expression.value).item()
        return -self.term.sign * np.inf if np.isnan(value) else float(value)

    def excess_at(self, point: FloatArray) -> Mapping[str, float]:
        self.point.assign(point)
        excess: dict[str, float] = {}
        with np.errstate(all="ignore"):
            for block in self.rows:
                for name, share in zip(block.names, block.excess().tolist(), strict=True):
                    excess[name] = max(share, excess.get(name, 0.0))
        return excess

    def conic_forms(self, *, quadratic: bool = False) -> Sequence[ConicForm]:
        if quadratic and self.term is not None:
            return (_form_of_term(self.point, self.term, quadratic=True), *self.row_forms)
        return (*self.term_forms, *self.row_forms)


def not_convex(name: str) -> UnsuitableError:
    """Return the refusal of a constraint."""
    return unreadable(f"the constraint {name!r}", "it is not linear, and is not known to be convex")


def dense(value: Any) -> FloatArray:
    """Return one of CVXPY's values, which may be a number or a sparse matrix, as an array."""
    return np.asarray(value.toarray() if sparse.issparse(value) else value, dtype=float)


def _form_of_term(point: PointVariables, term: ConvexTerm, *, quadratic: bool) -> ConicForm:
    problem = cp.Problem(cp.Maximize(term.sign * term.expression))
    return _conic_form(point, "objective", term.name, problem, quadratic=quadratic)


def _forms_of_rows(point: PointVariables, rows: Sequence[ConvexRows]) -> tuple[ConicForm, ...]:
    """Return one form for all the rows. If there is none, find the first that is at fault."""

    def form_of(blocks: Sequence[ConvexRows]) -> ConicForm:
        problem = cp.Problem(cp.Minimize(0), [block.lesser <= block.greater for block in blocks])
        return _conic_form(point, "constraint", blocks[0].names[0], problem)

    try:
        return (form_of(rows),) if rows else ()
    except UnsuitableError:
        return tuple(form_of([block]) for block in rows)


def _conic_form(
    point: PointVariables, kind: str, name: str, problem: Any, *, quadratic: bool = False
) -> ConicForm:
    """Return a problem as CVXPY states it for Clarabel, with the point in the first columns.

    That is to minimise ``w @ P @ w / 2 + c @ w + offset``, with ``b - A @ w`` in the cones.
    """
    what = f"the {kind} {name!r}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they advise on solving, which is not done here
            data, _, inverse = problem.get_problem_data(
                cp.CLARABEL, solver_opts={"use_quad_obj": quadratic}
            )
    except (cp.SolverError, NotImplementedError, ValueError) as error:
        raise unreadable(what, f"CVXPY has no cones for it ({error})") from None
    cones = data["dims"]
    if cones.psd or cones.pnd:
        raise unreadable(what, "it needs a semidefinite cone, or a power cone of many terms")

    count = len(data["c"])
    position = point.positions(data["param_prob"].var_id_to_col, count)
    width = max(point.width, position.max() + 1)
    placing = csr(1.0, np.arange(count), position, (count, width))
    return ConicForm(
        name,
        sparse.csr_array(-data["A"] @ placing),
        np.asarray(data["b"], dtype=float),
        zero=cones.zero,
        nonnegative=cones.nonneg,
        second_order=tuple(cones.soc),
        exponential=cones.exp,
        powers=tuple(cones.p3d),
        slopes=-data["c"] @ placing,
        offset=-float(inverse[-1][cp.settings.OFFSET]),
        quadratic=sparse.csr_array(-placing.T @ data["P"] @ placing) if "P" in data else None,
    )
