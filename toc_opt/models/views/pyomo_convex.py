"""Pyomo's nonlinear expressions as CVXPY's, which then decides whether they are convex.

An expression is first written as a sum, ``affine + sum of weight * function(argument)``, where each
argument is such a sum again. Like terms of many sums then become one vector atom, so that CVXPY
sees a few expressions however many rows there are.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pyomo.core.expr as nodes
import pyomo.environ as pyo
from scipy import sparse

from toc_opt.chains.graph import components
from toc_opt.models.views.additions import unreadable
from toc_opt.models.views.convex import ConvexRows, ConvexTerm, PointVariables, not_convex
from toc_opt.support.arrays import FloatArray, Sparse, csr

_EIGENVALUE_ROUNDING = 1e-12
"""Relative to the terms that were added up, an eigenvalue below this is zero but for rounding."""

_LARGEST_DENOMINATOR = 16
"""A power that is so simple a fraction takes a few second-order cones, and others a power cone."""

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": cp.abs,
    "entr": cp.entr,
    "exp": cp.exp,
    "log": cp.log,
}


class _NoAtomError(Exception):
    """CVXPY has no atom for part of an expression. The message says which part."""


class _Term(NamedTuple):
    """``weight * function(*arguments)``, where a power also has its `exponent`."""

    weight: float
    function: str
    arguments: tuple["_Sum", ...]
    exponent: float = 0.0


@dataclass
class _Sum:
    """``constant + slopes @ point + terms``, with the slopes by column."""

    constant: float = 0.0
    slopes: dict[int, float] = field(default_factory=dict)
    terms: list[_Term] = field(default_factory=list)

    @property
    def is_constant(self) -> bool:
        return not self.slopes and not self.terms

    def add(self, other: "_Sum", weight: float = 1.0) -> "_Sum":
        """Add a multiple of another sum to this one, and return this one."""
        if weight:
            self.constant += weight * other.constant
            for column, slope in other.slopes.items():
                self.slopes[column] = self.slopes.get(column, 0.0) + weight * slope
            self.terms += [term._replace(weight=weight * term.weight) for term in other.terms]
        return self


def _applied(function: str, *arguments: _Sum, weight: float = 1.0, exponent: float = 0.0) -> _Sum:
    return _Sum(terms=[_Term(weight, function, arguments, exponent)])


def _is_square(term: _Term) -> bool:
    return term.function == "power" and term.exponent == 2


def _is_quadratic(term: _Term) -> bool:
    """Return whether a term is a product of two affine factors, or the square of one."""
    is_product = term.function == "product" or _is_square(term)
    return is_product and not any(argument.terms for argument in term.arguments)


class Translator:
    """Translates expressions over the variables whose columns it has, by their ids."""

    def __init__(self, column_of: Mapping[int, int], width: int) -> None:
        self.column_of = column_of
        self.point = PointVariables([(width,)])

    def objective(self, name: str, sign: float, expression: Any) -> ConvexTerm:
        """Return an objective's nonlinear term."""
        whole = self._named_sum(f"the objective {name!r}", expression)
        return ConvexTerm(name, sign, self._vector([whole])[0])

    def rows(
        self, names: Sequence[str], expressions: Sequence[Any], matrix: Sparse, high: FloatArray
    ) -> ConvexRows:
        """Return ``expressions + matrix @ point <= high``, and refuse a row that is not convex."""
        named = zip(names, expressions, strict=True)
        sums = [self._named_sum(f"the constraint {name!r}", each) for name, each in named]
        rows = ConvexRows(tuple(names), self._vector(sums), high - matrix @ self.point.variables[0])
        if not rows.is_convex:
            for name, each in zip(names, sums, strict=True):
                if not self._vector([each]).is_convex():
                    raise not_convex(name)
        return rows

    def _named_sum(self, what: str, expression: Any) -> _Sum:
        try:
            return self._whole(expression)
        except _NoAtomError as error:
            raise unreadable(what, f"it has {error}, which is not known to be convex") from None

    def _whole(self, node: Any) -> _Sum:
        """Return an expression as a sum whose quadratic terms are all squares."""
        whole = self._sum(node)
        quadratic = list(filter(_is_quadratic, whole.terms))
        only_squares = all(map(_is_square, quadratic))
        one_sign = len({term.weight > 0 for term in quadratic}) <= 1
        if only_squares and one_sign:
            return whole
        whole.terms = [term for term in whole.terms if not _is_quadratic(term)]
        return whole.add(self._as_squares(quadratic))

    def _sum(self, node: Any) -> _Sum:
        if type(node) in nodes.native_numeric_types or not node.is_potentially_variable():
            return _Sum(float(pyo.value(node)))
        if node.is_variable_type():
            return (
                _Sum(float(node.value)) if node.fixed else _Sum(0.0, {self.column_of[id(node)]: 1})
            )
        if node.is_named_expression_type():
            return self._sum(node.expr)
        if isinstance(node, nodes.SumExpression):
            total = _Sum()
            for argument in node.args:
                total.add(self._sum(argument))
            return total
        if isinstance(node, nodes.NegationExpression):
            return _Sum().add(self._sum(node.args[0]), -1.0)
        if isinstance(node, nodes.ProductExpression):
            return _product(*map(self._sum, node.args))
        if node.is_fixed():
            return _Sum(float(pyo.value(node)))
        return self._function(node)

    def _function(self, node: Any) -> _Sum:
        """Return an expression that is neither a sum nor a product."""
        if isinstance(node, nodes.DivisionExpression):
            numerator, denominator = node.args
            return _product(self._sum(numerator), self._power(denominator, -1.0))
        if isinstance(node, nodes.PowExpression):
            base, exponent = node.args
            if pyo.is_fixed(exponent):
                return self._power(base, float(pyo.value(exponent)))
            if pyo.is_fixed(base) and pyo.value(base) > 0:
                return _applied("exp", _Sum().add(self._whole(exponent), np.log(pyo.value(base))))
            raise _NoAtomError("a variable in an exponent")
        if isinstance(node, nodes.Expr_ifExpression) and pyo.is_fixed(node.args[0]):
            condition, if_true, if_false = node.args
            return self._sum(if_true if pyo.value(condition) else if_false)
        name = node.getname()
        if name == "sqrt":
            return self._power(node.args[0], 0.5)
        if name == "log10":
            return _applied("log", self._whole(node.args[0]), weight=1 / np.log(10))
        if name in _ELEMENTWISE and not isinstance(node, nodes.ExternalFunctionExpression):
            return _applied(name, *map(self._whole, node.args))
        raise _NoAtomError(f"the function {name}")

    def _power(self, node: Any, exponent: float) -> _Sum:
        """Return a power. CVXPY's odd ones hold the base above zero, so it must be known to be."""
        base = self._whole(node)
        if base.is_constant or exponent == 0:
            return _Sum(base.constant**exponent)
        if exponent == 1:
            return base
        if exponent == 0.5 and _is_sum_of_squares(base):
            return _norm(base)
        is_even = exponent > 0 and exponent % 2 == 0
        if is_even and exponent > 2:
            base = _applied("abs", base)
        elif exponent.is_integer() and not is_even and not _is_non_negative(node):
            raise _NoAtomError(f"the power {exponent:g} of something that may be negative")
        return _applied("power", base, exponent=exponent)

    def _as_squares(self, terms: Sequence[_Term]) -> _Sum:
        """Return ``sum of w * (a @ x + b) * (c @ x + d)`` as an affine part and signed squares.

        The squares are along the eigenvectors of the quadratic form, in each connected block of it.
        """
        weights = np.array([term.weight for term in terms])
        a, b = self._affine([term.arguments[0] for term in terms])
        c, d = self._affine([term.arguments[-1] for term in terms])
        slopes = (weights * d) @ a + (weights * b) @ c
        whole = _Sum(
            float(weights @ (b * d)), {int(at): slopes[at] for at in np.flatnonzero(slopes)}
        )

        used = np.union1d(a.indices, c.indices)
        weighted = sparse.diags_array(weights) @ c[:, used]
        form = sparse.csr_array(a[:, used].T @ weighted)
        form = (form + form.T) / 2
        sizes = (abs(a[:, used]).T @ abs(weighted)).sum(axis=1)
        block_of = components(sparse.csr_array(abs(form)), "weak")
        for block in range(block_of.max(initial=-1) + 1):
            members = np.flatnonzero(block_of == block)
            eigenvalues, vectors = np.linalg.eigh(form[members][:, members].toarray())
            for at in np.flatnonzero(
                abs(eigenvalues) > _EIGENVALUE_ROUNDING * sizes[members].max()
            ):
                along = _Sum(0.0, dict(zip(used[members], vectors[:, at], strict=True)))
                whole.add(_applied("power", along, exponent=2), eigenvalues[at])
        return whole

    def _affine(self, sums: Sequence[_Sum]) -> tuple[Sparse, FloatArray]:
        """Return the slopes and the constants of some sums."""
        rows = np.repeat(np.arange(len(sums)), [len(each.slopes) for each in sums])
        columns = np.array([column for each in sums for column in each.slopes], dtype=int)
        slopes = np.array([slope for each in sums for slope in each.slopes.values()])
        matrix = csr(slopes, rows, columns, (len(sums), self.point.width))
        return matrix, np.array([each.constant for each in sums])

    def _vector(self, sums: Sequence[_Sum]) -> Any:
        """Return some sums as one CVXPY vector."""
        matrix, constants = self._affine(sums)
        vector = matrix @ self.point.variables[0] + constants
        alike = defaultdict(list)
        for row, each in enumerate(sums):
            for term in each.terms:
                alike[_kind(term)].append((row, term))
        for group in alike.values():
            rows, terms = zip(*group, strict=True)
            weights = [term.weight for term in terms]
            adding = csr(weights, rows, np.arange(len(terms)), (len(sums), len(terms)))
            vector += adding @ self._atom(terms)
        return vector

    def _atom(self, terms: Sequence[_Term]) -> Any:
        """Return the functions of some terms of one kind, without their weights."""
        by_position = zip(*(term.arguments for term in terms), strict=True)
        function = terms[0].function
        if function == "norm":
            entries = self._vector([entry for term in terms for entry in term.arguments])
            return cp.norm(cp.reshape(entries, (len(terms), -1), order="C"), 2, axis=1)
        arguments = [self._vector(sums) for sums in by_position]
        if function == "power":
            exponent = terms[0].exponent
            simple = float(Fraction(exponent).limit_denominator(_LARGEST_DENOMINATOR)) == exponent
            return cp.power(arguments[0], exponent, approx=simple)
        if function == "square_over":
            return cp.hstack(list(map(cp.quad_over_lin, *arguments)))
        return _ELEMENTWISE[function](*arguments)


def _kind(term: _Term) -> tuple[Any, ...]:
    """Return what terms must share for one vector of them to curve as each does."""
    inner = tuple(frozenset(map(_kind, argument.terms)) for argument in term.arguments)
    return term.function, term.exponent, term.weight > 0, inner


def _product(left: _Sum, right: _Sum) -> _Sum:
    """Return a multiple, a product of affine factors, ``x * log(x)`` or ``x**2 / y``."""
    for one, other in ((left, right), (right, left)):
        if one.is_constant:
            return _Sum().add(other, one.constant)
    if not left.terms and not right.terms:
        if multiple := _multiple(left, right):
            return _applied("power", right, weight=multiple, exponent=2)
        return _applied("product", left, right)
    for one, other in ((left, right), (right, left)):
        term = _only_term(other)
        if term is None:
            continue
        (argument, *_) = term.arguments
        if term.function == "log" and (multiple := _multiple(one, argument)):
            return _applied("entr", argument, weight=-multiple * term.weight)
        square = _only_term(one)
        if term.function == "power" and term.exponent == -1 and square and _is_square(square):
            weight = square.weight * term.weight
            return _applied("square_over", square.arguments[0], argument, weight=weight)
    raise _NoAtomError("a product of variable terms")


def _only_term(whole: _Sum) -> _Term | None:
    is_one_term = len(whole.terms) == 1 and not whole.slopes and not whole.constant
    return whole.terms[0] if is_one_term else None


def _multiple(whole: _Sum, unit: _Sum) -> float | None:
    """Return the number that an affine `unit` is multiplied by to give `whole`, if there is one."""
    if unit.terms or not unit.slopes:
        return None
    column, slope = max(unit.slopes.items(), key=lambda item: abs(item[1]))
    multiple = whole.slopes.get(column, 0.0) / slope if slope else 0.0
    return multiple if _Sum().add(unit, multiple) == whole else None


def _is_sum_of_squares(whole: _Sum) -> bool:
    squares = all(_is_square(term) and term.weight > 0 for term in whole.terms)
    return squares and not any(whole.slopes.values()) and whole.constant >= 0


def _norm(squares: _Sum) -> _Sum:
    """Return the root of a sum of squares, which is convex though the root itself is concave."""
    entries = [_Sum().add(term.arguments[0], np.sqrt(term.weight)) for term in squares.terms]
    return _applied("norm", *entries, _Sum(np.sqrt(squares.constant)))


def _is_non_negative(node: Any) -> bool:
    """Return whether the bounds of its variables keep an expression from being negative."""
    from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr

    lower, _ = compute_bounds_on_expr(node)
    return lower is not None and lower >= 0
