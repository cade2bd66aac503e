"""The arrays that a policy consists of.

A *node* is one memory value in one state. A policy has a rule for each of its nodes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toc_opt.core.queries import Queries
from toc_opt.core.solve_record import SolveRecord
from toc_opt.support.arrays import FloatArray, IntArray, Sparse
from toc_opt.tables.factors import Factors
from toc_opt.tables.table import Labels


class MemoryParts(NamedTuple):
    """What one memory value consists of.

    Attributes
    ----------
    own : str
        What the policy has chosen to remember.
    counts : str
        What a cap or a horizon has counted. It is the whole name where a file does not tell.
    """

    own: str
    counts: str


def step_memories(horizon: int) -> dict[str, object]:
    """Return the attributes of a policy whose memory is the step of a horizon, and nothing else."""
    steps = tuple(map(str, range(horizon + 1)))
    return {
        "memories": steps,
        "memory_parts": tuple(MemoryParts(own="", counts=step) for step in steps),
        "start": np.eye(1, horizon + 1)[0],
        "horizon": horizon,
    }


@dataclass(frozen=True, eq=False, repr=False, init=False)
class PolicyArrays:
    """The attributes of a `Policy`, which describes them. They are all that its records hold."""

    states: tuple[str, ...]
    queries: Queries
    actions: tuple[str, ...]
    memories: tuple[str, ...]
    memory_parts: tuple[MemoryParts, ...]
    start: FloatArray
    node_memory: IntArray
    node_state: IntArray
    asks: FloatArray
    choices: Sparse
    horizon: int | None
    factors: Factors
    solved_with: SolveRecord | None

    @property
    def remembers(self) -> bool:
        """Whether the policy has any memory but the step of a horizon."""
        return len(self.memories) > 1 + (self.horizon or 0)

    @cached_property
    def state_columns(self) -> dict[str, Labels]:
        """Each factor's value in each of `states`, coded by its place in the factor's order."""
        return self.factors.columns(self.states)
