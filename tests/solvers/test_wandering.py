"""Where safe moves are free, an optimal policy still ends soon."""

import numpy as np
import pytest
from memory_cases import blind_lake

import toc_opt
from toc_opt.core.gaps import Verdict
from toc_opt.deadline import Deadline
from toc_opt.pomdps.controller import Controller
from toc_opt.solvers.planner.sooner import soonest_controller
from toc_opt.solvers.planner.totals import reward_and_steps
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp

HOLES = {(2, 1), (3, 1)}


def dawdle_or_walk(risk):
    """Dawdling ends once in 1,000 steps, and pays 1. Walking takes 3 steps, with some risk."""
    moves = np.zeros((2, 4, 4))
    moves[0] = 0.999 * np.eye(4)
    moves[0, :, 3] += 0.001
    moves[1, [0, 1, 2, 3], [1, 2, 3, 3]] = 1
    reward = np.array([[0.001, 0], [0.001, 0], [0.001, 1 - risk], [0, 0]])
    return toc_opt.from_mdptoolbox(moves, reward, 1, start=0, terminal=[3])


@pytest.mark.parametrize("backend", ["dp", "highs", "global"])
@pytest.mark.parametrize(("risk", "steps"), [(0, 3), (1e-5, 1000)])
def test_a_table_ends_soon_unless_that_loses_value(backend, risk, steps):
    solution = toc_opt.solve(dawdle_or_walk(risk), backend=backend)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(1, abs=1e-9)
    assert solution.evaluation.steps == pytest.approx(steps, abs=2.1)


def test_with_memory_a_blind_agent_follows_the_edges_of_a_lake():
    solution = toc_opt.solve(blind_lake(4, HOLES), memory=True)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(1)
    assert solution.evaluation.steps <= 2 * 4
    assert solution.evaluation.asks == 0


def test_a_plan_follows_the_edges_of_a_lake():
    plan = toc_opt.plan(blind_lake(4, HOLES))
    reward, steps = reward_and_steps(UnderlyingMdp(plan.pomdp, Deadline()), plan.policy)
    assert (plan.value, reward) == pytest.approx((1, 1))
    assert steps <= 3 * 4


def test_a_controller_that_dawdles_is_replaced():
    pomdp = toc_opt.to_pomdp(dawdle_or_walk(0), "never")
    mdp = UnderlyingMdp(pomdp, Deadline())
    stay = dict.fromkeys(pomdp.observations, 0)
    dawdler = Controller(pomdp.actions[:1], (stay,), stay)
    assert reward_and_steps(mdp, dawdler) == pytest.approx((1, 1000))
    proved = Verdict("optimal", 1.0, 1.0, 0.0)
    sooner, verdict = soonest_controller(mdp, dawdler, proved, Deadline(), 1e-4)
    assert verdict.status == "optimal"
    assert reward_and_steps(mdp, sooner) == pytest.approx((1, 3))
