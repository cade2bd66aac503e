"""The totals that a user names, as sparse rows of coefficients on a formulation's variables.

A horizon, a cap or memory copies the problem's states and actions in whole runs. So position
``i`` of the formulation's core is a copy of the problem's position ``i % count``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.errors import UnsuitableError, unknown
from toc_opt.models.blocks import selectors
from toc_opt.models.catalogue import fixed_memory
from toc_opt.models.choices import over_actions, summing
from toc_opt.models.occupation import Formulation
from toc_opt.problems.indexing import PairIndex
from toc_opt.problems.limits import limit_cost, limit_schema
from toc_opt.problems.options import CostLimit
from toc_opt.problems.problem import Problem
from toc_opt.problems.selection import picked_states, read_option_table
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, ranges
from toc_opt.tables.labels import label_among, listed
from toc_opt.tables.table import Labels

_WHOLE = 1e-14
"""A coefficient this near to one is a sum of chances, and differs from it only by rounding."""


@dataclass(frozen=True, eq=False)
class Tally:
    """A row for each of the problem's states with each label of one more `axis`.

    Attributes
    ----------
    rows : sparse array of shape (states * labels, variables)
    """

    index: PairIndex
    axis: str
    labels: Sequence[str]
    rows: Sparse

    def summed(self, state: Any, wanted: Any, factors: Mapping[str, Any]) -> Sparse:
        """Return one row for some states and some labels. None stands for all."""
        picked = self._picked(state, wanted, factors)
        return self._sums(picked, np.zeros_like(picked), 1)

    def split(
        self, by: str, state: Any, wanted: Any, factors: Mapping[str, Any]
    ) -> tuple[list[str], Sparse]:
        """Return the labels that `by` has among some states and labels, and a row for each."""
        picked = self._picked(state, wanted, factors)
        of_state, of_label = np.divmod(picked, len(self.labels))
        if by == "state":
            groups = Labels(of_state, self.index.states)
        elif by == self.axis:
            groups = Labels(of_label, tuple(self.labels))
        elif by in self.index.state_columns:
            groups = self.index.state_columns[by][of_state]
        else:
            raise unknown("heading", str(by), ["state", self.axis, *self.index.state_columns])
        present, group = np.unique(groups.codes, return_inverse=True)
        return [groups.names[code] for code in present], self._sums(picked, group, len(present))

    @cached_property
    def _state_position(self) -> dict[str, int]:
        return {state: at for at, state in enumerate(self.index.states)}

    def _picked(self, state: Any, wanted: Any, factors: Mapping[str, Any]) -> IntArray:
        states = self._states(state)
        if factors:
            if not self.index.factors:
                raise unknown("keyword", next(iter(factors)), ["state", self.axis])
            states = states[picked_states(self.index, "totals", [factors])[states]]
        return np.asarray((states[:, None] * len(self.labels) + self._members(wanted)).ravel())

    def _states(self, state: Any) -> IntArray:
        if state is None:
            return np.arange(len(self.index.states))
        if isinstance(state, str) and state in self._state_position:  # with no pass over them all
            return np.array([self._state_position[state]])
        return np.flatnonzero(picked_states(self.index, "totals", state))

    def _members(self, wanted: Any) -> IntArray:
        if wanted is None:
            return np.arange(len(self.labels))
        names = [label_among(entry, self.labels) for entry in listed(wanted, self.labels)]
        for name in names:
            if name not in self.labels:
                raise unknown(self.axis, name, self.labels)
        return np.flatnonzero([label in names for label in self.labels])

    def _sums(self, picked: IntArray, group: IntArray, groups: int) -> Sparse:
        """Return the sum of the picked rows in each group, touching only their own entries."""
        first = self.rows.indptr[picked]
        lengths = self.rows.indptr[picked + 1] - first
        entries = ranges(first, lengths)
        shape = (groups, self.rows.shape[1])
        columns = self.rows.indices[entries]
        return _tidied(csr(self.rows.data[entries], np.repeat(group, lengths), columns, shape))


class TotalRows:
    """The reward, visits, asks and other costs of a formulation of a problem."""

    def __init__(self, problem: Problem, formulation: Formulation) -> None:
        self.problem = problem
        self._formulation = formulation
        self._core = formulation.core
        self._index = PairIndex.of(problem)

    @cached_property
    def reward(self) -> Sparse:
        return sparse.csr_array(self._formulation.program.objective[None, :])

    @cached_property
    def visits(self) -> Tally:
        """The steps by state and action."""
        core = self._core
        pair, action = np.divmod(np.arange(core.pairs * core.shape[2]), core.shape[2])
        actions = self.problem.actions
        acts = self._formulation.occupation.acts
        return self._tally("action", actions, acts, core.pair_state[pair], action % len(actions))

    @cached_property
    def asks(self) -> Tally:
        """The asks by state and human, from the variables ``asks`` if the formulation has them."""
        core = self._core
        humans = core.queries.humans
        own = selectors(self._formulation.program.columns).get("asks")
        if own is not None:
            owner, human = np.divmod(np.arange(own.shape[0]), len(humans))
            is_by_pair = own.shape[0] == core.pairs * len(humans)
            state = core.pair_state[owner] if is_by_pair else owner
            return self._tally("human", humans, own, state, human)
        occupation = self._formulation.occupation
        runs = occupation.runs
        asking = np.flatnonzero(runs.advised)
        heard = over_actions(core, occupation.heard)[asking]
        human = runs.query[asking] - (NOBODY + 1)
        return self._tally("human", humans, heard, runs.state[asking], human)

    def _tally(
        self, axis: str, labels: Sequence[str], rows: Sparse, state: IntArray, member: IntArray
    ) -> Tally:
        states = len(self.problem.states)
        sums = summing(state % states * len(labels) + member, states * len(labels))
        return Tally(self._index, axis, labels, sparse.csr_array(sums @ rows))

    def of_table(self, given: Any) -> Sparse:
        """Return the row of a table of costs."""
        schema = replace(limit_schema(""), name="total")
        cost = limit_cost(self._index, read_option_table(self._index, given, schema))
        coefficients = self._formulation.occupation.total(self._on_core(cost))
        return _tidied(sparse.csr_array(coefficients[None, :]))

    def _on_core(self, cost: FloatArray) -> Stream:
        """Return a cost by the problem's pairs as a stream of the formulation's core."""
        problem = self.problem
        core = self._core
        if len(cost) > 1:
            by_state = cost[problem.core.first_pair[: len(problem.states)]]
            if not np.array_equal(by_state[problem.pair_state], cost):
                return self._through_reductions(cost)
            cost = by_state[core.pair_state % len(problem.states)]
        cost = cost[..., np.arange(core.shape[2]) % len(problem.actions)]
        return Stream(by_action=cost) if cost.ndim == 2 else Stream(by_signal=cost)

    def _through_reductions(self, cost: FloatArray) -> Stream:
        """Return the stream that a limit on a cost would have, where it varies by hidden value."""
        options = self.problem.rules
        name = "'".join(["total", *(limit.name for limit in options.limits)])
        limits = (*options.limits, CostLimit(name, cost, at_most=0.0))
        limited = replace(self.problem, rules=replace(options, limits=limits))
        with_memory = fixed_memory(limited, 1.0)
        core = limited.reduced.core if with_memory is None else with_memory.core
        if core.pairs != self._core.pairs or core.hidden.keys() != self._core.hidden.keys():
            raise UnsuitableError(
                "total: the table tells apart hidden values that this model has summed out. Give "
                "it to the problem under the option limits, however loose, before you formulate"
            )
        return core.constraints[-1].amount


def _tidied(rows: Sparse) -> Sparse:
    rows.data[np.abs(rows.data - 1) < _WHOLE] = 1.0
    rows.eliminate_zeros()
    return rows
