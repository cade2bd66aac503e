"""Among optimal controllers at discount 1, one that ends soon, as `wandering` sets out."""

from dataclasses import replace

from toc_opt.core.gaps import FINEST_GAP, GapScale, Verdict
from toc_opt.core.informed import doomed
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError, UnsuitableError
from toc_opt.pomdps.controller import Controller
from toc_opt.solvers.planner.blocks import CompiledPomdp, OutOfTimeError
from toc_opt.solvers.planner.controllers import planned_controller
from toc_opt.solvers.planner.schedule import Planning
from toc_opt.solvers.planner.totals import reward_and_steps
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.solvers.wandering import TieBreak, Timed, may_wander

_PLANNING_WORK = 1e9
"""For each cost that is tried: about a second, since a bound need not be proved again."""


def soonest_controller(
    mdp: UnderlyingMdp, controller: Controller, verdict: Verdict, deadline: Deadline, gap: float
) -> tuple[Controller, Verdict]:
    """Return an optimal controller and its verdict, or a sooner one that is optimal too."""
    if verdict.bound is None or not may_wander(mdp.full.criterion, len(mdp.full.start)):
        return controller, verdict
    bound = verdict.bound - mdp.gap_scale.constant

    def timed(candidate: Controller) -> Timed[tuple[Controller, Verdict]] | None:
        totals = reward_and_steps(mdp, candidate)
        if totals is None or doomed(totals[0]):
            return None
        reward, steps = totals
        own = mdp.gap_scale.verdict(reward, abs(reward), [bound], gap)
        return Timed((candidate, own), reward, steps)

    def solve_at(cost: float) -> Timed[tuple[Controller, Verdict]] | None:
        other = _planned_at(mdp, cost, deadline.relayed(None), gap)
        return None if other is None else timed(other)

    found = timed(controller)
    if found is None:
        return controller, verdict
    size = abs(found.reward) or mdp.finest
    tie_break = TieBreak(
        mdp=mdp.full,
        reward=Stream(mdp.reward),
        bound=bound,
        scale=GapScale(size, FINEST_GAP * size),
        gap=gap,
        deadline=deadline,
    )
    sooner, its_verdict = tie_break.soonest(replace(found, policy=(controller, verdict)), solve_at)
    return (sooner, its_verdict) if its_verdict.status == "optimal" else (controller, verdict)


def _planned_at(
    mdp: UnderlyingMdp, cost: float, deadline: Deadline, gap: float
) -> Controller | None:
    """Return a good controller at a cost for each action and query, if one is found."""
    pomdp = replace(mdp.pomdp, reward=mdp.pomdp.reward - cost * mdp.ongoing[:, None])
    try:
        planning = Planning(CompiledPomdp(UnderlyingMdp(pomdp, deadline), deadline), deadline, gap)
        planning.run(allowance=_PLANNING_WORK)
    except (NoValueError, OutOfTimeError, UnsuitableError):  # the first controller stands
        return None
    return planned_controller(planning.lower) if planning.has_policy else None
