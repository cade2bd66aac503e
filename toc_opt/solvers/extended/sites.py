"""Models that choose where asking is possible: binary *sites*, their links and their own rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.queries import NOBODY
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.solvers.extended.links import Links, is_binary
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, entry_rows, row_sums

_ROW_ROUNDING = 1e-9
"""A row on the sites may be broken by this share of its terms, as 0.1 + 0.2 breaks 0.3."""

_SAME_SLOPE = 1e-12
"""Slopes that differ by this share are the same ones, added up in another order."""

_MOST_KNAPSACKS = 8
"""The longest so many rows are used in bounds. Each costs a sort at every node."""


class Choice(NamedTuple):
    """Which sites are surely open, and which may be."""

    sure: BoolArray
    possible: BoolArray

    @property
    def free(self) -> BoolArray:
        return self.possible & ~self.sure

    def fixed(self, site: int, *, is_open: bool) -> "Choice":
        sure = self.sure.copy()
        possible = self.possible.copy()
        sure[site] = is_open
        possible[site] = is_open
        return Choice(sure, possible)


@dataclass(frozen=True, eq=False)
class Sites:
    """Maximise ``reward + worth @ z + constant`` over binary z with ``matrix @ z <= limit``.

    An ask that has a link is closed unless one of that link's sites is open. This is a relaxation
    of the user's model: it leaves out the size of each M, and any other row on the policy.

    Attributes
    ----------
    covers : sparse array of shape (sites, asks)
        One where the site opens the ask.
    given : Choice
        What the variables' own bounds say.
    """

    covers: Sparse
    worth: FloatArray
    constant: float
    matrix: Sparse
    limit: FloatArray
    given: Choice

    @classmethod
    def of(cls, task: ExtendedTask) -> "Sites | None":
        """Return the sites of a model that is of this kind."""
        core = task.formulation.core
        is_plain = task.extension.convex is None and is_binary(task).all()
        if not is_plain or core.deterministic or not core.open_query[:, NOBODY].all():
            return None
        links = Links.of(task)
        objective = _beyond_reward(task)
        if links is None or objective is None:
            return None
        has_two_links = row_sums(links.weights.sign().T.tocsr()) > 1
        if has_two_links.any():
            return None

        own_rows = np.flatnonzero(row_sums(abs(task.matrix[:, : task.width])) == 0)
        on_sites = task.matrix[own_rows][:, task.width :]
        matrix = sparse.csr_array(sparse.vstack([on_sites, -on_sites]))
        limit = np.concatenate([task.high[own_rows], -task.low[own_rows]])
        limit += _ROW_ROUNDING * row_sums(abs(matrix))
        sides = np.flatnonzero(limit < np.inf)
        covers = sparse.csr_array(links.sizes.sign().T @ links.weights.sign())
        given = Choice(sure=task.lower > 0, possible=task.upper == 1)
        return cls(covers, *objective, matrix[sides], limit[sides], given)

    @cached_property
    def _opened_by(self) -> Sparse:
        return sparse.csr_array(self.covers.T)

    @cached_property
    def _is_linked(self) -> BoolArray:
        return np.asarray(row_sums(self._opened_by) > 0)

    def closed_asks(self, opened: BoolArray) -> BoolArray:
        """Return the asks that these sites leave closed."""
        return np.asarray(self._is_linked & (self._opened_by @ opened == 0))

    def allows(self, opened: BoolArray) -> bool:
        return bool((self.matrix @ opened <= self.limit).all())

    def propagated(self, choice: Choice) -> Choice | None:
        """Return the choice with all that the rows force, or None if it cannot keep them."""
        rows = entry_rows(self.matrix)
        site = self.matrix.indices
        weight = self.matrix.data
        while not (choice.sure & ~choice.possible).any():
            least = weight * np.where(weight > 0, choice.sure[site], choice.possible[site])
            slack = self.limit - np.bincount(rows, least, minlength=len(self.limit))
            if (slack < 0).any():
                break
            forced = choice.free[site] & (np.abs(weight) > slack[rows])
            if not forced.any():
                return choice
            choice = Choice(choice.sure.copy(), choice.possible.copy())
            choice.possible[site[forced & (weight > 0)]] = False
            choice.sure[site[forced & (weight < 0)]] = True
        return None

    def rounded(self, choice: Choice, gains: FloatArray) -> BoolArray | None:
        """Return sites that keep the rows, opened greedily in the order of their net gains."""
        for site in np.argsort(-gains - self.worth, kind="stable"):
            if not choice.free[site]:
                continue
            wanted = bool(gains[site] + self.worth[site] >= 0)
            narrower = self.propagated(choice.fixed(site, is_open=wanted))
            narrower = narrower or self.propagated(choice.fixed(site, is_open=not wanted))
            if narrower is None:
                return None
            choice = narrower
        return choice.sure

    @cached_property
    def _knapsacks(self) -> list[tuple[FloatArray, float]]:
        """The weights and the limit of the longest rows that have no negative weight."""
        lengths = np.diff(self.matrix.indptr)
        rows = np.flatnonzero(row_sums(self.matrix.minimum(0)) == 0)
        longest = rows[np.argsort(-lengths[rows], kind="stable")[:_MOST_KNAPSACKS]]
        return list(zip(self.matrix[longest].toarray(), self.limit[longest], strict=True))

    def most(self, choice: Choice, gains: FloatArray) -> tuple[float, FloatArray]:
        """Return a bound on the gains of the free sites that are opened, and their reduced gains.

        At any price of a row's room, ``gains @ z <= price * room + reduced @ z``, where
        ``reduced = gains - price * weights``. The best price is the gain per weight of the site
        that fills the room (Dantzig's bound for a knapsack).
        """
        gains = np.where(choice.free, gains, 0.0)
        best = (float(np.maximum(gains, 0).sum()), gains)
        for weights, limit in self._knapsacks:
            room = limit - weights @ choice.sure
            takers = np.flatnonzero((gains > 0) & (weights > 0))
            takers = takers[np.argsort(-gains[takers] / weights[takers])]
            filled = np.cumsum(weights[takers]) >= room - 2 * _ROW_ROUNDING * weights.sum()
            if not filled.any():
                continue
            last = takers[filled.argmax()]
            price = gains[last] / weights[last]
            reduced = np.where(choice.free, gains - price * weights, 0.0)
            bound = float(price * room + np.maximum(reduced, 0).sum())
            if bound < best[0]:
                best = (bound, reduced)
        return best

    def most_opened(self, choice: Choice) -> int:
        """Return how many of the free sites can be open together, at most."""
        count, _ = self.most(choice, np.ones(len(self.worth)))
        return math.floor(count)


def _beyond_reward(task: ExtendedTask) -> tuple[FloatArray, float] | None:
    """Return the score's slopes on the sites and its constant, if the rest of it is the reward."""
    objective = task.extension.objective
    if objective is None:
        return np.zeros(len(task.lower)), 0.0
    slopes = objective.sign * objective.slopes
    reward = task.formulation.program.objective
    if not np.allclose(slopes[: task.width], reward, rtol=_SAME_SLOPE, atol=0):
        return None
    return slopes[task.width :], objective.sign * objective.constant
