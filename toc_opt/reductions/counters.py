"""The horizon and hard caps: a counter goes into the state, and comes back as memory.

A *value* of the counter is the step, and for each cap the asks that it has counted so far. The
counted core has a copy of each state for each value, in which the queries that would break a cap
are closed. The next value depends on the query, while moves depend only on the action, so there is
a *layer* of actions for each kind of query, and a signal opens only its own layer. Where the core
has such layers already, queries are of one kind if they are counted alike and share a layer.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.chains.copies import OVER
from toc_opt.chains.graph import reachable
from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.policy import Policy
from toc_opt.core.policy_arrays import MemoryParts
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint, Stream, constraint_name
from toc_opt.reductions.memory import with_memory
from toc_opt.support.arrays import BoolArray, IntArray, csr, entry_rows, scale_rows
from toc_opt.support.overtime import checkpoint
from toc_opt.tables.table import Labels

_CELLS_PER_STATE = 20
"""What a counted state is charged against the limit on cells, which allows 5 million of them."""


@dataclass(frozen=True, eq=False)
class Cap:
    """At most so many of the `counted` queries, in an episode or in each block of `every` steps."""

    human: str
    counted: BoolArray
    most: int
    every: int | None = None

    @property
    def name(self) -> str:
        return constraint_name("cap", self.human)

    @property
    def counting(self) -> str:
        """What it counts, in words."""
        whom = f" of {self.human}" if self.human else ""
        block = f" in this block of {self.every}" if self.every else ""
        return f"asks{whom} so far{block}"


def _counted_caps(horizon: int | None, caps: Sequence[Cap]) -> list[Cap]:
    """Return the caps that need a count: not those of zero, nor those that no episode can break."""
    return [cap for cap in caps if 0 < cap.most < min(cap.every or math.inf, horizon or math.inf)]


def needs_counter(horizon: int | None, caps: Sequence[Cap]) -> bool:
    """Return whether anything has to be counted."""
    return horizon is not None or bool(_counted_caps(horizon, caps))


def counter_shape(horizon: int | None, caps: Sequence[Cap]) -> tuple[int, ...]:
    """Return the number of steps that a counter tells apart, and then of each cap's counts."""
    caps = _counted_caps(horizon, caps)
    period = horizon or math.lcm(*(cap.every or 1 for cap in caps))
    return (period, *(cap.most + 1 for cap in caps))


@dataclass(frozen=True)
class _StateLabels(Sequence[str]):
    """The labels ``state@value``, of which there can be millions. Each is made when it is read."""

    states: Sequence[str]
    values: Sequence[str]

    def __len__(self) -> int:
        return len(self.states) * len(self.values)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(self[one] for one in range(len(self))[at])
        value, state = divmod(at, len(self.states))
        return f"{self.states[state]}@{self.values[value]}"

    def __iter__(self) -> Iterator[str]:
        return (f"{state}@{value}" for value in self.values for state in self.states)


@dataclass(frozen=True, eq=False)
class Counter:
    """The values of the step and of the counts of asks that can occur. The first is the start.

    Attributes
    ----------
    names : tuple of str
        The label of each value.
    after : ndarray of shape (values, layers)
        The next value, or `OVER`, after a query of each layer.
    layer : ndarray of shape (queries,)
        Queries share a layer if the same caps count them, and they share one in the core.
    within : ndarray of shape (values, queries)
        Which queries keep every cap.
    counts : dict
        Each thing that is counted, in words, and its count at each value.
    states, actions
        The labels of the core that is counted, which a lifted policy has again.
    """

    names: tuple[str, ...]
    after: IntArray
    layer: IntArray
    within: BoolArray
    horizon: int | None
    counts: dict[str, IntArray]
    states: Labels
    actions: tuple[str, ...]

    @classmethod
    def of(cls, core: Core, horizon: int | None, caps: Sequence[Cap]) -> "Counter":
        """Return the counter for a core. One that would make it too large is refused."""
        caps = _counted_caps(horizon, caps)
        shape = counter_shape(horizon, caps)
        layer, increments = _layers(caps, core)
        check_counted_size(core, horizon, caps)

        digits = np.indices(shape).reshape(len(shape), -1)
        step = digits[0]
        after = _next_values(digits, shape, caps, increments)
        over = np.broadcast_to(step[:, None] + 1 == horizon, after.shape)
        value = np.arange(len(step))
        links = csr(~over, value[:, None], after, (len(value), len(value)))
        occurs = reachable(links, value == 0)
        renumbered = np.cumsum(occurs) - 1
        after = np.where(over, OVER, renumbered[after])[occurs]
        digits = digits[:, occurs]

        within = np.ones((len(after), len(core.queries)), dtype=bool)
        for cap, count in zip(caps, digits[1:], strict=True):
            within &= (count[:, None] < cap.most) | ~cap.counted
        names, counts = _described(digits, horizon, caps, period=shape[0])
        return cls(names, after, layer, within, horizon, counts, core.states, core.actions)

    def apply(self, core: Core) -> Core:
        """Return the core with a copy of each state for each value, labelled ``state@value``."""
        values = len(self.names)
        value, state = np.divmod(np.arange(values * len(core.states)), len(core.states))
        start = np.eye(1, values)[0]
        signal_layer = self.layer[core.queries.of_signal]
        layers, first_signal = np.unique(signal_layer, return_index=True)
        copied = core.layered_action[first_signal]
        after = self.after[value]
        counted = with_memory(core, value, state, after, start, layer_actions=copied).core

        action_layer = np.repeat(layers, len(core.actions))
        in_own_layer = action_layer == signal_layer[:, None]
        counted = replace(
            counted,
            states=Labels(np.arange(len(state)), _StateLabels(core.states.tolist(), self.names)),
            open_action=counted.open_action & in_own_layer,
            signal_layer=signal_layer if signal_layer.any() else None,
        )
        checkpoint()
        counted = _held_to(counted, self.within[value])
        return counted if self.horizon is None else timed(counted, core, self.horizon)

    def lift(self, policy: Policy) -> Policy:
        """Return a policy of the counted core as one that remembers the value beside its own."""
        values = len(self.names)
        actions = len(self.actions)
        choices = policy.choices
        signals = len(policy.queries.of_signal)
        node_value, node_state = np.divmod(policy.node_state, len(self.states))

        memories = [
            f"{own},{value}" if own else value for own in policy.memories for value in self.names
        ]
        parts = [MemoryParts(own, value) for own in policy.memories for value in self.names]
        final_memory = len(memories)
        if self.horizon is not None:
            only_steps = len(memories) == self.horizon
            memories.append(str(self.horizon) if only_steps else "end")
            parts.append(parts[0]._replace(counts=memories[-1]))
        start = np.zeros(len(memories))
        start[: len(policy.start) * values : values] = policy.start

        node, signal = np.divmod(entry_rows(choices), signals)
        next_own = choices.indices // actions
        next_value = self.after[node_value[node], self.layer[policy.queries.of_signal[signal]]]
        next_memory = np.where(
            next_value == OVER, final_memory, next_own * np.int64(values) + next_value
        )
        columns = next_memory * actions + choices.indices % actions
        shape = (choices.shape[0], len(memories) * actions)
        return policy.but(
            states=tuple(self.states.names),
            actions=self.actions,
            memories=tuple(memories),
            memory_parts=tuple(parts),
            start=start,
            node_memory=policy.node_memory * np.int64(values) + node_value,
            node_state=node_state,
            choices=csr(choices.data, entry_rows(choices), columns, shape),
            horizon=self.horizon,
        )


def _layers(caps: Sequence[Cap], core: Core) -> tuple[IntArray, IntArray]:
    """Return the layer of each query, and what each layer adds to each count (layers, caps)."""
    counted = np.array([cap.counted for cap in caps], dtype=int).reshape(-1, len(core.queries))
    counted_by_any = counted.any(axis=0)
    by_query = np.vstack([counted_by_any, core.query_layer, counted]).T
    by_layer, layer = np.unique(by_query, axis=0, return_inverse=True)
    return layer.ravel(), by_layer[:, 2:]


def check_counted_size(core: Core, horizon: int | None, caps: Sequence[Cap]) -> None:
    """Refuse a horizon and caps whose counter would make a core too large."""
    shape = counter_shape(horizon, caps)
    _, increments = _layers(_counted_caps(horizon, caps), core)
    layers = len(increments)
    has_caps = len(shape) > 1
    if horizon is None:
        what = "the caps"
    elif has_caps:
        what = "the horizon and the caps"
    else:
        what = "the horizon"
    values = math.prod(shape)
    check_size(
        f"states times {what}, at {_CELLS_PER_STATE} cells each,",
        _CELLS_PER_STATE * values * len(core.states),
    )
    cells = max(core.says.size, math.prod(core.shape) // core.layers)
    check_size(f"choices times {what}", values * layers * cells)


def _next_values(
    digits: IntArray, shape: tuple[int, ...], caps: Sequence[Cap], increments: IntArray
) -> IntArray:
    """Return the next value by (value, layer). `digits` has the step and each count, by value."""
    next_step = digits[0][:, None] + 1
    next_digits = [np.tile(next_step % shape[0], len(increments))]
    for cap, count, increment in zip(caps, digits[1:], increments.T, strict=True):
        next_count = np.minimum(count[:, None] + increment, cap.most)
        if cap.every is not None:
            next_count = np.where(next_step % cap.every == 0, 0, next_count)
        next_digits.append(next_count)
    return np.asarray(np.ravel_multi_index(tuple(next_digits), shape))


def _described(
    digits: IntArray, horizon: int | None, caps: Sequence[Cap], *, period: int
) -> tuple[tuple[str, ...], dict[str, IntArray]]:
    """Return `Counter.names`, such as ``step=3,asks=1`` or just ``3``, and `Counter.counts`."""
    step = digits[0]
    columns = {}
    counts = {}
    if horizon is not None or period > 1:
        columns["step=" if caps else ""] = step
        counts["steps so far" if horizon else f"steps so far in this block of {period}"] = step
    for cap, count in zip(caps, digits[1:], strict=True):
        columns[f"asks[{cap.human}]=" if cap.human else "asks="] = count
        counts[cap.counting] = count
    return _names(columns), counts


def _names(columns: dict[str, IntArray]) -> tuple[str, ...]:
    """Return a name for each row of some columns, in which each number follows its prefix."""
    texts = []
    for prefix, column in columns.items():
        checkpoint()
        words = [f"{prefix}{number}" for number in range(column.max() + 1)]
        texts.append(np.array(words, dtype=object)[column].tolist())
    checkpoint()
    return tuple(map(",".join, zip(*texts, strict=True)))


def with_counter(core: Core, horizon: int | None, caps: Sequence[Cap]) -> tuple[Core, Counter]:
    """Return the counted core, and the counter that lifts its policies."""
    counter = Counter.of(core, horizon, caps)
    return counter.apply(core), counter


def with_zero_caps_closed(core: Core, caps: Sequence[Cap]) -> Core:
    """Return the core without the queries that a cap of zero counts."""
    for cap in caps:
        if cap.most == 0:
            core = _held_to(core, ~cap.counted)
    return core


def timed(core: Core, before: Core, horizon: int) -> Core:
    """Return a core that ends after `horizon` steps, with the criterion that this gives it."""
    steps = None
    if not before.ending.nnz:
        steps = float(before.initial.sum()) * _discounted_steps(before.criterion.discount, horizon)
    criterion = replace(before.criterion, longest=horizon, steps=steps)
    return replace(core, criterion=criterion, terminal=(*before.terminal, f"@{horizon}"))


def _discounted_steps(discount: float, horizon: int) -> float:
    """Return ``(1 - discount**horizon) / (1 - discount)``, with its digits near a discount of 1."""
    if discount == 1:
        return horizon
    if discount == 0:
        return 1.0
    return -math.expm1(horizon * math.log(discount)) / (1 - discount)


def _held_to(core: Core, within: BoolArray) -> Core:
    """Return the core without the (state, query) choices that would break a cap.

    Where that leaves a state that must ask with nobody to ask, a constraint keeps policies out.
    """
    open_query = core.open_query & within
    stuck = np.asarray(~open_query.any(axis=1))
    if not stuck.any():
        return replace(core, open_query=open_query)
    open_query[stuck, NOBODY] = True
    steps_stuck = Stream(by_query=stuck[:, None].astype(float))
    never_stuck = Constraint("must_ask", "", steps_stuck, 0.0)
    if core.criterion.average:  # a passing visit would not count
        core = _never_left(core, stuck)
    return replace(core, open_query=open_query, constraints=(*core.constraints, never_stuck))


def _never_left(core: Core, states: BoolArray) -> Core:
    """Return the core in which every move from these states stays where it is."""
    actions = core.shape[2]
    stays = np.repeat(states[core.pair_state], actions)
    own_landing = np.repeat(core.landing, actions)[stays]
    loops = csr(1.0, np.flatnonzero(stays), own_landing, core.transition.shape)
    others = scale_rows(core.transition, (~stays).astype(float))
    return replace(core, moves=others + loops)
