"""Bringing a table within the constraints, by the least change that will do.

The remedies are tried from the cheapest: asking less, Newton's method on the rows, and an ascent
that stops as soon as it is feasible. A repair heeds no deadline, since it is what makes the answer
of a search that ran out of time usable. Its work is counted instead.
"""

from contextlib import suppress

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import completed
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint
from toc_opt.core.tolerances import REPAIR_TOLERANCE, RESTORE_TOLERANCE
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.local.asks import gain_from_asks, optional_asks, with_asks_scaled
from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.support.work import CALL_WORK

_ASK_MARGIN = 1e-14
"""Asks are kept so far inside their limits, so that a share never prints as over its budget."""

_ROUNDING_EXCESS = 1e-10
"""An excess below this is a linear solve's rounding, and to first order any cut removes it."""

_OVERSHOOT = 4.0
"""A cut for rounding aims at so many times the excess, to be done in one evaluation."""

_CLOSE_INSIDE = 1e-11
_NARROWEST_BRACKET = 1e-12
_MOST_BRACKETINGS = 40
"""The search for a factor ends this near the limit, at this width, or after so many trials."""

_NEWTON_REACH = 1e-3
"""From a larger excess, the linearised rows are not trusted without a trust region."""

_RADIUS_PER_EXCESS = 1e3
"""The first box of the ascent: small, yet wide enough to reach a limit along a weak gradient."""

_ASCENT_WORK = 1e9
"""What the ascent may spend on its steps, and again on pivots: each about a second's worth."""

_PASSES_PER_STREAM = 40
_CALLS_PER_STREAM = 1_000
"""For the reward and each row: about how often a step goes over the problem, and calls NumPy."""

_WORK_PER_PIVOT_COLUMN = 40
"""The rows of the limits are dense, so a pivot goes over all the choices, many times."""

_FEWEST_STEPS = 2
"""One step finds a move, and the next evaluates it."""


def worst_excess(evaluation: Evaluation) -> float:
    """Return how far a table is beyond what a backend accepts, or at most zero if it is not."""
    excesses = (
        evaluation.excess(constraint) - _allowed_excess(constraint)
        for constraint in evaluation.core.constraints
    )
    return max(excesses, default=0.0)


def _allowed_excess(constraint: Constraint) -> float:
    if not _limits_asks(constraint):
        return REPAIR_TOLERANCE
    return -_ASK_MARGIN if constraint.limit > 0 else 0.0


def _limits_asks(constraint: Constraint) -> bool:
    return constraint.side > 0 and constraint.amount.by_query is not None


def _near_enough(evaluation: Evaluation) -> bool:
    """Return whether a table will do where it cannot be scaled to just inside its limits."""
    return worst_excess(evaluation) <= REPAIR_TOLERANCE


def repaired(core: Core, table: PolicyTable, visits: FloatArray | None = None) -> Evaluation | None:
    """Return the evaluation of the table, or of one near it that keeps the constraints.

    Raises
    ------
    NoValueError
        If the table has no value.
    """
    if core.deterministic:
        return _without_least_useful_asks(Evaluation(core, table.likeliest()))
    evaluation = Evaluation(core, table, visits)
    excess = worst_excess(evaluation)
    if excess <= 0:
        return evaluation
    if fewer := _with_fewer_asks(evaluation, excess):
        return fewer
    if excess <= REPAIR_TOLERANCE:
        return evaluation
    from toc_opt.solvers.local.restoring import restored

    if excess < _NEWTON_REACH:
        nearby = restored(evaluation)
        if _near_enough(nearby):
            return nearby
    evaluation = restored(Evaluation(core, _climbed_to_limits(core, table, excess)))
    return evaluation if _near_enough(evaluation) else None


def _climbed_to_limits(core: Core, table: PolicyTable, excess: float) -> PolicyTable:
    """Return the table at which an ascent is first feasible, or else runs out of work."""
    from toc_opt.solvers.local.ascent import Ascent
    from toc_opt.solvers.local.improvement import MOST_STEPS

    choices = table.ask.size + table.act.size
    stream_work = _PASSES_PER_STREAM * (core.moves.nnz + choices) + _CALLS_PER_STREAM * CALL_WORK
    step_work = (1 + len(core.rows)) * stream_work
    most_steps = int(np.clip(_ASCENT_WORK / step_work, _FEWEST_STEPS, MOST_STEPS))
    most_pivots = _ASCENT_WORK / (_WORK_PER_PIVOT_COLUMN * choices)
    ascent = Ascent(core, Deadline(), most_pivots=most_pivots)
    radius = min(1.0, _RADIUS_PER_EXCESS * excess)
    return ascent.climb(table, radius, tolerance=np.inf, most_steps=most_steps) or table


def _with_fewer_asks(over: Evaluation, excess: float) -> Evaluation | None:
    """Scale down the asks in as few states as will do, if only limits on asks are broken."""
    core = over.core
    broken = (own for own in core.constraints if over.excess(own) > REPAIR_TOLERANCE)
    if not all(_limits_asks(constraint) for constraint in broken):
        return None
    optional = optional_asks(core, over.table)
    already_random = optional & (over.table.ask[:, NOBODY] > 0)
    groups = [already_random]
    if excess < _ROUNDING_EXCESS:
        busiest = np.arange(len(optional)) == (over.state_asks * optional).argmax()
        groups.append(optional & busiest)
    groups.append(optional)
    for states in groups:
        with suppress(NoValueError):
            if states.any() and (fewer := _scaled_to_limits(over, states)):
                return fewer
    return None


def _scaled_to_limits(over: Evaluation, states: BoolArray) -> Evaluation | None:
    """Scale down the asks in some states until the constraints just hold.

    The factor is found by regula falsi. Halving the excess at the end of the bracket that stays put
    keeps both ends moving, as in the Illinois method.
    """

    def scaled(factor: float) -> Evaluation:
        return Evaluation(over.core, with_asks_scaled(over.table, states, factor), like=over)

    high = 1.0
    high_excess = worst_excess(over)
    if high_excess < _ROUNDING_EXCESS:
        share_of_asks = over.state_asks[states].sum() / (over.asks or 1.0)
        cut = _OVERSHOOT * high_excess + RESTORE_TOLERANCE
        nearby = scaled(1 - cut / share_of_asks if cut < share_of_asks else 0.0)
        if worst_excess(nearby) <= 0:
            return nearby

    low = 0.0
    best = scaled(low)
    low_excess = worst_excess(best)
    if low_excess > 0:
        return None
    for _ in range(_MOST_BRACKETINGS):
        if worst_excess(best) > -_CLOSE_INSIDE or high - low < _NARROWEST_BRACKET:
            break
        to_root = (high - low) * low_excess / (low_excess - high_excess)
        middle = low + to_root * (1 - _NARROWEST_BRACKET)  # a root itself may round to outside
        trial = scaled(middle)
        excess = worst_excess(trial)
        if excess <= 0:
            best = trial
            low = middle
            low_excess = excess
            high_excess /= 2
        else:
            high = middle
            high_excess = excess
            low_excess /= 2
    return best


def _without_least_useful_asks(evaluation: Evaluation) -> Evaluation | None:
    """Give up as few of a deterministic table's asks as will do, by bisection on their number."""
    if _near_enough(evaluation):
        return evaluation
    core = evaluation.core
    table = completed(evaluation)
    asking = np.flatnonzero(optional_asks(core, table))
    least_useful_first = asking[np.argsort(gain_from_asks(evaluation, table)[asking])]

    def without_first(count: int) -> Evaluation | None:
        states = np.zeros(len(core.states), dtype=bool)
        states[least_useful_first[:count]] = True
        try:
            fewer = Evaluation(core, with_asks_scaled(table, states, 0.0))
            return fewer if _near_enough(fewer) else None
        except NoValueError:
            return None

    best = None
    too_few = 0
    enough = len(asking) + 1
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        if trial := without_first(count):
            best = trial
            enough = count
        else:
            too_few = count
    return best
