"""How large a relaxation of `moments` would be, estimated before anything is built."""

from dataclasses import dataclass
from math import comb

from toc_opt.core.core import Core
from toc_opt.errors import UnsuitableError
from toc_opt.models.moment_algebra import free_counts

MOST_STATES_TOGETHER = 2
"""A moment matrix spans two states at most, so with no more than that it can span them all."""

_MOST_RLT_TERMS = 600_000  # past this, one LP is slower than the methods that split it
_BYTES_PER_TERM = 600  # covers the copies made while building and solving
_GIGABYTE = 1e9
_MOST_BYTES = 4 * _GIGABYTE  # what a laptop can spare
_MOST_CONES = 20_000  # each is handed to the solver separately, at a cost that `terms` leaves out
_TERMS_PER_PRODUCT = 8.0  # of a cut and two probabilities, at about two terms each


@dataclass(frozen=True)
class Size:
    """The estimated size of a relaxation.

    Attributes
    ----------
    terms : float
        The nonzeros of its rows and cones, before like terms are summed.
    cones : float
    dense : float
        The entries of the dense blocks that an interior-point method factorises.
    """

    terms: float
    cones: float
    dense: float


def estimate(core: Core, order: int) -> Size:
    """Return the size of the relaxation; order 0 stands for RLT.

    There are ``comb(n + d, d)`` monomials of degree at most d in n probabilities.
    """
    states = len(core.states)
    pairs = core.pairs
    free = int(free_counts(core).max())
    factors = free + core.shape[1]

    flow_degree = max(2 * order - 1, 1)
    if states <= MOST_STATES_TOGETHER:
        monomials = comb(free * states + flow_degree, flow_degree)
    else:
        monomials = states * comb(free + flow_degree, flow_degree)
    moves = core.transition.nnz * (1 if core.draw is None else pairs / states)
    flow_terms = monomials * moves * (free + 1) / 2
    product_terms = _TERMS_PER_PRODUCT * pairs**2 * factors**2
    row_terms = flow_terms + product_terms
    if order == 0:
        return Size(row_terms, cones=0, dense=0)

    side = comb(min(MOST_STATES_TOGETHER, states) * free + order, order)
    blocks = pairs * max(states - 1, 1)
    cone_terms = float(blocks) * side**2 * pairs / states * order
    localised_per_block = MOST_STATES_TOGETHER * factors if order > 1 else 0
    triangle = side * (side + 1) / 2
    return Size(
        row_terms + cone_terms, cones=blocks * (1 + localised_per_block), dense=blocks * triangle**2
    )


def is_small(core: Core) -> bool:
    """Return whether every product of the first order is worth writing out."""
    return estimate(core, order=0).terms <= _MOST_RLT_TERMS


def check_moment_size(core: Core, order: int) -> None:
    """Refuse at once a relaxation that cannot fit in memory."""
    size = estimate(core, order)
    needed_bytes = size.terms * _BYTES_PER_TERM
    if needed_bytes > _MOST_BYTES or size.cones > _MOST_CONES:
        raise UnsuitableError(
            f"the order-{order} SDP would take about {needed_bytes / _GIGABYTE:.3g} GB "
            f"in {size.cones:,.0f} cones, over the limit of {_MOST_BYTES / _GIGABYTE:g} GB "
            f"or {_MOST_CONES:,} cones; use the backend global"
        )
