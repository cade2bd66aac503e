"""The variables and rows that `to_pyomo` put into a model, and whether they are still as made."""

import math
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from pyomo.core.expr import MonomialTermExpression, ProductExpression, SumExpression

from toc_opt.errors import UnsuitableError
from toc_opt.models.blocks import Block, spans
from toc_opt.models.program import Program
from toc_opt.models.views.additions import SAME_COEFFICIENT, unreadable
from toc_opt.models.views.pyomo_model import keys_of
from toc_opt.support.arrays import FloatArray

_PROBE_LOW = 1
_PROBE_HIGH = 2
"""Rows are compared at a random point in this range, where every term counts about equally."""


class OwnParts:
    """Compares a model with its program, and changes nothing in it.

    Two different polynomials almost surely differ at a random point, so each row is evaluated at
    one such *probe*.
    """

    def __init__(self, model: Any, program: Program) -> None:
        self.program = program
        self.model = model
        self.variables = []
        for block in program.columns:
            members = self._members(block)
            if any(member is None for member in members):
                raise unreadable(f"the model without {block.name!r}", "its own parts must stay")
            self.variables += members

    @cached_property
    def _rows(self) -> list[Any]:
        return [row for block in self.program.rows for row in self._members(block)]

    @cached_property
    def row_ids(self) -> set[int]:
        return set(map(id, self._rows))

    def missing_rows(self) -> list[str]:
        """Return the blocks of rows that are deleted or deactivated, and refuse a changed row."""
        program = self.program
        activity = program.activity(self._probe)
        products = program.products
        rows = len(program.limit)
        product_sizes = np.bincount(products.row, np.abs(products.coefficient), minlength=rows)
        sizes = abs(program.matrix) @ self._probe + _PROBE_HIGH**2 * product_sizes
        missing = []
        for block, span in spans(program.rows):
            if any(row is None or not row.active for row in self._rows[span]):
                missing.append(block.name)
                continue
            for at, row in enumerate(self._rows[span], start=span.start):
                high = program.limit[at]
                low = high if program.equal[at] else None
                same_sides = (row.lb, row.ub) == (low, high)
                if not (same_sides and self._has_value(row.body, activity[at], sizes[at])):
                    raise _changed_row(row.name)
        return missing

    def is_reward(self, expression: Any) -> bool:
        """Return whether an expression is the program's objective, whatever has been fixed."""
        reward = self.program.objective
        size = float(np.abs(reward) @ self._probe)
        return self._has_value(expression, float(reward @ self._probe), size)

    def made_integer(self) -> list[Any]:
        """Return the variables that the user made integers, and refuse a widened domain."""
        program = self.program
        as_made = zip(self.variables, program.upper.tolist(), program.integer.tolist(), strict=True)
        made_integer = []
        for variable, upper, integer in as_made:
            low, high = variable.bounds
            is_integer = variable.is_integer()
            keeps_kind = is_integer or (variable.is_continuous() and not integer)
            if low is None or low < 0 or not keeps_kind:
                raise unreadable(f"the variable {variable.name!r}", "its domain was changed")
            if (np.inf if high is None else high) > upper:
                raise unreadable(f"the variable {variable.name!r}", "its upper bound was lifted")
            if is_integer and not integer and not variable.fixed:
                made_integer.append(variable)
        return made_integer

    def _members(self, block: Block) -> list[Any]:
        """Return the model's members of a block, with None for any that is gone."""
        component = self.model.component(block.name)
        keys = keys_of(block)
        if component is None:
            return [None] * len(keys)
        present = dict(component.items())
        return [present.get(key) for key in keys]

    @cached_property
    def _probe(self) -> FloatArray:
        return np.random.default_rng(0).uniform(_PROBE_LOW, _PROBE_HIGH, len(self.variables))

    @cached_property
    def _probe_by_id(self) -> dict[int, float]:
        return dict(zip(map(id, self.variables), self._probe.tolist(), strict=True))

    def _has_value(self, expression: Any, expected: float, size: float) -> bool:
        """Return whether an expression is as expected, but for rounding in terms of that size."""
        return bool(abs(self._value(expression) - expected) <= SAME_COEFFICIENT * size)

    def _value(self, node: Any) -> float:
        """Return a sum of products at the probe. Any other expression is NaN."""
        if type(node) is MonomialTermExpression and type(node.args[0]) is float:
            factor, variable = node.args  # nearly every term is one of these
            return float(factor * self._probe_by_id.get(id(variable), np.nan))
        if isinstance(node, SumExpression):
            return sum(map(self._value, node.args))
        if isinstance(node, ProductExpression):
            return math.prod(map(self._value, node.args))
        if isinstance(node, Real):
            return float(node)
        return self._probe_by_id.get(id(node), np.nan)


def _changed_row(name: str) -> UnsuitableError:
    why = "the model's own rows must not change"
    if name == "budget":
        why += " (deactivate it, and add yours under another name)"
    return unreadable(f"the constraint {name!r}", why)
