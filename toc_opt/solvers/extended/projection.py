"""An extended model as a core, once the added variables are held to a box.

Each row ``a @ x + b @ z <= limit`` implies ``a @ x <= limit - min(b @ z)``, which is a constraint
on a stream, and the objective is at most ``c @ x + max(d @ z)``, which is a reward and a constant.
So the core is a relaxation. It is exact if z is fixed, and all rows are linear limits on steps.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint, Stream
from toc_opt.models.blocks import Ranges
from toc_opt.models.step_costs import NotOnStepsError, Row, StepCosts
from toc_opt.solvers.extended.space import SearchSpace
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, entry_rows
from toc_opt.support.overtime import checkpoint

_SAME_COST = 1e-13
"""Costs that differ by this share of the largest differ only by rounding."""


@dataclass(frozen=True, eq=False)
class ProjectedCore:
    """No point of the box scores more than the reward of its policy on `core`, plus `offset`.

    Attributes
    ----------
    offset : float
        Infinite where the objective has no bound of this form.
    is_on_steps : bool
        Whether the limits on steps say all that the model says of probabilities.
    stated : ndarray
        The row of the search space that each added constraint of the core comes from.
    unpriced : ndarray
        The rows whose duals are not prices of the core, since they close choices or are over
        probabilities.
    """

    core: Core
    offset: float
    is_on_steps: bool
    stated: IntArray
    unpriced: IntArray


@dataclass(frozen=True, eq=False)
class _StepRow:
    """``total of costs <= limit``, with `costs` of shape (pairs, signals, actions)."""

    number: int
    costs: FloatArray
    limit: float
    on_probabilities: bool


class Projection:
    """Makes the core of each box."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self.core = space.task.formulation.core
        self._costs = StepCosts(space.task.formulation)
        self._on_policy = space.matrix[:, : space.width]
        self._on_added = space.matrix[:, space.width :]
        self._possible = _possible_steps(self.core)
        counts_steps = np.diff(self._costs.counted.indptr) > 0
        always_zero = space.program.upper[: space.width] == 0
        self._is_probability = ~counts_steps & ~always_zero

    def of(self, box: Ranges) -> ProjectedCore:
        space = self.space
        rows, is_on_steps = self._step_rows(box)
        barring = [row for row in rows if self._bars(row)]
        core = self._without_barred_choices(barring)
        possible = _possible_steps(core)
        stated = [row for row in rows if self._can_bind(row, possible)]
        constraints = [
            Constraint("at_most", f"added row {row.number}", _stream(core, row.costs), row.limit)
            for row in stated
        ]
        core = core.constrained([*core.constraints, *constraints])

        # Terms that count no steps are taken at their most.
        off_steps = np.append(self._is_probability, np.ones(self._on_added.shape[1], dtype=bool))
        slopes = space.program.objective * off_steps
        offset = slopes[slopes != 0] @ space.best_corner(box)[slopes != 0]
        unpriced = [*barring, *(row for row in stated if row.on_probabilities)]
        return ProjectedCore(
            core,
            float(offset),
            is_on_steps=is_on_steps and not slopes[: space.width].any(),
            stated=np.array([row.number for row in stated], dtype=np.int64),
            unpriced=np.array([row.number for row in unpriced], dtype=np.int64),
        )

    @cached_property
    def _reward(self) -> Stream:
        space = self.space
        if space.task.extension.objective is None:
            return self.core.reward
        slopes = space.program.objective[: space.width]
        costs = (slopes @ self._costs.counted).reshape(self._costs.shape)
        return as_reward(self.core, _stream(self.core, costs))

    def _step_rows(self, box: Ranges) -> tuple[list[_StepRow], bool]:
        """Return the rows that are limits on steps, and whether they hold probabilities in full."""
        space = self.space
        matrix = self._on_policy
        added = self._on_added
        column = space.width + added.indices
        least_terms = added.data * np.where(added.data > 0, box.least[column], box.most[column])
        limits = space.limit - np.bincount(entry_rows(added), least_terms, len(space.limit))
        in_force = np.flatnonzero((np.diff(matrix.indptr) > 0) & (limits < np.inf))
        cells = len(in_force) * np.prod(self._costs.shape, dtype=float)
        check_size("the added constraints times pairs times choices", cells)

        on_probabilities = abs(matrix) @ self._is_probability > 0
        rows = []
        for at in in_force.tolist():
            checkpoint()
            entries = slice(matrix.indptr[at], matrix.indptr[at + 1])
            row = Row("", matrix.indices[entries], matrix.data[entries], None, float(limits[at]))
            with suppress(NotOnStepsError):  # to leave a row out only relaxes the core
                (limit,) = self._costs.limits(row)
                assert limit.high is not None
                rows.append(_StepRow(at, limit.costs, limit.high, bool(on_probabilities[at])))

        is_exact = abs(added) @ (box.least < box.most)[space.width :] == 0
        is_exact &= np.isin(np.arange(len(limits)), [row.number for row in rows])
        return rows, bool(is_exact[on_probabilities].all())

    def _bars(self, row: _StepRow) -> bool:
        """Return whether a row rules out every step that costs anything.

        Under the average, a step on the way to the long run counts in no total, so only a row over
        probabilities rules it out.
        """
        if row.limit > 0 or (self.core.criterion.average and not row.on_probabilities):
            return False
        return bool(row.costs[self._possible].min() >= 0)

    def _without_barred_choices(self, rows: list[_StepRow]) -> Core:
        """Return the core without the choices that some rows bar. It has the model's reward.

        A state that would have none keeps all its own, and the rows then stay as constraints.
        """
        core = self.core
        possible = self._possible
        barred = np.zeros_like(possible)
        for row in rows:
            barred |= row.costs > 0

        usable_steps = (possible & ~barred).reshape(core.pairs, -1)
        usable = (core.by_state @ usable_steps > 0).reshape(core.shape)
        has_action = usable.any(axis=2)
        has_signal = has_action @ core.queries.membership > 0
        has_query = has_signal.any(axis=1, keepdims=True)
        return replace(
            core,
            reward=self._reward,
            open_action=np.where(has_action[:, :, None], usable, core.open_action),
            open_query=np.where(has_query, has_signal, core.open_query),
        )

    def _can_bind(self, row: _StepRow, possible: BoolArray) -> bool:
        dearest = row.costs[possible].max()
        most_total = dearest * self.space.most_steps if dearest > 0 else 0.0
        return bool(most_total > row.limit)


def as_reward(core: Core, stream: Stream) -> Stream:
    """Return a stream with an amount for each pair and action, as a core's reward must have."""
    return stream + Stream(by_action=np.zeros((core.pairs, core.shape[2])))


def _possible_steps(core: Core) -> BoolArray:
    """Return the (pair, signal, action) that some policy could come to."""
    return np.asarray(core.open_choice[core.pair_state] & (core.says > 0)[:, :, None])


def _stream(core: Core, costs: FloatArray) -> Stream:
    """Return costs on steps as amounts by action and by query if they are, as more bounds allow."""
    possible = _possible_steps(core)
    by_action = costs[:, NOBODY]
    beyond_silence = costs - by_action[:, None]

    pair, signal, _ = np.nonzero(possible)
    cell = (core.pair_state[pair], core.queries.of_signal[signal])
    by_query = np.zeros(core.open_query.shape)
    by_query[cell] = beyond_silence[possible]
    error = np.abs(by_query[cell] - beyond_silence[possible]).max()
    if error > _SAME_COST * np.abs(costs).max():
        return Stream(by_action=by_action, by_signal=beyond_silence)
    if not by_query.any():
        return Stream(by_action=by_action)
    return Stream(by_action=by_action if by_action.any() else None, by_query=by_query)
