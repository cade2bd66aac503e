"""The POMDP planner as one activity of the search with memory. It gives a bound and a table."""

import math

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError, UnsuitableError
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.pomdps.steps import Steps
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.memory.controllers import table_of
from toc_opt.solvers.memory.effort import planner_setup_work
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.planner.blocks import CompiledPomdp, OutOfTimeError
from toc_opt.solvers.planner.schedule import Planning
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import FloatArray

_SOURCE = "the planner, on the priced POMDP"

_MOST_PLANNED_ENTRIES = 500_000
"""Transitions times signals. On a larger problem, growth and the other bounds do better."""

_FIRST_TURN_WORK = 1e8
"""Enough for the planner to solve a small POMDP outright."""

_PRICED_GAP_SHARE = 0.25
"""The priced POMDP is solved to this share of the gap, since the prices too are a little off."""

_PRICED_SHARE = 0.04
_AGENT_SHARE = 0.25
_CHOSEN_METHOD_SHARE = 0.7
"""The planner's least share of the work: for `solve`, for `plan`, and if a method is named."""

_MOST_SETUP_TO_LEAD = 3e8
"""With more work than this to set the planner up, the search finds a table first."""


def suits_planner(core: Core) -> bool:
    """Return whether the planner is worth a share of the work on a core."""
    is_small = core.transition.nnz * core.shape[1] <= _MOST_PLANNED_ENTRIES
    return bool(is_small) and not core.criterion.average


class PlannerTurns:
    """Runs the planner on a core at given prices, for ever longer turns.

    At the same prices it goes on from where it was. At others it begins again.

    Attributes
    ----------
    planning : Planning, optional
        That of the last turn, which was at `prices`.
    bound : Bound
        From the last turn, on every policy within the limits.
    share, charge : float
        Its least share of the work, and what to count against that before its next turn.
    leads : bool
        Whether it takes a turn before anything else is done.
    controller_reward : float
        The value of its controller, where that is itself an answer.
    proved : bool
        Whether that answer is within the gap.
    cut_short : bool
        Whether the time ran out in a turn.
    """

    def __init__(
        self, core: Core, deadline: Deadline, gap: float, *, method: str = "auto", seed: int = 0
    ) -> None:
        self.core = core
        self.planning: Planning | None = None
        self.prices = np.zeros(len(core.rows))
        self.bound = Bound()
        self.share = _PRICED_SHARE
        self.charge = planner_setup_work(core)
        self.leads = False
        self.controller_reward = -math.inf
        self.proved = False
        self.cut_short = False
        self._deadline = deadline.part(1.0)  # silent, since the search reports the progress
        self._gap = gap
        self._method = method
        self._seed = seed
        self._allowance = _FIRST_TURN_WORK
        self._constant = 0.0
        self._ended_at: set[bytes] = set()
        self._last_table_value = -math.inf

    def has_ended_at(self, prices: FloatArray) -> bool:
        """Return whether another turn at these prices could add nothing."""
        return self.cut_short or prices.tobytes() in self._ended_at

    def take_turn(self, prices: FloatArray) -> float:
        """Plan at some prices, and return the work done."""
        try:
            return self._plan(prices)
        except (NoValueError, UnsuitableError):
            # At these prices a loop gains, nothing ends, digits are lost or the POMDP is too large.
            # The planner then claims nothing, and the other activities do not depend on it.
            self.planning = None
            self._ended_at.add(prices.tobytes())
            return self._allowance

    def new_table(self, most: int) -> MemoryTable | None:
        """Return the planner's policy, if it has improved and may fit in so many memory values."""
        if self.planning is None or not self.planning.has_policy:
            return None
        value, _ = self.planning.lower.at_start()
        if value <= self._last_table_value:
            return None
        self._last_table_value = value
        return table_of(self.core, self.planning.lower, most)

    def _plan(self, prices: FloatArray) -> float:
        goes_on = self.planning is not None and np.array_equal(prices, self.prices)
        if not goes_on:
            self.planning = None  # its memory is needed for the next
            self.prices = prices
            self._last_table_value = -math.inf
            try:
                self.planning = self._begin(prices)
            except OutOfTimeError:
                self.cut_short = True
                return 0.0
        planning = self.planning
        assert planning is not None
        work_before = planning.work if goes_on else 0.0
        planning.run(self._method, self._seed, self._allowance)
        self.cut_short = planning.stop in ("time_limit", "interrupted")
        if planning.finished:
            self._ended_at.add(prices.tobytes())
        else:
            self._allowance *= 2
        if planning.has_policy and (bound := planning.verdict(planning.gap).bound) is not None:
            self.bound = Bound(bound + self._constant, _SOURCE)
        return planning.work - work_before

    def _begin(self, prices: FloatArray) -> Planning:
        reward, self._constant = priced(self.core.reward, self.core.rows, prices)
        return self._planning_of(Steps.of(self.core, reward).pomdp, _PRICED_GAP_SHARE * self._gap)

    def _planning_of(self, pomdp: Pomdp, gap: float) -> Planning:
        model = CompiledPomdp(UnderlyingMdp(pomdp, self._deadline), self._deadline)
        return Planning(model, self._deadline, gap)


class AgentPlanner(PlannerTurns):
    """The planner on the POMDP of a core with no constraints, as `plan` runs it.

    Its controller is an answer even if it is too large to be a table, and its refusals are raised.
    """

    def __init__(
        self, core: Core, pomdp: Pomdp, deadline: Deadline, gap: float, *, method: str, seed: int
    ) -> None:
        super().__init__(core, deadline, gap, method=method, seed=seed)
        self._pomdp = pomdp
        self.share = _AGENT_SHARE if method == "auto" else _CHOSEN_METHOD_SHARE
        self.leads = method != "auto" or self.charge <= _MOST_SETUP_TO_LEAD

    def take_turn(self, prices: FloatArray) -> float:
        work = self._plan(prices)
        self.charge = work
        if self.planning is not None and self.planning.has_policy:
            verdict = self.planning.verdict(self._gap)
            self.controller_reward = verdict.value
            self.proved = verdict.status == "optimal"
        return work

    def _begin(self, prices: FloatArray) -> Planning:
        return self._planning_of(self._pomdp, self._gap)
