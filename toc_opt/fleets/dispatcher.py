"""Running a fleet's plan in the user's labels. Each call checks all before it changes anything."""

import os
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError, unknown
from toc_opt.fleets.dispatching import ENDED, Engine
from toc_opt.fleets.fleet import MOST_UNITS
from toc_opt.fleets.plan_file import StoredPlan, load_plan
from toc_opt.fleets.ranking import Choice, labels_at
from toc_opt.fleets.results import FleetPlan
from toc_opt.fleets.roster import Roster, UnitId, as_cells, checked_ids, form_of
from toc_opt.fleets.snapshots import OpenAsk, Snapshot
from toc_opt.fleets.step_reading import changed_capacity, moves_taken, signals_in, states_in
from toc_opt.support.arrays import IntArray
from toc_opt.support.files import PathLike
from toc_opt.support.validation import check_count, check_whole
from toc_opt.tables.labels import label_among, listed

if TYPE_CHECKING:
    import pandas as pd

_UNSEEN = -2
"""In place of the state of a unit that has yet to take part in an ask."""


class Dispatcher:
    """Decides at each step which units get which human, and then how each unit acts.

    Call `ask` and then `act` once in every step. The units begin as the plan's, with the ids 0, 1,
    ... in the order of the fleet's file. No capacity is ever exceeded, and a call that is refused
    changes nothing.

    Parameters
    ----------
    plan : FleetPlan or path
    seed : int, optional
        As for `Agent`. A plan draws no lots, so the same calls give the same choices at any seed.
    """

    def __init__(self, plan: FleetPlan | PathLike, seed: int | None = None) -> None:
        check_count("seed", seed, 0)
        self._plan = _as_stored(plan)
        self._capacity = dict(self._plan.capacity)
        names = tuple(kind.name for kind in self._plan.kinds)
        kind = np.repeat(np.arange(len(names)), self._plan.counts)
        self._roster = Roster(names, tuple(range(len(kind))), kind)
        self.reset()

    def __repr__(self) -> str:
        units = f"{len(self._roster):,} units"
        return f"<Dispatcher at step {self.step}: {units}, capacity {self._capacity}>"

    def reset(self) -> None:
        """Begin a new episode for all of today's units, at today's capacity."""
        self._engine = Engine(self._plan.rule, self._roster.kind)
        self._state = np.full(len(self._roster), _UNSEEN)
        self._signal = np.full(len(self._roster), NOBODY)
        self._open_ask: OpenAsk | None = None
        self._choice: Choice | None = None

    @property
    def units(self) -> tuple[UnitId, ...]:
        """The ids of the units, in the order that lists follow."""
        return self._roster.ids

    @property
    def humans(self) -> tuple[str, ...]:
        return tuple(self._capacity)

    @property
    def step(self) -> int:
        """The number of steps that have been completed."""
        return self._engine.step

    @property
    def capacity(self) -> Mapping[str, int]:
        """Each human's most asks in a step. Set it, as in `ask`, to change it from now on."""
        return MappingProxyType(self._capacity)

    @capacity.setter
    def capacity(self, capacity: int | Mapping[str, int]) -> None:
        self._capacity = changed_capacity(self._capacity, capacity)

    @property
    def ranking(self) -> "pd.DataFrame":
        """Each human's queue at the last `ask`, best first, with a row for each open ask.

        The columns are unit, kind, state, human, gain and asked. The gain is what the ask is
        expected to earn or save from this step on. A unit is served by one human at most.
        """
        if self._choice is None:
            raise InputError("there is no ranking yet; call ask first")
        return self._choice.to_frame(self._plan)

    def ask(self, states: Any, *, capacity: int | Mapping[str, int] | None = None) -> Any:
        """Return for each unit the name of the human whom it asks, or None.

        Parameters
        ----------
        states : sequence, mapping by unit, or series or data frame indexed by unit
            Each is a label, or a mapping from factor to value. A frame has the column ``state``,
            or one for each factor. A unit that has ended has its terminal state, or None. The
            answer is a list, a dict or a series, to match.
        capacity : int, or mapping from human to int, optional
            For this step only. Humans who are not named keep theirs.
        """
        self._check_between_steps("ask")
        today = self._capacity if capacity is None else changed_capacity(self._capacity, capacity)
        factors = (name for kind in self._plan.kinds for name in kind.factors.names)
        headings = dict.fromkeys(["state", *factors])
        cells = self._roster.cells("states", states, complete=True, headings=headings)
        state = states_in(cells, self._roster, self._plan.kinds, had_ended=self._state == ENDED)
        usable = [min(asks, len(state)) for asks in today.values()]
        self._open(state, OpenAsk(usable, form_of(states)))
        names = as_cells([*self._capacity, None])
        return self._roster.in_form(form_of(states), "human", names[self._engine.asked[0]])

    def act(self, advice: Any) -> Any:
        """Return each unit's action, or None once it has ended, in the form that `ask` gave.

        Parameters
        ----------
        advice : sequence, mapping by unit, or series indexed by unit
            None for a unit that did not ask, or whose human did not answer. A mapping or a series
            may leave those out. An ask counts against a unit's caps even without an answer.
            A human who only acts, and has no table of advice, has come unless it is False.
        """
        if self._open_ask is None:
            raise InputError("act must follow ask; call ask with this step's states first")
        form = self._open_ask.form
        cells = self._roster.cells("advice", advice, complete=False)
        [asked] = self._engine.asked
        signal = signals_in(cells, self._roster, self._plan.kinds, self.humans, asked)
        [action] = self._engine.act(signal[None])
        self._signal = signal
        self._open_ask = None
        actions = [kind.actions for kind in self._plan.kinds]
        own_actions = np.array([len(own) for own in actions])[self._roster.kind]
        position = np.where(action == ENDED, ENDED, action % own_actions)
        return self._roster.in_form(form, "action", labels_at(actions, self._roster.kind, position))

    def took(self, actions: Any) -> None:
        """Note that some units took other actions than `act` gave, so that beliefs follow suit.

        Parameters
        ----------
        actions : sequence, mapping by unit, or series indexed by unit
            A unit that is left out, or has None, did as it was advised.
        """
        self._check_between_steps("took")
        cells = self._roster.cells("actions", actions, complete=False)
        history = self._engine.history
        moves = moves_taken(cells, self._roster, self._plan.kinds, history.last_move[0])
        self._engine.history = history._replace(last_move=moves[None])

    def belief(self, unit: UnitId) -> dict[str, float]:
        """Return the chance of each hidden value of a unit, in the state that it last showed.

        After `act`, that takes in the step's advice. Where hidden values matter only through the
        advice that they lead to, the chances are those of each piece of advice.

        Parameters
        ----------
        unit : int or str
        """
        position = self._roster.position(unit)
        kind = int(self._roster.kind[position])
        labels = self._plan.kinds[kind]
        seen = self._state[position]
        history = self._engine.history
        if seen == _UNSEEN:
            raise InputError(f"{self._roster.name(position)} has shown no state; call ask first")
        if self._open_ask is None:
            state = history.last_move[0, position] // self._plan.rule.trackers[kind].actions
            followed = history.belief[0, position]
        else:
            state = history.counter[0, position] * len(labels.states) + seen
            followed = self._engine.beliefs[0, position]
        if seen == ENDED or state < 0:
            raise InputError(f"{self._roster.name(position)} has ended, and has no hidden value")
        return labels.belief(state, self._signal[position], followed)

    def join(self, kind: str, unit: UnitId | None = None, count: int = 1) -> list[UnitId]:
        """Add units at the start of their episodes, after the others, and return their ids.

        Parameters
        ----------
        kind : str
            One of the plan's.
        unit : int or str, optional
            The id of a single unit. By default, ids go on from the largest number in use.
        count : int
        """
        self._check_between_steps("join")
        roster = self._roster
        name = label_among(kind, roster.kinds)
        if name not in roster.kinds:
            raise unknown("kind", name, roster.kinds)
        check_whole("count", count)
        if len(roster) + count > MOST_UNITS:
            raise InputError(f"count is {count:,}; a fleet has at most {MOST_UNITS:,} units")
        if unit is not None and count != 1:
            raise InputError(f"unit {unit!r} is one id, and count is {count}; give one of them")
        ids = roster.next_ids(count) if unit is None else [unit]
        self._roster = roster.with_added(roster.kinds.index(name), ids)
        self._engine.join(self._roster.kind[len(roster) :])
        self._state = np.append(self._state, np.full(count, _UNSEEN))
        self._signal = np.append(self._signal, np.full(count, NOBODY))
        return list(self._roster.ids[len(roster) :])

    def leave(self, units: UnitId | Iterable[UnitId]) -> None:
        """Take out one unit or several. The others keep their ids and their order.

        Parameters
        ----------
        units : int or str, or several
        """
        self._check_between_steps("leave")
        staying = np.ones(len(self._roster), dtype=bool)
        staying[[self._roster.position(unit) for unit in listed(units)]] = False
        self._roster = self._roster.only(staying)
        self._engine.keep(np.flatnonzero(staying))
        self._state = self._state[staying]
        self._signal = self._signal[staying]

    def rename(self, ids: Iterable[UnitId]) -> None:
        """Give the units your own ids, such as serial numbers.

        Parameters
        ----------
        ids : sequence of int or str, or mapping from each present id to its new one
        """
        self._check_between_steps("rename")
        roster = self._roster
        new_ids = checked_ids(roster.cells("ids", ids, complete=True))
        self._roster = Roster(roster.kinds, new_ids, roster.kind)

    def snapshot(self) -> dict[str, Any]:
        """Return all that the dispatcher holds, even after an `ask`, as plain data for JSON."""
        held = Snapshot(
            step=self.step,
            capacity=self._capacity,
            roster=self._roster,
            history=self._engine.history,
            state=self._state,
            signal=self._signal,
            open_ask=self._open_ask,
        )
        return held.to_dict(self._plan)

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Carry on from a `snapshot` of a dispatcher with the same plan.

        Parameters
        ----------
        snapshot : mapping
        """
        held = Snapshot.from_dict(snapshot, self._plan)
        self._engine = Engine(
            self._plan.rule, held.roster.kind, history=held.history, step=held.step
        )
        self._capacity = held.capacity
        self._roster = held.roster
        self._state = held.state
        self._signal = held.signal
        self._open_ask = None
        self._choice = None
        if held.open_ask is not None:
            self._open(held.state, held.open_ask)

    def _open(self, state: IntArray, open_ask: OpenAsk) -> None:
        """Make the asks of a step."""
        engine = self._engine
        [asked] = engine.ask(state[None], np.array(open_ask.capacity))
        self._choice = Choice(self._roster, state, engine.gains[0], engine.priority[0], asked)
        self._state = state
        self._signal = np.full(len(state), NOBODY)
        self._open_ask = open_ask

    def _check_between_steps(self, call: str) -> None:
        if self._open_ask is not None:
            raise InputError(
                f"the last ask has had no act; before {call}, call act, with None where no advice "
                "came"
            )


def _as_stored(plan: Any) -> StoredPlan:
    stored = getattr(plan, "stored", plan)
    if isinstance(stored, StoredPlan):
        return stored
    if isinstance(plan, str | os.PathLike):
        return load_plan(plan)
    raise InputError(
        f"Dispatcher: plan is of type {type(plan).__name__}; expected what plan_fleet returns, or "
        "the path of a plan's file"
    )
