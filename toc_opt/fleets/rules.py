"""The ways of dispatching that a plan chooses among, and those that it is set against.

An index can be stuck for ever on units that go round a cycle, each of which is passed over just
when it needs help. Serving those that are worth their price in a fixed order is not: the first
units follow the relaxation's own policy, and then ever more do (the ID policy of Hong, Xie, Chen
and Wang 2024). Which does better, and at which prices, is for a simulation to say.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.fleets.backups import Backups, Stage, Steady, Terms
from toc_opt.fleets.dispatching import DispatchRule
from toc_opt.fleets.units import UnitModel
from toc_opt.fleets.values import UnitValues
from toc_opt.support.arrays import FloatArray, IntArray, ratio
from toc_opt.support.parallel import Found, Item, results_in_order

_FEWEST_VECTORS = 8
_MOST_VECTORS = 24
_VECTORS_OF_A_FLEET = 24_000
"""A step's time grows with the units times the vectors of a state and a signal. So those share this
number, within the limits. A gain is a small difference of values, which few vectors blur."""

_EFFORT_OF_A_FLEET = 8
"""The kinds share this effort for the values that a plan chooses among. Each gets at least 1."""

_MOST_STAGED_ENTRIES = 20_000
"""A kind has values of its own for as many early steps as fit in this at the fewest vectors, which
keeps plans small."""

_FEW_ASKS = 10
_CHANCE_OF_ONE_ASK = 0.25
"""A human with few asks has a queue even if they suffice on average, which no price shows. So one
rule plans on being served with this chance by a human with one ask, and more surely by others."""

_RISE = 1.4
_MOST_RISES = 12
_LEAST_SCALE = 0.2
"""Prices are raised by this factor at a time, starting from at least this share of a usual gain."""


class _Unsolved(NamedTuple):
    backups: Backups
    steady: None = None


class _Solved(NamedTuple):
    """A kind, with its steady values at the last terms that were tried."""

    backups: Backups
    steady: Steady


_Kind = _Unsolved | _Solved


def candidates(
    units: Sequence[UnitModel],
    by_step: FloatArray,
    deadline: Deadline | None = None,
    *,
    capacity: IntArray | None = None,
    executor: Executor | None = None,
) -> list[DispatchRule]:
    """Return the rules that may be best, the likeliest first.

    Parameters
    ----------
    by_step : ndarray of shape (steps, humans)
        The bound's price of an ask at each step. The last row holds for ever after.
    capacity : ndarray of shape (humans,), optional
        With it, prices that are too low for this capacity are raised, and queues are allowed for.
    executor : concurrent.futures.Executor, optional
        Solves the kinds. The result does not depend on it.
    """
    deadline = deadline or Deadline()
    effort = max(_EFFORT_OF_A_FLEET / len(units), 1.0)
    kinds: Sequence[_Kind] = _for_each(partial(_unsolved, effort=effort), units, deadline, executor)
    trackers = tuple(kind.backups.tracker for kind in kinds)
    if capacity is not None and any(tracker.width > 1 for tracker in trackers):
        surcharge, kinds = _surcharge(kinds, by_step, capacity, deadline, executor)
        by_step = by_step + surcharge

    def values(chance: FloatArray) -> tuple[UnitValues, ...]:
        work = partial(_priced_values, by_step=by_step, chance=chance, most=_vector_count(units))
        return tuple(_for_each(work, kinds, deadline, executor))

    surely = np.ones(by_step.shape[1])
    by_gain = DispatchRule(order="gain", prices=by_step, trackers=trackers, values=values(surely))
    found = [by_gain, replace(by_gain, order="fixed")]
    if capacity is not None and ((capacity > 0) & (capacity <= _FEW_ASKS)).any():
        chance = 1 - (1 - _CHANCE_OF_ONE_ASK) / np.sqrt(np.maximum(capacity, 1))
        found.append(replace(by_gain, values=values(chance)))
    return found


def baselines(
    units: Sequence[UnitModel],
    capacity: IntArray,
    deadline: Deadline | None = None,
    *,
    executor: Executor | None = None,
) -> dict[str, DispatchRule]:
    """Return never asking, a rota, and first come, first served.

    Under each, a unit acts as well as it can given the chance that it gets an ask that it wants.
    """
    deadline = deadline or Deadline()
    turns = np.minimum(np.asarray(capacity) / max(sum(unit.count for unit in units), 1), 1.0)
    free = np.zeros(len(turns))

    def solved(kinds: Sequence[_Kind], chance: FloatArray) -> list[_Solved]:
        return _for_each(partial(_solved, prices=free, chance=chance), kinds, deadline, executor)

    on_rota = solved(_for_each(_unsolved, units, deadline, executor), turns)
    demand = sum(_demand(kind.backups, kind.steady.stage, len(turns)) for kind in on_rota)
    served = np.minimum(ratio(capacity, demand, otherwise=turns), 1.0)
    by_order = {
        "never": solved(on_rota, 0 * turns),
        "rota": on_rota,
        "first_come": solved(on_rota, served),
    }
    most = _vector_count(units)
    return {
        order: DispatchRule(
            order=order,
            prices=free[None, :],
            trackers=tuple(kind.backups.tracker for kind in kinds),
            values=tuple(_kept(kind.backups, [kind.steady.stage], most) for kind in kinds),
        )
        for order, kinds in by_order.items()
    }


def _for_each(
    work: Callable[[Item, Deadline], Found],
    kinds: Sequence[Item],
    deadline: Deadline,
    executor: Executor | None,
) -> list[Found]:
    """Return every kind's result. Those that the clock left out get a rough one, made here."""
    found = list(results_in_order(work, kinds, deadline, executor if len(kinds) > 1 else None))
    return found + [work(kind, deadline) for kind in kinds[len(found) :]]


def _vector_count(units: Sequence[UnitModel]) -> int:
    size = max(sum(unit.count for unit in units), 1)
    return min(max(_VECTORS_OF_A_FLEET // size, _FEWEST_VECTORS), _MOST_VECTORS)


def _unsolved(unit: UnitModel, deadline: Deadline, *, effort: float = 1.0) -> _Unsolved:
    return _Unsolved(Backups(unit, deadline, effort=effort))


def _solved(kind: _Kind, deadline: Deadline, *, prices: FloatArray, chance: FloatArray) -> _Solved:
    terms = _terms(kind.backups.unit, prices, chance)
    return _Solved(kind.backups, kind.backups.steady(terms, deadline, kind.steady))


def _demand(kind: Backups, stage: Stage, humans: int) -> FloatArray:
    """Return roughly how many of a kind's units want each human at a step, at no price."""
    unit = kind.unit
    gain = kind.gains(stage, np.zeros(len(unit.query_human)))[1]
    wanted = unit.query_human[gain.argmax(axis=1)]
    shares = (wanted[:, :, None] == np.arange(humans)).mean(axis=1)
    return np.asarray(unit.count * kind.visits @ shares)


def _priced_values(
    solved: _Kind, deadline: Deadline, *, by_step: FloatArray, chance: FloatArray, most: int
) -> UnitValues:
    """Return a kind's values by backward induction, from the steady ones at the last prices."""
    kind = solved.backups
    unit = kind.unit
    states, points, width = kind.points.shape
    entries = states * unit.core.shape[1] * min(points, _FEWEST_VECTORS) * width
    rows = 1 + _MOST_STAGED_ENTRIES // entries
    by_step = _shortened(by_step, rows, unit.core.criterion.discount)
    stages = [kind.steady(_terms(unit, by_step[-1], chance), deadline, solved.steady).stage]
    for prices in by_step[-2:0:-1]:
        stages.append(kind.stage(kind.before_asking(stages[-1], _terms(unit, prices, chance))))
    return _kept(kind, stages[::-1], most)


def _terms(unit: UnitModel, prices: FloatArray, chance: FloatArray) -> Terms:
    """Return a unit's terms, given each human's price and chance of serving one who would pay."""
    return Terms(price=unit.by_query(prices), chance=unit.by_query(chance))


def _surcharge(
    kinds: Sequence[_Kind],
    by_step: FloatArray,
    capacity: IntArray,
    deadline: Deadline,
    executor: Executor | None,
) -> tuple[FloatArray, Sequence[_Kind]]:
    """Return what to add to each human's prices, and the kinds as they were solved on the way.

    Hints stand in for asks, so the bound's prices may be too low for units that get none. They are
    raised for as long as that lowers the Lagrangian of the units' own values, which is convex.
    That has one price for all steps, whose best may lie anywhere among the right prices by step.
    So only a fall beyond the highest of them shows that they are too low.
    """
    units = [kind.backups.unit for kind in kinds]
    average = units[0].core.criterion.average
    steps = 1.0 if average else max(unit.core.criterion.most_steps for unit in units)
    prices = by_step.max(axis=0)
    best = np.zeros(len(prices))
    if not np.isfinite(steps):
        return best, kinds

    def lagrangian(raised: FloatArray, start: Sequence[_Kind]) -> tuple[float, list[_Solved]]:
        work = partial(_solved, prices=raised, chance=np.ones(len(raised)))
        solved = _for_each(work, start, deadline, executor)
        earned = sum(kind.backups.unit.count * kind.steady.value for kind in solved)
        return float(earned + steps * capacity @ raised), solved

    least, kinds = lagrangian(prices, kinds)
    usual_gain = max(kind.steady.usual_gain for kind in kinds)
    scale = np.maximum(prices, _LEAST_SCALE * usual_gain)
    for rises in range(1, _MOST_RISES + 1):
        surcharge = scale * (_RISE**rises - 1)
        value, solved = lagrangian(prices + surcharge, kinds)
        if value >= least or deadline.passed:
            break
        best = surcharge
        least = value
        kinds = solved
    return best, kinds


def _shortened(by_step: FloatArray, rows: int, discount: float) -> FloatArray:
    """Return at most so many rows of prices. The last is the discounted mean of the rest."""
    if len(by_step) <= rows:
        return by_step
    rest = by_step[rows - 1 :]
    weights = discount ** np.arange(len(rest), dtype=float)
    if discount < 1:
        weights[-1] /= 1 - discount
    return np.vstack([by_step[: rows - 1], np.average(rest, axis=0, weights=weights)])


def _kept(kind: Backups, stages: Sequence[Stage], most: int) -> UnitValues:
    """Return the values with at most so many vectors for each state and signal.

    The first is the best at the usual belief. Each next one raises the sum over the points most.
    """
    vectors = np.stack([stage.vectors for stage in stages])
    action = np.stack([stage.action for stage in stages])
    scores = vectors @ kind.points.transpose(0, 2, 1)[:, None]
    chosen = [np.zeros((*action.shape[:3], 1), dtype=int)]
    reached = scores[:, :, :, :1]
    while len(chosen) < most:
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
