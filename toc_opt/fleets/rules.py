"""The ways of dispatching that a plan chooses among, and those that it is set against.

An index can be stuck for ever on units that go round a cycle, each of which is passed over just
when it needs help. Serving those that are worth their price in a fixed order is not: the first
units follow the relaxation's own policy, and then ever more do (the ID policy of Hong, Xie, Chen
and Wang 2024). Which does better, and at which prices, is for a simulation to say.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.fleets.backups import Backups, Stage, Terms
from toc_opt.fleets.dispatching import DispatchRule
from toc_opt.fleets.units import UnitModel
from toc_opt.fleets.values import UnitValues
from toc_opt.support.arrays import FloatArray, IntArray, ratio

_MOST_VECTORS = 8
"""A state and a signal keep so many vectors. A step's time grows with them."""

_MOST_STAGED_ENTRIES = 20_000
"""A kind has vectors of its own for as many early steps as fit in this, to keep plans small."""

_FEW_ASKS = 10
_CHANCE_OF_ONE_ASK = 0.25
"""A human with few asks has a queue even if they suffice on average, which no price shows. So one
rule plans on being served with this chance by a human with one ask, and more surely by others."""

_RISE = 1.4
_MOST_RISES = 12
_LEAST_SCALE = 0.2
"""Prices are raised by this factor at a time, starting from at least this share of a usual gain."""


def candidates(
    units: Sequence[UnitModel],
    by_step: FloatArray,
    deadline: Deadline | None = None,
    *,
    capacity: IntArray | None = None,
) -> list[DispatchRule]:
    """Return the rules that may be best, the likeliest first.

    Parameters
    ----------
    by_step : ndarray of shape (steps, humans)
        The bound's price of an ask at each step. The last row holds for ever after.
    capacity : ndarray of shape (humans,), optional
        With it, prices that are too low for this capacity are raised, and queues are allowed for.
    """
    deadline = deadline or Deadline()
    kinds = [Backups(unit, deadline) for unit in units]
    if capacity is not None and any(kind.tracker.width > 1 for kind in kinds):
        by_step = by_step + _surcharge(kinds, by_step, capacity, deadline)
    surely = np.ones(by_step.shape[1])
    by_gain = DispatchRule(
        order="gain",
        prices=by_step,
        trackers=tuple(kind.tracker for kind in kinds),
        values=tuple(_priced_values(kind, by_step, surely) for kind in kinds),
    )
    found = [by_gain, replace(by_gain, order="fixed")]
    if capacity is not None and ((capacity > 0) & (capacity <= _FEW_ASKS)).any():
        chance = 1 - (1 - _CHANCE_OF_ONE_ASK) / np.sqrt(np.maximum(capacity, 1))
        wary = tuple(_priced_values(kind, by_step, chance) for kind in kinds)
        found.append(replace(by_gain, values=wary))
    return found


def baselines(
    units: Sequence[UnitModel], capacity: IntArray, deadline: Deadline | None = None
) -> dict[str, DispatchRule]:
    """Return never asking, a rota, and first come, first served.

    Under each, a unit acts as well as it can given the chance that it gets an ask that it wants.
    """
    kinds = [Backups(unit, deadline or Deadline()) for unit in units]
    turns = np.minimum(np.asarray(capacity) / max(sum(unit.count for unit in units), 1), 1.0)

    def stages(chance: FloatArray) -> list[Stage]:
        return [_stage_at_chance(kind, chance) for kind in kinds]

    on_rota = stages(turns)
    demand = sum(
        _demand(kind, stage, len(turns)) for kind, stage in zip(kinds, on_rota, strict=True)
    )
    served = np.minimum(ratio(capacity, demand, otherwise=turns), 1.0)
    by_order = {"never": stages(0 * turns), "rota": on_rota, "first_come": stages(served)}
    return {
        order: DispatchRule(
            order=order,
            prices=np.zeros((1, len(turns))),
            trackers=tuple(kind.tracker for kind in kinds),
            values=tuple(_kept(kind, [stage]) for kind, stage in zip(kinds, own, strict=True)),
        )
        for order, own in by_order.items()
    }


def _stage_at_chance(kind: Backups, chance: FloatArray) -> Stage:
    return kind.steady(_terms(kind.unit, np.zeros(len(chance)), chance)).stage


def _demand(kind: Backups, stage: Stage, humans: int) -> FloatArray:
    """Return roughly how many of a kind's units want each human at a step, at no price."""
    unit = kind.unit
    gain = kind.gains(stage, np.zeros(len(unit.query_human)))[1]
    wanted = unit.query_human[gain.argmax(axis=1)]
    shares = (wanted[:, :, None] == np.arange(humans)).mean(axis=1)
    return np.asarray(unit.count * kind.visits @ shares)


def _priced_values(kind: Backups, by_step: FloatArray, chance: FloatArray) -> UnitValues:
    """Return a kind's values by backward induction, from the steady ones at the last prices."""
    unit = kind.unit
    states, points, width = kind.points.shape
    entries = states * unit.core.shape[1] * min(points, _MOST_VECTORS) * width
    rows = 1 + _MOST_STAGED_ENTRIES // entries
    by_step = _shortened(by_step, rows, unit.core.criterion.discount)
    stages = [kind.steady(_terms(unit, by_step[-1], chance)).stage]
    for prices in by_step[-2:0:-1]:
        stages.append(kind.stage(kind.before_asking(stages[-1], _terms(unit, prices, chance))))
    return _kept(kind, stages[::-1])


def _terms(unit: UnitModel, prices: FloatArray, chance: FloatArray) -> Terms:
    """Return a unit's terms, given each human's price and chance of serving one who would pay."""
    return Terms(price=unit.by_query(prices), chance=unit.by_query(chance))


def _surcharge(
    kinds: Sequence[Backups], by_step: FloatArray, capacity: IntArray, deadline: Deadline
) -> FloatArray:
    """Return what to add to each human's prices, where the bound has given units hints.

    Hints stand in for asks, so the bound's prices may be too low for units that get none. They are
    raised for as long as that lowers the Lagrangian of the units' own values, which is convex.
    """
    criterion = kinds[0].unit.core.criterion
    steps = 1.0 if criterion.average else max(each.unit.core.criterion.most_steps for each in kinds)
    prices = _shortened(by_step, 1, criterion.discount)[0]
    if not np.isfinite(steps):
        return np.zeros(len(prices))

    def lagrangian(surcharge: FloatArray) -> tuple[float, float]:
        """Return it, and the size of a usual gain."""
        raised = prices + surcharge
        solved = [kind.steady(_terms(kind.unit, raised, np.ones(len(raised)))) for kind in kinds]
        counts = [kind.unit.count for kind in kinds]
        earned = np.dot(counts, [each.value for each in solved])
        return earned + steps * capacity @ raised, max(each.usual_gain for each in solved)

    best = np.zeros(len(prices))
    least, usual_gain = lagrangian(best)
    scale = np.maximum(prices, _LEAST_SCALE * usual_gain)
    for rises in range(1, _MOST_RISES + 1):
        surcharge = scale * (_RISE**rises - 1)
        value, _ = lagrangian(surcharge)
        if value >= least or deadline.passed:
            break
        best = surcharge
        least = value
    return best


def _shortened(by_step: FloatArray, rows: int, discount: float) -> FloatArray:
    """Return at most so many rows of prices. The last is the discounted mean of the rest."""
    if len(by_step) <= rows:
        return by_step
    rest = by_step[rows - 1 :]
    weights = discount ** np.arange(len(rest), dtype=float)
    if discount < 1:
        weights[-1] /= 1 - discount
    return np.vstack([by_step[: rows - 1], np.average(rest, axis=0, weights=weights)])


def _kept(kind: Backups, stages: Sequence[Stage]) -> UnitValues:
    """Return the values with a few vectors for each state and signal.

    The first is the best at the usual belief. Each next one raises the sum over the points most.
    """
    vectors = np.stack([stage.vectors for stage in stages])
    action = np.stack([stage.action for stage in stages])
    scores = vectors @ kind.points.transpose(0, 2, 1)[:, None]
    chosen = [np.zeros((*action.shape[:3], 1), dtype=int)]
    reached = scores[:, :, :, :1]
    while len(chosen) < _MOST_VECTORS:
        rise = np.maximum(scores - reached, 0).sum(axis=4)
        if not rise.any():
            break
        chosen.append(rise.argmax(axis=3)[..., None])
        reached = np.maximum(reached, np.take_along_axis(scores, chosen[-1][..., None], axis=3))
    kept = np.concatenate(chosen, axis=3)
    return UnitValues(
        vectors=np.take_along_axis(vectors, kept[..., None], axis=3),
        action=np.take_along_axis(action, kept, axis=3),
    )
