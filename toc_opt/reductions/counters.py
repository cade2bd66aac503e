"""The horizon and hard caps: a counter goes into the state, and comes back as memory."""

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
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint, Stream
from toc_opt.reductions.memory import with_memory
from toc_opt.support.arrays import BoolArray, IntArray, csr, entry_rows, scale_rows
from toc_opt.support.overtime import checkpoint
from toc_opt.tables.table import Labels


@dataclass(frozen=True, eq=False)
class Cap:
    """At most so many of the `counted` queries, in an episode or in each block of `every` steps."""

    human: str
    counted: BoolArray
    most: int
    every: int | None = None

    @property
    def name(self) -> str:
        return f"cap[{self.human}]" if self.human else "cap"

    @property
    def counting(self) -> str:
        whom = f" of {self.human}" * bool(self.human)
        return f"asks{whom} so far" + f" in this block of {self.every}" * bool(self.every)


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


def timed(core: Core, before: Core, horizon: int) -> Core:
    """Return a core that ends after `horizon` steps, with the criterion that this gives it."""
    discount, steps = before.criterion.discount, None
    if not before.ending.nnz:
        lasting = (
            horizon
            if discount == 1
            else -math.expm1(horizon * math.log(max(discount, 1e-300))) / (1 - discount)
        )
        steps = float(before.initial.sum()) * lasting
    criterion = replace(before.criterion, longest=horizon, steps=steps)
    return replace(core, criterion=criterion, terminal=(*before.terminal, f"@{horizon}"))


@dataclass(frozen=True, eq=False)
class Counter:
    """The values of the step and of the counts of asks that can occur. The first is the start.

    Attributes
    ----------
    after : ndarray of shape (values, layers)
        The next value, or `OVER`, after a query of each layer.
    layer : ndarray of shape (queries,)
        Queries that the same caps count share a layer.
    within : ndarray of shape (values, queries)
        Which queries keep every cap.
    counts : dict
        Each thing that is counted, in words, and its count at each value.
    """

    names: tuple[str, ...]
    after: IntArray
    layer: IntArray
    within: BoolArray
    horizon: int | None
    counts: dict[str, IntArray]

    @classmethod
    def of(cls, core: Core, horizon: int | None, caps: Sequence[Cap]) -> "Counter | None":
        """Return the counter, or None if nothing needs counting. One too large is refused."""
        caps = [
            cap for cap in caps if 0 < cap.most < min(cap.every or math.inf, horizon or math.inf)
        ]
        if not caps and horizon is None:
            return None
        clock = horizon or math.lcm(*(cap.every or 1 for cap in caps))
        shape = (clock, *(cap.most + 1 for cap in caps))
        what = " and ".join(["the horizon"] * (horizon is not None) + ["the caps"] * bool(caps))
        check_size(
            f"states times {what}, at 20 cells each,", 20 * math.prod(shape) * len(core.states)
        )
        counted = np.array([cap.counted for cap in caps], dtype=int).reshape(-1, len(core.queries))
        kinds, layer = np.unique(
            np.vstack([counted.any(axis=0), counted]).T, axis=0, return_inverse=True
        )
        cells = max(core.says.size, math.prod(core.shape))
        check_size(f"choices times {what}", math.prod(shape) * len(kinds) * cells)
        step, *counts = np.indices(shape).reshape(len(shape), -1, 1)
        within = np.ones((len(step), len(core.queries)), dtype=bool)
        digits = [np.tile((step + 1) % clock, len(kinds))]
        for cap, count, adds in zip(caps, counts, kinds.T[1:], strict=True):
            within &= (count < cap.most) | ~cap.counted
            kept = True if cap.every is None else (step + 1) % cap.every > 0
            digits.append(np.minimum(count + adds, cap.most) * kept)
        after = np.ravel_multi_index(tuple(digits), shape)
        over = np.broadcast_to(step + 1 == horizon, after.shape)
        every = np.arange(len(step))
        met = reachable(csr(~over, every[:, None], after, (len(step),) * 2), every == 0)
        columns = [("step", step)] * (clock > 1 or horizon is not None)
        columns += [
            (f"asks[{cap.human}]" if cap.human else "asks", count)
            for cap, count in zip(caps, counts, strict=True)
        ]
        texts = [
            [f"{name}={n}" if caps else str(n) for n in x[met, 0].tolist()] for name, x in columns
        ]
        words = ["steps so far" if horizon else f"steps so far in this block of {clock}"]
        words = words[: len(columns) - len(caps)] + [cap.counting for cap in caps]
        return cls(
            tuple(map(",".join, zip(*texts, strict=True))),
            np.where(over, OVER, (np.cumsum(met) - 1)[after])[met],
            layer.ravel(),
            within[met],
            horizon,
            {word: count[met, 0] for word, (_, count) in zip(words, columns, strict=True)},
        )

    def apply(self, core: Core) -> Core:
        """Return the core with a copy of each state for each value, labelled ``state@value``."""
        value, state = np.divmod(np.arange(len(self.names) * len(core.states)), len(core.states))
        start = np.eye(1, len(self.names))[0]
        product = with_memory(core, value, state, self.after[value], start).core
        layer, names = self.layer[core.queries.of_signal], core.states.tolist()
        own = np.repeat(np.arange(self.after.shape[1]), core.shape[2]) == layer[:, None]
        product = replace(
            product,
            states=Labels(np.arange(len(state)), _StateLabels(names, self.names)),
            open_action=product.open_action & own,
            signal_layer=layer if layer.any() else None,
        )
        checkpoint()
        product = held_to(product, self.within[value])
        return product if self.horizon is None else timed(product, core, self.horizon)

    def lift(self, policy: Policy, core: Core) -> Policy:
        """Return a policy of the counted core as one of `core`, which remembers the value."""
        values, actions, rows = len(self.names), len(core.actions), policy.choices
        value, state = np.divmod(policy.node_state, len(core.states))
        own, layer = np.divmod(rows.indices // actions, self.after.shape[1])
        after = self.after[value[entry_rows(rows) // core.shape[1]], layer]
        memories = [f"{m},{v}" if m else v for m in policy.memories for v in self.names]
        then = np.where(after == OVER, len(memories), own * np.int64(values) + after)
        memories += (
            []
            if self.horizon is None
            else [str(self.horizon) if len(memories) == self.horizon else "end"]
        )
        start = np.zeros(len(memories))
        start[: len(policy.start) * values : values] = policy.start
        columns = then * actions + rows.indices % actions
        return policy.but(
            states=tuple(core.states.names),
            actions=core.actions,
            memories=tuple(memories),
            start=start,
            node_memory=policy.node_memory * np.int64(values) + value,
            node_state=state,
            choices=csr(
                rows.data, entry_rows(rows), columns, (rows.shape[0], len(memories) * actions)
            ),
            horizon=self.horizon,
        )


def held_to(core: Core, within: BoolArray) -> Core:
    """Return the core without the (state, query) choices that would break a cap.

    Where that leaves a state that must ask with nobody to ask, a constraint keeps policies out.
    """
    open_query = core.open_query & within
    if not (stuck := ~open_query.any(axis=1)).any():
        return replace(core, open_query=open_query)
    open_query[stuck, NOBODY] = True
    unmet = Constraint(
        "must_ask", "", Stream(by_query=np.reshape(stuck, (-1, 1)).astype(float)), 0.0
    )
    if core.criterion.average:  # a passing visit would not count, so such a state is never left
        rows = np.repeat(np.asarray(stuck)[core.pair_state], core.shape[2])
        staying = csr(
            1.0,
            np.flatnonzero(rows),
            np.repeat(core.landing, core.shape[2])[rows],
            core.transition.shape,
        )
        core = replace(core, moves=scale_rows(core.transition, (~rows).astype(float)) + staying)
    return replace(core, open_query=open_query, constraints=(*core.constraints, unmet))
