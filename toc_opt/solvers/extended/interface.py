"""What the routes for an extended model are given, and what they return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import FINEST_GAP, GapScale
from toc_opt.deadline import Stop
from toc_opt.models.extension import Extension
from toc_opt.models.occupation import Formulation
from toc_opt.models.step_costs import StepCosts
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, entry_rows


@dataclass(frozen=True, eq=False)
class ExtendedTask:
    """A formulation with the user's additions. A *point* is its variables x, then the user's z."""

    formulation: Formulation
    extension: Extension
    settings: Settings

    @property
    def width(self) -> int:
        """The number of the formulation's own variables, at which z begins in a point."""
        return len(self.formulation.program.objective)

    @cached_property
    def lower(self) -> FloatArray:
        """The lower bound of each of the user's variables."""
        return np.asarray(self._by_variable("lower"), dtype=float)

    @cached_property
    def upper(self) -> FloatArray:
        return np.asarray(self._by_variable("upper"), dtype=float)

    @cached_property
    def integer(self) -> BoolArray:
        return np.asarray(self._by_variable("integer"), dtype=bool)

    def _by_variable(self, attribute: str) -> Any:
        blocks = self.extension.columns
        parts = [np.broadcast_to(getattr(block, attribute), len(block)) for block in blocks]
        return np.concatenate([np.zeros(0), *parts])

    @cached_property
    def matrix(self) -> Sparse:
        """All of the user's linear rows, ``low <= matrix @ point <= high``."""
        no_rows = sparse.csr_array((0, self.width + len(self.lower)))
        blocks = [block.matrix for block in self.extension.rows]
        return sparse.csr_array(sparse.vstack([no_rows, *blocks], format="csr"))

    @cached_property
    def sizes(self) -> Sparse:
        """The absolute values of `matrix`."""
        return abs(self.matrix)

    @cached_property
    def finest_coefficients(self) -> FloatArray:
        """The least size that each row gives to a variable of the formulation, or else zero."""
        sizes = sparse.csr_array(self.sizes[:, : self.width])
        finest = np.full(sizes.shape[0], np.inf)
        np.minimum.at(finest, entry_rows(sizes), np.where(sizes.data > 0, sizes.data, np.inf))
        return np.where(finest < np.inf, finest, 0.0)

    @cached_property
    def step_costs(self) -> StepCosts:
        return StepCosts(self.formulation)

    @cached_property
    def low(self) -> FloatArray:
        return np.concatenate([np.zeros(0), *(block.low for block in self.extension.rows)])

    @cached_property
    def high(self) -> FloatArray:
        return np.concatenate([np.zeros(0), *(block.high for block in self.extension.rows)])

    @cached_property
    def row_names(self) -> tuple[str, ...]:
        return tuple(name for block in self.extension.rows for name in block.names)


@dataclass(frozen=True, eq=False)
class ExtendedCandidate:
    """A policy and values of the user's variables, which together keep every row.

    Attributes
    ----------
    evaluation : Evaluation
        On the formulation's core.
    point : ndarray
        The formulation's variables under that policy, and then the user's.
    score : float
        The objective there, as it is maximised. By default that is the reward.
    gap_scale : GapScale
        What a gap in the score is measured against.
    """

    evaluation: Evaluation
    point: FloatArray
    score: float
    gap_scale: GapScale

    @property
    def table(self) -> PolicyTable:
        return self.evaluation.table

    def is_within(self, gap: float, bound: float | None) -> bool:
        """Return whether a bound on the score proves this candidate optimal."""
        return bound is not None and self.gap_scale.gap(bound - self.score) <= max(gap, FINEST_GAP)


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtendedAnswer:
    """A route's claim about an extended model, in maximised score.

    Attributes
    ----------
    backend : str
        The one that did the work.
    best : ExtendedCandidate, optional
    bound : float, optional
        Minus infinity where the model is proved infeasible. `bound_source` says what it rests on.
    claimed : float, optional
        The solver's own objective.
    duals : mapping
        The change in the user's objective, in its own sense, per unit rise of each row's side.
    multipliers : ndarray of shape (constraints,), optional
        Those of the core's own constraints, in score.
    """

    backend: str
    stop: Stop
    best: ExtendedCandidate | None = None
    bound: float | None = None
    bound_source: str | None = None
    claimed: float | None = None
    duals: Mapping[str, float] = field(default_factory=dict)
    multipliers: FloatArray | None = None
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    build_seconds: float = 0.0
