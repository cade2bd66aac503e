"""One kind of unit by position, as the bound, the values and the simulation see it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.core.core import Core
from toc_opt.fleets.fleet import Kind
from toc_opt.problems.constraints import caps_of
from toc_opt.reductions.reduced import Reduced, counting
from toc_opt.support.arrays import FloatArray, IntArray

NO_HUMAN = -1
"""In place of a human's position, where nobody is asked."""


@dataclass(frozen=True, eq=False, kw_only=True)
class UnitModel:
    """A kind of unit, without the budgets that the fleet's capacity replaces.

    A horizon or a cap is a counter in the state of `core`, which the unit's own asks determine.
    So state ``s`` of the core is state ``s % len(states)`` of the problem, at the counter's value
    ``s // len(states)``. Likewise its action ``x`` is the problem's ``x % len(core.actions)``.

    Attributes
    ----------
    states : tuple of str
        The labels of the problem's states, without the terminal ones.
    query_human : ndarray of shape (queries,)
        The position of each query's human among the fleet's, or `NO_HUMAN`.
    counter_after : ndarray of shape (values, queries)
        The counter's next value, which is negative once the horizon is reached. It starts at zero.
    """

    name: str
    count: int
    states: tuple[str, ...]
    core: Core
    query_human: IntArray
    counter_after: IntArray

    @classmethod
    def of(cls, kind: Kind, humans: Sequence[str]) -> "UnitModel":
        """Return a kind's model in a fleet with these humans."""
        problem = kind.problem
        caps = caps_of(problem.rules, problem.queries)
        reductions = counting(problem.rules.horizon, caps, sum_out=True)
        reduced = Reduced.of(problem.core.constrained([]), reductions)
        counter = reduced.counter
        if counter is None:
            counter_after = np.zeros((1, len(problem.queries)), dtype=int)
        else:
            counter_after = counter.after[:, counter.layer]
        position = {name: human for human, name in enumerate(humans)}
        asked = [position.get(name, NO_HUMAN) for name in problem.humans]
        return cls(
            name=kind.name,
            count=kind.count,
            states=problem.states,
            core=reduced.core,
            query_human=np.array([NO_HUMAN, *asked]),
            counter_after=counter_after,
        )

    def by_query(self, by_human: FloatArray) -> FloatArray:
        """Return amounts by the fleet's humans, on the last axis, by query. Nobody's is zero."""
        return np.where(self.query_human == NO_HUMAN, 0.0, by_human[..., self.query_human])
