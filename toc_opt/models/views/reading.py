"""From a Pyomo or CVXPY model back to what it states, and from a solution into the model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.extension import Extension, UserRows, most_priced_rows
from toc_opt.models.occupation import Formulation
from toc_opt.models.step_costs import Row, each_row
from toc_opt.models.views.additions import ModelSource
from toc_opt.models.views.changes import budget_of, extension_of, is_reward
from toc_opt.models.views.limits import LimitNames, with_limits
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray

_EXACT_FORMULATIONS = ("lp", "product", "printed", "mip")


class PricedRows(NamedTuple):
    """The way back to the user's names, where their rows became limits of the problem.

    Attributes
    ----------
    variables : mapping
        The values of the user's variables, where all are fixed and there is no extension.
    limit_of_row : mapping
        The name of the limit that each row became.
    component_of_limit : mapping
        The user's constraint that each new limit came from. An indexed one gives many.
    """

    variables: Mapping[str, float]
    limit_of_row: Mapping[str, str]
    component_of_limit: Mapping[str, str]

    @classmethod
    def of(
        cls, blocks: Sequence[UserRows], names: LimitNames, variables: Mapping[str, float]
    ) -> "PricedRows":
        component = {row: block.name for block in blocks for row in block.names}
        component_of_limit = {limit: component[row] for limit, row in names.row_of_limit.items()}
        return cls(variables, names.limit_of_row, component_of_limit)

    def conflict(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return a conflict with the user's constraints last, each once and by its own name."""
        theirs = {f"limit[{limit}]": name for limit, name in self.component_of_limit.items()}
        options = [name for name in names if name not in theirs]
        components = [theirs[name] for name in names if name in theirs]
        return (*options, *dict.fromkeys(components))

    def duals(self, prices: Mapping[str, float]) -> dict[str, float]:
        """Return the gain in reward per unit rise of each row's right side, from the prices."""
        if not prices:
            return {}
        return {
            row: prices.get(f"at_most[{limit}]", 0.0) - prices.get(f"at_least[{limit}]", 0.0)
            for row, limit in self.limit_of_row.items()
        }


class Stated(NamedTuple):
    """What a model states. Its problem has no margin taken off, so none is taken off twice.

    Each thing that the user added is either in `extension`, or among the limits of `problem`.
    `priced` leads back to the names of those that became limits.
    """

    problem: Problem
    formulation: str | None = None
    confidence: float | None = None
    extension: Extension | None = None
    priced: PricedRows | None = None

    def overridden(self, formulation: str | None, confidence: float | None) -> "Stated":
        """Return it with those of the caller's own choices that are given."""
        if self.extension is not None and formulation not in (None, self.formulation):
            raise UnsuitableError(
                f"what you added is over the variables of the formulation {self.formulation}, so "
                f"it cannot be stated in {formulation}; make the model from that one instead"
            )
        if confidence is None:
            confidence = self.confidence
        return self._replace(formulation=formulation or self.formulation, confidence=confidence)


def problem_from(model: Any) -> Problem:
    """Return the problem that a model states, with each constraint that you added as a limit.

    Parameters
    ----------
    model : Pyomo model, CVXPY view or CVXPY problem
        From `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`. Bounded and fixed variables count as
        constraints. What a problem cannot hold, such as a new variable or objective, is refused by
        name. The limits are as stated, without the margin of an estimated problem, which a solve
        finds anew.
    """
    stated = read_model(model, prefer_limits=True)
    extension = stated.extension
    if extension is None:
        return stated.problem
    source = source_of(model)
    objective = extension.objective
    if objective is not None and not objective.constant:
        reward = source.formulation.program.objective
        if is_reward(objective.sign * objective.slopes, reward):  # the least of minus the reward
            extension = replace(extension, objective=None)
    try:
        problem, _ = _as_limits(source, extension)
    except UnsuitableError as refusal:
        advice = "pass the model itself to solve, compare, frontier, report or export"
        raise UnsuitableError(f"this model is more than a problem: {refusal}; {advice}") from None
    return _at_budget(problem, stated.problem.budget_in_force(None))


def to_solve(model: Any, *, prefer_limits: bool = False) -> Stated:
    """Return what a model states, with only a formulation that a backend must use.

    One exact formulation serves for another, unless an extension is written in its variables.
    """
    stated = read_model(model, prefer_limits=prefer_limits)
    if stated.extension is None and stated.formulation in _EXACT_FORMULATIONS:
        return stated._replace(formulation=None)
    return stated


def read_model(model: Any, *, prefer_limits: bool = False) -> Stated:
    """Return what a model states, and leave it as it was. A problem stands for itself.

    Added rows become limits if all that was added can. An LP with very many keeps them as rows,
    unless the caller would `prefer_limits`.
    """
    if isinstance(model, Stated):
        return model
    if isinstance(model, Problem):
        return Stated(model)
    source = source_of(model)
    confidence = source.margin.confidence if source.margin else None
    if isinstance(model, Formulation):
        return Stated(
            _at_budget(source.problem, source.budget), source.name, confidence, model.extension
        )

    changes = _reader_of(model).changes_to(model)
    budget = budget_of(changes)
    extension = extension_of(changes)
    rows = sum(len(block.names) for block in extension.rows)
    lp_is_quicker = rows > most_priced_rows(len(source.problem.states)) and source.name == "lp"
    is_estimated = source.problem.counts is not None  # only limits get margins
    if prefer_limits or is_estimated or not lp_is_quicker:
        with suppress(UnsuitableError):  # what no limit can state stays in the extension
            problem, priced = _as_limits(source, extension)
            return Stated(_at_budget(problem, budget), source.name, confidence, priced=priced)
    if not is_estimated:
        return Stated(_at_budget(source.problem, budget), source.name, confidence, extension)
    problem, rest, priced = _with_some_as_limits(source, extension)
    return Stated(_at_budget(problem, budget), source.name, confidence, rest, priced)


def source_of(model: Any) -> ModelSource:
    """Return what a model or a formulation was made from."""
    if not isinstance(model, Formulation):
        found: ModelSource = _reader_of(model).source_of(model)
        return found
    source = ModelSource.of(model)
    if source is None:
        raise _no_model(model)
    return source


def load_point(model: Any, x: FloatArray, variables: Mapping[str, float]) -> None:
    """Put values into a model, as its library's solvers do. A fixed variable keeps its own.

    `x` is for the variables of the model's formulation, and `variables` for the user's, by name.
    """
    if not isinstance(model, Problem | Formulation | Stated):
        _reader_of(model).load(model, x, variables)


def solved_point(model: Any) -> tuple[float, Extension, FloatArray]:
    """Return a model's budget, all that was added to it, and the values of the user's variables.

    Those are in the order of the extension's names, and NaN where a variable has none.
    """
    reader = _reader_of(model)
    changes = reader.changes_to(model)
    extension = extension_of(changes)
    by_name = reader.user_values(model)
    values = np.array([by_name.get(name) for name in extension.variable_names], dtype=float)
    return budget_of(changes), extension, values


def _reader_of(model: Any) -> ModuleType:
    """Tell the kinds of model apart by their attributes, since either library is slow to import."""
    if hasattr(model, "component_data_objects"):
        from toc_opt.models.views import pyomo_reader

        return pyomo_reader
    if hasattr(model, "constraints") and hasattr(model, "variables"):
        from toc_opt.models.views import cvxpy_reader

        return cvxpy_reader
    raise _no_model(model)


def _no_model(given: Any) -> InputError:
    kind = type(given).__name__
    return InputError(f"expected a problem, or a model from to_pyomo or to_cvxpy, not a {kind}")


def _at_budget(problem: Problem, budget: float) -> Problem:
    return replace(problem, rules=replace(problem.rules, budget=budget))


def _as_limits(source: ModelSource, extension: Extension) -> tuple[Problem, PricedRows]:
    """Return the problem with an extension's rows as limits, or say which part is no limit."""
    if extension.convex is not None:
        raise UnsuitableError(f"{extension.convex.names[0]!r} is not linear")
    if extension.objective is not None:
        raise UnsuitableError(f"the objective {extension.objective.name!r} is not the reward")
    values = _fixed_values(extension)
    own_width = len(source.formulation.program.objective)
    rows = [_at_values(row, values, own_width) for row in each_row(extension.rows)]
    problem, names = with_limits(source, rows)
    variables = dict(zip(extension.variable_names, values.tolist(), strict=True))
    return problem, PricedRows.of(extension.rows, names, variables)


def _with_some_as_limits(
    source: ModelSource, extension: Extension
) -> tuple[Problem, Extension, PricedRows]:
    """Return the problem with each constraint that is a limit, and the rest of the extension."""
    own_width = len(source.formulation.program.objective)
    limits: list[UserRows] = []
    others: list[UserRows] = []
    for block in extension.rows:
        is_limit = not block.matrix[:, own_width:].nnz and _states_limits(source, block)
        (limits if is_limit else others).append(block)
    problem, names = with_limits(source, list(each_row(limits)))
    return problem, replace(extension, rows=tuple(others)), PricedRows.of(limits, names, {})


def _states_limits(source: ModelSource, block: UserRows) -> bool:
    try:
        with_limits(source, list(each_row([block])))
    except UnsuitableError:
        return False
    return True


def _fixed_values(extension: Extension) -> FloatArray:
    """Return the values of the user's variables, and refuse any that is not fixed."""
    values = [np.zeros(0)]
    for block in extension.columns:
        if np.any(block.lower != block.upper):
            raise UnsuitableError(f"it has a new variable, {block.name!r}")
        values.append(np.broadcast_to(block.lower, len(block)))
    return np.concatenate(values)


def _at_values(row: Row, values: FloatArray, own_width: int) -> Row:
    """Return a row over the formulation's variables alone, with the user's at these values."""
    own = row.columns < own_width
    constant = float(row.coefficients[~own] @ values[row.columns[~own] - own_width])
    low = None if row.low is None else row.low - constant
    high = None if row.high is None else row.high - constant
    return Row(row.name, row.columns[own], row.coefficients[own], low, high)
