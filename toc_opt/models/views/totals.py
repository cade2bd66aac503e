"""Ready expressions over a model's variables, in the problem's own labels and in either library."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from toc_opt.errors import InputError
from toc_opt.models.blocks import spans
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.models.total_rows import TotalRows
from toc_opt.models.views.additions import ModelSource
from toc_opt.models.views.reading import source_of
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import Sparse
from toc_opt.tables.labels import label_among

_ROWS_OF: WeakKeyDictionary[ModelSource, TotalRows] = WeakKeyDictionary()
"""Kept while a model lives, since a Pyomo rule may call `totals` once for each state."""


class _Library(Protocol):
    """Writes rows of coefficients on the formulation's variables as a library's expressions."""

    def scalar(self, row: Sparse) -> Any: ...

    def vector(self, rows: Sparse) -> Any: ...


class Breakdown(Mapping[str, Any]):
    """An expression for each label, which `vector` has all at once."""

    def __init__(self, labels: Sequence[str], rows: Sparse, library: _Library) -> None:
        self._position = {label: at for at, label in enumerate(labels)}
        self._rows = rows
        self._library = library

    def __getitem__(self, label: Any) -> Any:
        at = self._position[label_among(label, self._position)]
        return self._library.scalar(self._rows[at : at + 1])

    def __iter__(self) -> Iterator[str]:
        return iter(self._position)

    def __len__(self) -> int:
        return len(self._position)

    @property
    def vector(self) -> Any:
        """The expressions in order: one CVXPY vector, or a NumPy array of Pyomo's."""
        return self._library.vector(self._rows)


class Totals:
    """Expected totals under a model's policy, as linear expressions of the model's library.

    They are discounted as the value is, and under the long-run average they are per step. A state
    stands for all its copies under a horizon, a cap or memory.
    """

    def __init__(self, rows: TotalRows, library: _Library) -> None:
        self._rows = rows
        self._library = library

    @property
    def reward(self) -> Any:
        """What the model maximises at first: reward, or minus the cost, net of what asks cost."""
        return self._library.scalar(self._rows.reward)

    @property
    def value(self) -> Any:
        """The policy's value as a solution has it, which is a cost if the problem has costs."""
        return self._library.scalar(self._rows.problem.sign * self._rows.reward)

    @property
    def steps(self) -> Any:
        """The number of steps."""
        return self.visits()

    def visits(self, state: Any = None, *, action: Any = None, **factors: Any) -> Any:
        """Return the steps in some states, or with `action` those on which that is taken.

        Parameters
        ----------
        state, action : label or list of labels, optional
            By default all.
        **factors
            A value or a list of values for any factor of the state, as in ``region="north"``.
        """
        return self._library.scalar(self._rows.visits.summed(state, action, factors))

    def asks(self, state: Any = None, *, human: Any = None, **factors: Any) -> Any:
        """Return the asks in some states, of some humans. The parameters are as for `visits`."""
        return self._library.scalar(self._rows.asks.summed(state, human, factors))

    def visits_by(
        self, by: str, /, state: Any = None, *, action: Any = None, **factors: Any
    ) -> Breakdown:
        """Return `visits` for each "state", each "action", or each value of a factor."""
        return Breakdown(*self._rows.visits.split(by, state, action, factors), self._library)

    def asks_by(
        self, by: str, /, state: Any = None, *, human: Any = None, **factors: Any
    ) -> Breakdown:
        """Return `asks` for each "state", each "human", or each value of a factor."""
        return Breakdown(*self._rows.asks.split(by, state, human, factors), self._library)

    def total(self, table: Any) -> Any:
        """Return the total of a table of costs, which is as in the option `limits`."""
        return self._library.scalar(self._rows.of_table(table))


def totals(model: Any) -> Totals:
    """Return a model's ready expressions: its reward, steps, visits and asks, and any other cost.

    With ``t = totals(model)``, the asks in the north are at most twice those in the south if
    ``t.asks(region="north") <= 2 * t.asks(region="south")``.

    Parameters
    ----------
    model : Pyomo model, CVXPY view or CVXPY problem
        From `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`.
    """
    if isinstance(model, Problem | Formulation):
        raise InputError("totals needs a model; make one with to_pyomo or to_cvxpy")
    source = source_of(model)
    if source not in _ROWS_OF:
        _ROWS_OF[source] = TotalRows(source.problem, source.formulation)
    return Totals(_ROWS_OF[source], _library_of(model, source.formulation.program))


def _library_of(model: Any, program: Program) -> _Library:
    if hasattr(model, "component"):
        return _Pyomo(model, program)
    from toc_opt.models.views.cvxpy_reader import original_variables

    return _Cvxpy(original_variables(model), program)


class _Pyomo:
    def __init__(self, model: Any, program: Program) -> None:
        self._model = model
        self._blocks = program.columns
        self._starts = np.array([span.start for _, span in spans(program.columns)])

    @cached_property
    def _components(self) -> list[Any]:
        return [self._model.component(block.name) for block in self._blocks]

    def scalar(self, row: Sparse) -> Any:
        from pyomo.core.expr import LinearExpression, MonomialTermExpression

        # With no term, a constraint would be a bare True or False, which Pyomo refuses.
        columns = row.indices if row.nnz else np.zeros(1, dtype=int)
        coefficients = row.data.tolist() or [0.0]
        blocks = np.searchsorted(self._starts, columns, side="right") - 1
        members = columns - self._starts[blocks]
        variables = map(self._variable, blocks.tolist(), members.tolist())
        terms = zip(coefficients, variables, strict=True)
        return LinearExpression([MonomialTermExpression(term) for term in terms])

    def vector(self, rows: Sparse) -> Any:
        expressions = np.empty(rows.shape[0], dtype=object)
        for at in range(len(expressions)):
            expressions[at] = self.scalar(rows[at : at + 1])
        return expressions

    def _variable(self, block: int, member: int) -> Any:
        component = self._components[block]
        if not component.is_indexed():
            return component
        return component[component.index_set().at(member + 1)]


class _Cvxpy:
    def __init__(self, variables: Sequence[Any], program: Program) -> None:
        own_spans = [span for _, span in spans(program.columns)]
        self._blocks = list(zip(variables, own_spans, strict=True))

    def scalar(self, row: Sparse) -> Any:
        terms = []
        for variable, span in self._blocks:
            inside = (span.start <= row.indices) & (row.indices < span.stop)
            if inside.any():
                terms.append(row.data[inside] @ variable[row.indices[inside] - span.start])
        if not terms:
            first_variable, _ = self._blocks[0]
            return 0 * first_variable[0]
        return sum(terms[1:], terms[0])

    def vector(self, rows: Sparse) -> Any:
        parts = [(rows[:, span], variable) for variable, span in self._blocks]
        used = [(matrix, variable) for matrix, variable in parts if matrix.nnz] or parts[:1]
        terms = [matrix @ variable for matrix, variable in used]
        return sum(terms[1:], terms[0])
