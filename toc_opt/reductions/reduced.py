"""A core after a list of reductions, and the way back for its policies.

To add a reduction, write a function from a core to a simpler one with the same optimum, and list
it in `for_solving`. If it keeps the states and actions, wrap it in `same_policies`. Otherwise have
it return its `WayBack` as well, as `with_counter` does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.layers import folded
from toc_opt.core.policy import Policy, with_the_rest_alone
from toc_opt.reductions.counters import (
    Cap,
    Counter,
    needs_counter,
    with_counter,
    with_zero_caps_closed,
)
from toc_opt.reductions.reaching import without_idle_loops
from toc_opt.reductions.summing import summed_out
from toc_opt.tables.factors import Factors


class WayBack(Protocol):
    """Turns a policy of a reduced core into one of the core that was reduced."""

    def lift(self, policy: Policy) -> Policy: ...


Reduction: TypeAlias = Callable[[Core], tuple[Core, WayBack | None]]


def same_policies(simplify: Callable[[Core], Core]) -> Reduction:
    """Return a reduction that needs no way back, since its policies carry over unchanged."""
    return lambda core: (simplify(core), None)


@dataclass(frozen=True)
class _FactorsRestored:
    factors: Factors

    def lift(self, policy: Policy) -> Policy:
        return policy.but(factors=self.factors)


def without_factors(factors: Factors) -> Reduction:
    """Return the way back alone: a core knows nothing of the factors that its policies need."""
    return lambda core: (core, _FactorsRestored(factors))


def _summed_out_unless_fresh(core: Core) -> Core:
    """Sum out once more: what persisted may no longer matter, given the counts."""
    return core if core.fresh else summed_out(core)


def counting(horizon: int | None, caps: Sequence[Cap], *, sum_out: bool) -> list[Reduction]:
    """Return the reductions that put the horizon and the caps into the state.

    With `sum_out`, hidden values that make no difference go first, so that they are not copied.
    """
    reductions = [same_policies(partial(with_zero_caps_closed, caps=caps))]
    if sum_out:
        reductions.append(same_policies(summed_out))
    if needs_counter(horizon, caps):
        reductions.append(partial(with_counter, horizon=horizon, caps=caps))
        if sum_out:
            reductions.append(same_policies(_summed_out_unless_fresh))
    return reductions


def for_solving(horizon: int | None, caps: Sequence[Cap]) -> list[Reduction]:
    """Return the reductions that come before every backend, in their order."""
    return [*counting(horizon, caps, sum_out=True), same_policies(without_idle_loops)]


@dataclass(frozen=True, eq=False)
class Reduced:
    """The `core` that some reductions leave, and their `ways_back`, in the order of applying."""

    core: Core
    ways_back: tuple[WayBack, ...]

    @classmethod
    def of(cls, core: Core, reductions: Sequence[Reduction]) -> "Reduced":
        ways_back = []
        for reduction in reductions:
            core, way_back = reduction(core)
            if way_back is not None:
                ways_back.append(way_back)
        return cls(core, tuple(ways_back))

    @property
    def counter(self) -> Counter | None:
        """The counter of steps and asks that is part of the state, if there is one."""
        counters = [way_back for way_back in self.ways_back if isinstance(way_back, Counter)]
        return counters[0] if counters else None

    def lift(self, policy: Policy) -> Policy:
        """Return a policy of the reduced core as one of the given core, just as a file holds it."""
        policy = folded(self.core, policy).but(asks=with_the_rest_alone(policy.asks))
        for way_back in reversed(self.ways_back):
            policy = way_back.lift(policy)
        return policy

    def policy(self, table: PolicyTable) -> Policy:
        """Return a table of the reduced core as a policy of the given core."""
        core = self.core
        actions = core.actions * core.layers
        # A counter's lift puts the given states in the place of its own, which are many.
        states = () if self.counter else tuple(core.states.names)
        return self.lift(Policy.table(states, core.queries, actions, table.ask, table.act))
