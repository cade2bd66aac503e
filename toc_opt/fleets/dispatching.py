"""The engine that runs a rule by position, for any number of independent copies of a fleet.

Each step has two halves. `Engine.ask` updates the beliefs, finds what each ask gains, and fills
the capacity. `Engine.act` takes the signals, and chooses the actions. The simulation and the
public dispatcher both run this engine, so the plan's value is that of what users get.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.fleets.tracking import NO_MOVE, Tracker
from toc_opt.fleets.units import NO_HUMAN
from toc_opt.fleets.values import UnitValues
from toc_opt.policies.quotas import filled, margins
from toc_opt.support.arrays import FloatArray, IntArray

ENDED = -1
"""In place of the state or the action of a unit whose episode is over."""

_GAIN_ROUNDING = 1e-12
"""A gain below this share of the unit's value is rounding, and no reason to ask."""

_PRICE_PRECISION = 0.02
"""An ask is worth its price if it gains all but this share. The marginal ones gain it exactly."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DispatchRule:
    """A way to share out asks. Under every order, only asks that gain something are made.

    Attributes
    ----------
    order : str
        Who goes first. Under "gain", those who gain most. Under "fixed", those that are worth
        their price, in the order of the units, and then the others by gain. Under "first_come",
        those who have wanted an ask for longest. Under "rota", only those whose turn it is may
        ask, and under "never" none.
    prices : ndarray of shape (steps, humans)
        The last row holds for ever after.
    trackers, values : tuple
        One for each kind.
    """

    order: str
    prices: FloatArray
    trackers: tuple[Tracker, ...]
    values: tuple[UnitValues, ...]


class History(NamedTuple):
    """All that is remembered of each unit, in arrays of shape (copies, units, ...).

    Attributes
    ----------
    belief
        At its last action, padded to the widest kind's.
    counter
        The value of the counter of its horizon and caps.
    last_move
        As `Tracker` numbers them, or `NO_MOVE`.
    waited
        The steps for which it has wanted an ask in vain.
    """

    belief: FloatArray
    counter: IntArray
    last_move: IntArray
    waited: IntArray

    @classmethod
    def blank(cls, copies: int, units: int, width: int) -> "History":
        return cls(
            belief=np.zeros((copies, units, width)),
            counter=np.zeros((copies, units), dtype=int),
            last_move=np.full((copies, units), NO_MOVE),
            waited=np.zeros((copies, units), dtype=int),
        )


class _Cohort(NamedTuple):
    """The running units of one kind at this step, by flat position among copies and units."""

    tracker: Tracker
    values: UnitValues
    members: IntArray | slice
    state: IntArray
    belief: FloatArray


class Engine:
    """Runs a rule. It draws no random numbers, and only `act` changes what it remembers.

    Parameters
    ----------
    kind : ndarray of shape (units,)
        The position of each unit's kind in the rule.
    history, step
        Where to go on from.

    Attributes
    ----------
    gains, priority : ndarray of shape (copies, units, humans)
        What each ask gained at the last `ask`, or minus infinity if it was closed, and what
        ranked it.
    asked : ndarray of shape (copies, units)
    """

    def __init__(
        self,
        rule: DispatchRule,
        kind: IntArray,
        copies: int = 1,
        *,
        history: History | None = None,
        step: int = 0,
    ) -> None:
        self.rule = rule
        self.step = step
        self._width = max(tracker.width for tracker in rule.trackers)
        self._enrol(np.asarray(kind), history or History.blank(copies, len(kind), self._width))

    def _enrol(self, kind: IntArray, history: History) -> None:
        self.kind = kind
        self.history = History._make(map(np.ascontiguousarray, history))
        self._cohorts: list[_Cohort] = []
        flat_kind = np.tile(kind, len(history.counter))
        kinds = range(len(self.rule.trackers))
        self._members = [np.flatnonzero(flat_kind == own) for own in kinds]

    def join(self, kind: IntArray) -> None:
        """Add units of these kinds after the others."""
        new = History.blank(len(self.history.counter), len(kind), self._width)
        parts = (np.concatenate(both, axis=1) for both in zip(self.history, new, strict=True))
        self._enrol(np.append(self.kind, kind), History._make(parts))

    def keep(self, units: IntArray) -> None:
        """Keep only these units, in this order."""
        self._enrol(self.kind[units], History._make(part[:, units] for part in self.history))

    @property
    def beliefs(self) -> FloatArray:
        """The beliefs at the last `ask`, of shape (copies, units, width)."""
        beliefs = np.zeros((self.history.counter.size, self._width))
        for cohort in self._cohorts:
            beliefs[cohort.members, : cohort.tracker.width] = cohort.belief
        return beliefs.reshape(self.history.belief.shape)

    def ask(self, states: IntArray, capacity: IntArray) -> IntArray:
        """Return the human whom each unit asks, or `NO_HUMAN`.

        Parameters
        ----------
        states : ndarray of shape (copies, units)
            Positions among the states of each unit's problem, or `ENDED`.
        capacity : ndarray of shape (humans,) or (copies, humans)
        """
        capacity = capacity.reshape(-1, capacity.shape[-1]).T + np.zeros(len(states), dtype=int)
        self._cohorts = list(self._seen(states.ravel()))
        gains = np.full((len(capacity), states.size), -np.inf)
        for cohort in self._cohorts:
            for human, gain in self._gains(cohort):
                gains[human, cohort.members] = gain
        gains = gains.reshape(len(capacity), *states.shape)
        preference, priority = self._ranked(gains, capacity)
        self.gains = gains.transpose(1, 2, 0)
        self.priority = priority.transpose(1, 2, 0)
        self.asked = filled(preference, priority, capacity)
        return self.asked

    def act(self, signals: IntArray, taken: IntArray | None = None) -> IntArray:
        """Return each unit's action in its core, or `ENDED`, and go on to the next step.

        Parameters
        ----------
        signals : ndarray of shape (copies, units)
            A unit that asked may have heard silence. It has still asked, for its caps and moves.
        taken : ndarray of shape (copies, units), optional
            The action of its problem that a unit takes whatever is best, or a negative number.
        """
        shape = signals.shape
        heard = signals.ravel()
        asked = self.asked.ravel()
        belief = np.zeros((signals.size, self._width))
        counter = self.history.counter.flatten()
        last_move = np.full(signals.size, NO_MOVE)
        actions = np.full(signals.size, ENDED)
        for tracker, values, members, state, prior in self._cohorts:
            signal = heard[members]
            action = values.best_action(self.step, state, prior, signal)
            if taken is not None or tracker.minds_query:
                query = tracker.query(asked[members])
                counter[members] = tracker.counter_after[counter[members], query]
                action = action % tracker.layered_action.shape[1]
                if taken is not None:
                    imposed = taken.ravel()[members]
                    action = np.where(imposed < 0, action, imposed)
                action = tracker.layered_action[query, action]
            actions[members] = action
            belief[members, : tracker.width] = tracker.heard(prior, state, signal)
            last_move[members] = state * tracker.actions + action
        in_vain = (self.asked == NO_HUMAN) & (self.gains > 0).any(axis=2)
        self.history = History(
            belief=belief.reshape(*shape, self._width),
            counter=counter.reshape(shape),
            last_move=last_move.reshape(shape),
            waited=(self.history.waited + 1) * in_vain,
        )
        self.step += 1
        return actions.reshape(shape)

    def _seen(self, states: IntArray) -> Iterator[_Cohort]:
        """Yield the units of each kind that are still running, with their beliefs updated."""
        counter = self.history.counter.ravel()
        last_move = self.history.last_move.ravel()
        belief = self.history.belief.reshape(-1, self._width)
        running = (states != ENDED) & (counter >= 0)
        all_running = running.all()
        kinds = zip(self.rule.trackers, self.rule.values, self._members, strict=True)
        for tracker, values, everyone in kinds:
            positions = everyone if all_running else everyone[running[everyone]]
            if not len(positions):
                continue
            members = _as_slice(positions)
            state = counter[members] * tracker.seen_states + states[members]
            before = belief[members, : tracker.width]
            after = tracker.arrived(before, last_move[members], state)
            yield _Cohort(tracker, values, members, state, after)

    def _gains(self, cohort: _Cohort) -> Iterator[tuple[int, FloatArray]]:
        """Yield each human whom a cohort knows, and what each unit gains by asking them."""
        if self.rule.order == "never":
            return
        tracker = cohort.tracker
        worth = cohort.values.signal_worth(self.step, cohort.state, cohort.belief)
        rounding = _GAIN_ROUNDING * np.abs(worth[NOBODY])
        for query, human in enumerate(tracker.query_human.tolist()):
            if human != NO_HUMAN:
                gain = (tracker.signal_query == query) @ worth - worth[NOBODY]
                gain[np.abs(gain) <= rounding] = 0.0
                yield human, np.where(tracker.open_query[cohort.state, query], gain, -np.inf)

    def _ranked(self, gains: FloatArray, capacity: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return how the units rank the humans, and how the humans rank the units."""
        rule = self.rule
        units = gains.shape[2]
        wanted = np.where(gains > 0, gains, -np.inf)
        if rule.order == "first_come":
            return wanted, np.broadcast_to(self.history.waited.astype(float), gains.shape)
        if rule.order == "rota":
            first_turn = self.step * capacity + capacity.cumsum(axis=0) - capacity
            on_turn = (np.arange(units) - first_turn[:, :, None]) % units < capacity[:, :, None]
            return np.where(on_turn, wanted, -np.inf), wanted
        prices = rule.prices[min(self.step, len(rule.prices) - 1)]
        net, margin = margins(wanted, prices, capacity)
        if rule.order == "fixed":
            worth_price = wanted >= (1 - _PRICE_PRECISION) * prices[:, None, None]
            top = wanted.max(initial=0.0) * np.linspace(3, 2, units)
            return net, np.where(worth_price, top, margin)
        return net, margin


def _as_slice(positions: IntArray) -> IntArray | slice:
    """Return rising positions as a slice if they are consecutive, which spares copies."""
    first = int(positions[0])
    last = int(positions[-1])
    return slice(first, last + 1) if last - first + 1 == len(positions) else positions
