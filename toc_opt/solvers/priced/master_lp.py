"""The master LP of column generation. It knows policies only by their totals."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.solvers.adapters import highs
from toc_opt.support.arrays import BoolArray, FloatArray

_UNIT = 1e-3
"""Totals are measured in this share of their size, which makes HiGHS's tolerances rounding."""


@dataclass(frozen=True, eq=False)
class MasterSolution:
    """A weight for each column, and for each row its price and whether it is left `broken`."""

    weights: FloatArray
    prices: FloatArray
    broken: BoolArray


def best_mixture(
    totals: FloatArray, whole: BoolArray, limits: FloatArray, sizes: FloatArray, fines: FloatArray
) -> MasterSolution | None:
    """Return the weights with the most reward, or None if the LP cannot be solved.

    Parameters
    ----------
    totals : ndarray of shape (columns, 1 + rows)
        The reward, and the use of each row.
    whole : ndarray of shape (columns,)
        The policies, whose weights sum to one. The others are loops, with any weight.
    sizes : ndarray of shape (1 + rows,)
        How large each total typically is.
    fines : ndarray of shape (rows,)
        What breaking a row costs, for each unit. No price is higher.
    """
    unit, rows = _UNIT * np.where(sizes > 0, sizes, 1.0), len(limits)
    centre = np.append(np.median(totals[whole, 0]), limits)
    scaled = (totals - np.outer(whole, centre)) / unit
    stretch = np.where(whole, 1.0, 1 / np.maximum(np.abs(scaled).max(axis=1), 1e-300))
    scaled = np.clip(scaled * stretch[:, None], -1e12, 1e12)
    matrix = np.block([[scaled[:, 1:].T, -np.eye(rows)], [whole, np.zeros(rows)]])
    solver = highs.loaded(
        np.append(scaled[:, 0], -fines * unit[1:] / unit[0]),
        np.zeros(matrix.shape[1]),
        np.full(matrix.shape[1], np.inf),
        sparse.csr_array(matrix),
        np.append(np.full(rows, -np.inf), 1.0),
        np.append(np.zeros(rows), 1.0),
    )
    highs.configure(solver, {"presolve": "off"})
    highs.run(solver, 10.0)
    if not (solution := solver.getSolution()).value_valid or not solution.dual_valid:
        return None
    weights, excess = np.split(np.maximum(solution.col_value, 0), [len(totals)])
    weights *= stretch / (weights @ whole)
    prices = np.maximum(solution.row_dual[:rows], 0) * unit[0] / unit[1:]
    return MasterSolution(weights, prices, excess > 1e-9)
