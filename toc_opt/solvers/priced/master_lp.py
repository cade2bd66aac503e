"""The LP of the restricted master. It knows policies only by their totals.

With a weight ``w`` for each proposal, and prices that are held between ``low`` and ``high``:

    maximise    reward @ w - high @ over + low @ under
    subject to  use @ w - over + under == limits        (its multipliers are the prices)
                the weights of the policies sum to one; those of loops are not in that sum
                w, over, under >= 0

So a row may be broken for a fine of ``high``, and room left in it is paid ``low``.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.support.arrays import BoolArray, FloatArray

NO_WEIGHT = 1e-12
"""A smaller weight is the LP's rounding, which would be enough to break a limit of zero."""

_UNIT = 1e-3
"""Totals are measured in this share of their size, which makes HiGHS's tolerances rounding."""

_NO_SLACK = 1e-9
"""HiGHS's feasibility tolerance: a slack below it is none."""

_LARGEST_ENTRY = 1e12
"""HiGHS refuses much larger ones. A proposal with such a total gets no weight either way."""

_MOST_PIVOTS = 100_000
"""Far more than an LP of this size takes, unless it cycles."""

_OPTIONS = {"presolve": "off", "simplex_iteration_limit": _MOST_PIVOTS}


@dataclass(frozen=True, eq=False)
class MasterSolution:
    """The best mixture of the proposals so far.

    Attributes
    ----------
    weights : ndarray of shape (proposals,)
    totals : ndarray of shape (1 + rows,)
        The mixture's reward, and its use of each row.
    prices : ndarray of shape (rows,)
    broken : ndarray of shape (rows,)
        The rows that the mixture is over, since their price may go no higher.
    pressed : ndarray of shape (rows,)
        Those, and the rows with room left whose price may go no lower.
    """

    weights: FloatArray
    totals: FloatArray
    prices: FloatArray
    broken: BoolArray
    pressed: BoolArray

    @property
    def reward(self) -> float:
        return float(self.totals[0])

    @property
    def feasible(self) -> bool:
        """Whether the mixture keeps every row."""
        return not self.broken.any()

    @property
    def unhindered(self) -> bool:
        """Whether the range of prices made no difference, so that no mixture is better."""
        return not self.pressed.any()


def best_mixture(
    totals: FloatArray,
    *,
    is_policy: BoolArray,
    limits: FloatArray,
    sizes: FloatArray,
    low: FloatArray,
    high: FloatArray,
) -> MasterSolution | None:
    """Solve the LP above, or return None if HiGHS cannot.

    Parameters
    ----------
    totals : ndarray of shape (proposals, 1 + rows)
        The reward, and the use of each row.
    is_policy : ndarray of shape (proposals,)
        False for loops.
    sizes : ndarray of shape (1 + rows,)
        How large each total typically is. All are positive.
    """
    from toc_opt.solvers.adapters import highs  # a solve with one row needs no HiGHS

    proposals = len(totals)
    rows = len(limits)
    if not rows:
        return _best_alone(totals, is_policy)
    units = _UNIT * sizes
    price_units = units[0] / units[1:]
    scaled, stretch = _scaled(totals, is_policy, limits, units)

    objective = np.concatenate([scaled[:, 0], -high / price_units, low / price_units])
    matrix = np.zeros((rows + 1, len(objective)))
    matrix[:rows] = np.hstack([scaled[:, 1:].T, -np.eye(rows), np.eye(rows)])
    matrix[rows, :proposals] = is_policy
    right_side = np.append(np.zeros(rows), 1.0)
    solver = highs.loaded(
        objective,
        np.zeros(len(objective)),
        np.full(len(objective), np.inf),
        sparse.csr_array(matrix),
        right_side,
        right_side,
    )
    highs.configure(solver, _OPTIONS)
    solver.run()
    solution = solver.getSolution()
    if not (solution.value_valid and solution.dual_valid):
        return None

    point = np.maximum(solution.col_value, 0)
    weights, over, under = np.split(point, [proposals, proposals + rows])
    weights *= stretch / (weights @ is_policy)
    prices = np.maximum(solution.row_dual[:rows], 0) * price_units
    broken = over > _NO_SLACK
    underused = (under > _NO_SLACK) & (low > 0)
    return MasterSolution(weights, weights @ totals, prices, broken, broken | underused)


def _best_alone(totals: FloatArray, is_policy: BoolArray) -> MasterSolution:
    """Return the solution where there are no rows, which needs no LP."""
    best = int(np.where(is_policy, totals[:, 0], -np.inf).argmax())
    weights = np.zeros(len(totals))
    weights[best] = 1.0
    no_rows = np.zeros(0, dtype=bool)
    return MasterSolution(weights, totals[best], np.zeros(0), broken=no_rows, pressed=no_rows)


def _scaled(
    totals: FloatArray, is_policy: BoolArray, limits: FloatArray, units: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the totals as the LP has them, and the factor by which each loop was stretched.

    The policies' weights sum to one, so their totals can be measured from the median reward and
    from the limits. That spends no digits on what they have in common.
    """
    origin = np.append(np.median(totals[is_policy, 0]), limits)
    scaled = (totals - np.outer(is_policy, origin)) / units
    largest = np.maximum(np.abs(scaled).max(axis=1), np.finfo(float).tiny)
    stretch = np.where(is_policy, 1.0, 1 / largest)
    return np.clip(scaled * stretch[:, None], -_LARGEST_ENTRY, _LARGEST_ENTRY), stretch
