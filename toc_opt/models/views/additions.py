"""Reading what a user added to a model back as limits of its problem.

Each occupation variable is the total of some steps, so a linear row over them is a limit on a cost.
The result is an ordinary problem, which every backend solves and the checker holds a policy to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import spans
from toc_opt.problems.options import CostLimit
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, ratio, row_sums, scale_rows

_EXACT = ("lp", "product", "printed", "mip")
_PROBABILITIES = ("p_alone", "p_ask", "p_advised")


def unreadable(what: str, why: str) -> UnsuitableError:
    """Return the refusal of a change to a model."""
    return UnsuitableError(
        f"{what} cannot be read back: {why}. Solve the model with your own solver, and pass it to "
        "solution_from"
    )


@dataclass(frozen=True, eq=False)
class ModelSource:
    """What a model was made from. Unlike a formulation, it can be copied and pickled."""

    problem: Problem
    budget: float
    name: str

    def __deepcopy__(self, _: Any) -> "ModelSource":
        return self

    @classmethod
    def of(cls, formulation: Formulation) -> "ModelSource | None":
        problem = formulation.problem
        return None if problem is None else cls(problem, formulation.budget, formulation.name)

    @cached_property
    def formulation(self) -> Formulation:
        from toc_opt.models.catalogue import formulate

        return formulate(self.problem, self.budget, self.name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in self.__dict__.items() if name != "formulation"}


@dataclass(frozen=True, eq=False)
class Addition:
    """``low <= coefficients @ x[columns] <= high``, over a program's variables."""

    name: str
    columns: IntArray
    coefficients: FloatArray
    low: float | None
    high: float | None


class _AdditionReader:
    """Turns additions into costs. A *step* is a pair, a signal and an action, in C order."""

    def __init__(self, formulation: Formulation, problem: Problem) -> None:
        self.formulation, self.core, self.given = formulation, formulation.core, problem.core
        self.shape = (self.core.pairs, *self.core.shape[1:])
        self.blocks = {block.name: (block, at) for block, at in spans(formulation.program.columns)}

    @cached_property
    def _steps(self) -> Sparse:
        """The (variables, steps) matrix of what each step adds to each variable."""
        core, occupation = self.core, self.formulation.occupation
        pair, signal, action = np.indices(self.shape).reshape(3, -1)
        query, state = core.queries.of_signal[signal], core.pair_state[pair]
        (_, signals, actions), humans, runs = self.shape, len(core.queries.humans), occupation.runs
        assert runs.pair is not None
        heard = sparse.csr_array(occupation.heard.T)
        step = ((runs.pair * signals + runs.signal)[:, None] * actions + np.arange(actions)).ravel()
        size = (heard.shape[0], len(pair))
        counted = scale_rows((heard > 0).astype(float), ratio(1.0, row_sums(heard)))
        matrix = sparse.csr_array((counted.data, step[counted.indices], counted.indptr), shape=size)
        by_pair = "asks" in self.blocks and len(self.blocks["asks"][0]) == core.pairs * humans
        asked, every = query != NOBODY, np.ones(len(pair), dtype=bool)
        members = {
            "visits": (pair, every),
            "acts": (pair * actions + action, every),
            "asks": ((pair if by_pair else state) * humans + query - 1, asked),
        }
        for name in members.keys() & self.blocks.keys():
            member, kept = members[name]
            matrix += csr(
                1.0, self.blocks[name][1].start + member[kept], np.flatnonzero(kept), size
            )
        return matrix

    def _block(self, column: int) -> tuple[str, dict[str, int]]:
        """Return a variable's block, and the code of each of its labels."""
        block, span = next(x for x in self.blocks.values() if x[1].start <= column < x[1].stop)
        return block.name, {k: int(x.codes[column - span.start]) for k, x in block.index.items()}

    def _over_probabilities(self, row: Addition) -> tuple[FloatArray, FloatArray]:
        """Return a row over one state's choices times that state's visits, and those visits."""
        core, queries = self.core, self.core.queries
        variables = [self._block(column) for column in row.columns.tolist()]
        signals = [
            self._signal(labels) if name == "p_advised" else NOBODY for name, labels in variables
        ]
        states, heard = {labels.get("state") for _, labels in variables}, {*signals} - {NOBODY}
        mixed = any(name not in _PROBABILITIES for name, _ in variables)
        if mixed or len(states) > 1 or len(heard) > 1:
            raise unreadable(
                f"the constraint {row.name!r}",
                "a probability can be tied only to others of the same state and advice",
            )
        here = (core.pair_state == states.pop()).astype(float)
        visits = here * core.says[:, max(signals)]
        costs, action = np.zeros(self.shape), np.arange(self.shape[2]) % len(core.actions)
        for (name, labels), signal, size in zip(variables, signals, row.coefficients, strict=True):
            if name == "p_ask":
                asking = queries.of_signal == labels.get("human", 1)
                costs[:, asking] += size * visits[:, None, None]

            else:
                weight = visits if signal == NOBODY else here
                costs[:, signal, action == labels["action"]] += size * weight[:, None]
        return costs, visits[:, None, None]

    def _signal(self, labels: dict[str, int]) -> int:
        """Return the signal that these labels name."""
        queries = self.core.queries
        own = queries.of_signal == labels.get("human", 1)
        return int(np.argmax(own & (queries.signal_advice.codes == labels["advice"])))

    def limits(self, row: Addition) -> list[tuple[str, FloatArray, float | None, float | None]]:
        """Return the name, costs by step and levels of each limit that an addition amounts to."""
        counts = self._steps[row.columns]
        odd = [self._block(at)[0] for at in row.columns[np.diff(counts.indptr) == 0].tolist()]
        if set(odd) & set(_PROBABILITIES):
            costs, visits = self._over_probabilities(row)
            both = row.low is not None and row.high is not None
            sides = [("low", row.low, 0.0, None), ("high", row.high, None, 0.0)]
            return [
                (f"{row.name}.{side}" if both else row.name, costs - level * visits, low, high)
                for side, level, low, high in sides
                if level is not None
            ]
        # In the LP, a variable for advice that has no chance is held at zero.
        if odd := [name for name in odd if (name, self.formulation.name) != ("advised", "lp")]:
            raise unreadable(f"the constraint {row.name!r}", f"{odd[0]} there counts no steps")
        return [(row.name, (row.coefficients @ counts).reshape(self.shape), row.low, row.high)]

    def lifted(self, name: str, costs: FloatArray) -> FloatArray:
        """Return costs of the reduced core as those of the given one, with the same total."""
        core, given = self.core, self.given
        ((column, hidden),) = core.hidden.items()
        states, signals, actions = given.shape
        pair, signal, action = np.nonzero(
            core.open_choice[core.pair_state] & (core.live[:, None] & (core.says > 0))[:, :, None]
        )
        shape = (states, len(hidden.names), signals, actions)
        check_size("states times hidden values times choices", np.prod(shape, dtype=float))
        key = (core.pair_state[pair] % states, hidden.codes[pair], signal, action % actions)
        table, own = np.full(shape, np.nan), costs[pair, signal, action]
        table[key] = own
        if not np.allclose(table[key], own, rtol=1e-12, atol=0):
            raise unreadable(
                f"the constraint {name!r}",
                "it treats a state differently by step, by the asks so far or by memory value",
            )
        # What no policy comes to is given a neighbour's cost, so that nothing seems to be hidden.
        usual = np.nan_to_num(np.fmax.reduce(table, axis=1, keepdims=True))
        table = np.where(np.isnan(table), usual, table)
        if column in given.hidden:
            return np.asarray(table[given.pair_state, given.hidden[column].codes])
        # Hidden values were summed out, and a pair stood for the advice that would have been given.
        lifted = usual[given.pair_state, 0]
        apart = (table - usual)[given.pair_state, :, NOBODY]
        lifted[:, NOBODY] += np.einsum("ph,phx->px", given.says[:, 1:], apart)
        return np.asarray(lifted)


def with_additions(origin: ModelSource, additions: Sequence[Addition]) -> Problem:
    """Return a model's problem with the model's budget, and a limit for each addition."""
    problem, reader = origin.problem, _AdditionReader(origin.formulation, origin.problem)
    cells = max(np.prod(reader.shape, dtype=float), problem.core.says.size * len(problem.actions))
    check_size("the added constraints times pairs times choices", len(additions) * cells)
    limits = {limit.name: limit for limit in problem.rules.limits}
    for addition in additions:
        for name, costs, low, high in reader.limits(addition):
            cost = reader.lifted(addition.name, costs)
            while name in limits:
                name += "'"
            plain = (cost == cost[:, :1]).all()
            limits[name] = CostLimit(name, cost[:, 0].copy() if plain else cost, high, low)
    rules = replace(problem.rules, budget=origin.budget, limits=tuple(limits.values()))
    return replace(problem, rules=rules)


def read_model(model: Any) -> tuple[Problem, str | None]:
    """Return the problem that a model states and its formulation; a problem stands for itself."""
    if isinstance(model, Problem):
        return model, None
    if isinstance(model, Formulation) and (made := ModelSource.of(model)):
        return with_additions(made, []), made.name
    if hasattr(model, "component_data_objects"):
        from toc_opt.models.views.pyomo_model import additions_to

        origin, additions = additions_to(model)
    elif hasattr(model, "constraints"):
        from toc_opt.models.views.cvxpy_model import additions_to as additions_to_view

        origin, additions = additions_to_view(model)
    else:
        kind = type(model).__name__
        raise InputError(f"expected a problem, or a model from to_pyomo or to_cvxpy, not a {kind}")
    return with_additions(origin, additions), origin.name


def to_solve(model: Any, formulation: str | None = None) -> tuple[Problem, str | None]:
    """Return a model's problem and the formulation to solve. Any exact one serves for another."""
    problem, own = read_model(model)
    return problem, formulation or (None if own in _EXACT else own)


def problem_from(model: Any) -> Problem:
    """Return the problem that a model states, with each constraint that you added as a limit.

    Parameters
    ----------
    model : Pyomo model, CVXPY view or CVXPY problem
        From `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`. Bounded and fixed variables count as
        constraints. Any other change is refused by name.
    """
    return read_model(model)[0]
