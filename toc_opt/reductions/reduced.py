"""The reductions in the order in which they apply."""

from collections.abc import Sequence
from dataclasses import dataclass

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.policy import Policy, with_the_rest_alone
from toc_opt.reductions.counters import Cap, Counter, held_to
from toc_opt.reductions.reaching import reachable_only, surely_ending
from toc_opt.reductions.summing import summed_out


@dataclass(frozen=True, eq=False)
class Reduced:
    """The simplest `core` that has the optimum of the `given` one, and the way back."""

    given: Core
    core: Core
    counter: Counter | None

    @classmethod
    def of(cls, given: Core, horizon: int | None, caps: Sequence[Cap]) -> "Reduced":
        core = given
        for cap in (cap for cap in caps if cap.most == 0):
            core = held_to(core, ~cap.counted)
        core = summed_out(core)
        if counter := Counter.of(core, horizon, caps):
            core = counter.apply(core) if core.fresh else summed_out(counter.apply(core))
        if core.criterion.average:
            core = reachable_only(core)
        elif core.criterion.open_ended:
            core = surely_ending(core)
        return cls(given, core, counter)

    def lift(self, policy: Policy) -> Policy:
        """Return a policy of the reduced core as one of the given core, just as a file holds it."""
        policy = policy.but(asks=with_the_rest_alone(policy.asks))
        return self.counter.lift(policy, self.given) if self.counter else policy

    def policy(self, table: PolicyTable) -> Policy:
        """Return a table of the reduced core as a policy of the given core."""
        core = self.core
        actions = core.actions * (core.shape[2] // len(core.actions))
        # A counter's lift puts the given states in the place of its own, which are many.
        states = () if self.counter else tuple(core.states.names)
        return self.lift(Policy.table(states, core.queries, actions, table.ask, table.act))
