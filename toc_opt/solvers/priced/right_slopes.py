"""What one more unit of each limit is worth, where the multipliers are not unique.

The optimum is concave in the limits, and its multipliers are its supergradients. Its slope to the
right in one limit, with the others held, is therefore that row's least multiplier (Rockafellar,
Convex Analysis, Theorem 23.4):

    price[i] = min { multipliers[i] : the multipliers are optimal }

The curve has only one slope a hair to the right of a kink. So the master is given that limit a hair
looser, and its multiplier is taken once no response to it improves on the mixture.

Each row's least may come from other multipliers. Two limits that say the same both have the price
zero, since neither is of use without the other. So prices report, and only multipliers steer.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.solvers.priced.master import AnyProposal, RestrictedMaster
from toc_opt.support.arrays import BoolArray, FloatArray

HAIR = 1e-6
"""As a share of a row's size: far above the rounding of its total, and too little to matter."""

LEAST_SIZE = 1e-3
"""No total is scaled as if smaller than this share of one step's amount times the steps."""

_CLEAR_MOVE = 10 * HAIR
"""A row with more room than this share is slack, and a smaller move may be a solver's noise."""

_FIRST_RADIUS = 0.1
"""In unit prices. The least multiplier may be far from the first, so the box starts wide."""

_MOST_ROUNDS = 200
"""For one row. A response about halves the error, so this is only a guard against cycling."""


class Prices(NamedTuple):
    """Optimal multipliers of all the rows together, and each row's own slope to the right."""

    multipliers: FloatArray
    slopes: FloatArray


def least_sizes(core: Core, steps: float) -> FloatArray:
    """Return how large the reward and each row's total are taken to be at least."""
    amounts = [core.reward_range.finest, *(row.stream.largest for row in core.rows)]
    return np.asarray(LEAST_SIZE * steps * np.array(amounts))


def _binding_rows(room: FloatArray, multipliers: FloatArray, sizes: FloatArray) -> BoolArray:
    """Return the rows that have no room left, or a multiplier that is more than noise.

    `sizes` are those of the reward, and then of each row's total.
    """
    is_full = room <= _CLEAR_MOVE * sizes[1:]
    is_charged = multipliers * sizes[1:] > _CLEAR_MOVE * sizes[0]
    return np.asarray(is_full | is_charged)


def unique_prices(
    multipliers: FloatArray, *, room: FloatArray, moves: FloatArray, sizes: FloatArray
) -> Prices | None:
    """Return the multipliers as prices, if the optimum's own random choices show them unique.

    A move that can be made either way earns just what the multipliers charge for it. If such moves
    span the binding rows, those equations have one solution.

    Parameters
    ----------
    room : ndarray of shape (rows,)
        Each limit less what the optimum uses of it.
    moves : ndarray of shape (moves, rows)
        The change in each row's total, under changes of policy that can be made either way.
    """
    binding = _binding_rows(room, multipliers, sizes)
    charged = np.where(binding, multipliers, 0.0)
    if not charged.any():  # no multiplier is less than zero
        return Prices(charged, charged)
    scaled = (moves / sizes[1:])[:, binding]
    if len(scaled) and np.linalg.matrix_rank(scaled, tol=_CLEAR_MOVE) == binding.sum():
        return Prices(charged, charged)
    return None


def right_slopes(
    proposals: Sequence[AnyProposal],
    respond: Callable[[FloatArray], Iterable[AnyProposal]],
    multipliers: FloatArray,
    *,
    limits: FloatArray,
    sizes: FloatArray,
    deadline: Deadline,
    least_gain: float = 0.0,
) -> Prices | None:
    """Return the prices, or None if the search for one fails or the time runs out.

    Parameters
    ----------
    proposals : sequence
        Some mixture of them is optimal.
    respond : callable
        From multipliers to proposals with much ``reward - multipliers @ use``.
    multipliers : ndarray of shape (rows,)
        Optimal ones, or a guess. A row whose multiplier is zero is not looked into.
    least_gain : float
        A response that beats the mixture by less is no improvement.
    """
    known = list(proposals)
    slopes = np.where(multipliers > 0, np.inf, 0.0)
    for row in range(len(limits)):
        if slopes[row] == 0:
            continue
        looser = limits.copy()
        looser[row] += HAIR * sizes[1 + row]
        master = RestrictedMaster[AnyProposal](looser, sizes, multipliers, radius=_FIRST_RADIUS)
        master.proposals = known  # each row's search adds to them
        settled = settled_multipliers(master, respond, deadline, least_gain=least_gain)
        if settled is None:
            return None
        multipliers = settled
        slopes[row] = multipliers[row]
        slopes[multipliers == 0] = 0.0
    return Prices(multipliers, slopes)


def settled_multipliers(
    master: RestrictedMaster[AnyProposal],
    respond: Callable[[FloatArray], Iterable[AnyProposal]],
    deadline: Deadline,
    *,
    least_gain: float,
) -> FloatArray | None:
    """Return the master's multipliers, once no response to them improves on its mixture."""
    multipliers = None
    for solution in master.rounds(respond, _MOST_ROUNDS, least_gain=least_gain):
        if deadline.passed:
            return None
        if solution.unhindered:
            multipliers = solution.prices
    return multipliers


def mixture_moves(proposals: Sequence[AnyProposal], weights: FloatArray) -> FloatArray:
    """Return how each row's total changes if a proposal's weight in a mixture is doubled."""
    uses = np.array([proposal.use for proposal in proposals])
    is_policy = np.array([not proposal.loop for proposal in proposals])
    policy_use = (weights * is_policy) @ uses
    return np.asarray(weights[:, None] * (uses - np.outer(is_policy, policy_use)))
