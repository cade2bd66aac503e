"""The bounds that the search with memory relies on, against the optimum over every history."""

from itertools import islice

import numpy as np
import pytest
from histories import RULES, over_histories, short
from shared import case

import toc_opt
from toc_opt.core.informed import InformedBound
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.bounds.all_policies import falling_bounds
from toc_opt.solvers.bounds.delayed import delayed_bounds


@pytest.mark.parametrize("seed", range(4))
def test_every_bound_on_the_way_covers_every_history(seed):
    made = short(seed, RULES[seed], family=("plain", "rare")[seed % 2])
    core = budgeted(made.problem().reduced.core, 0.3)
    right = over_histories(made, 0.3)
    prices = np.full(len(core.rows), 0.05)
    *_, least = islice(falling_bounds(core, Deadline(), lambda: prices, lambda: 1e-6), 80)
    assert right - 1e-9 <= least.value <= right * (1 + 1e-3)
    hurried = next(falling_bounds(core, Deadline(0), lambda: prices, lambda: 0.0))
    assert hurried.value >= right

    reward, constant = priced(core.reward, core.rows, prices)
    informed = InformedBound(core.mdp)
    *_, ceiling = informed.bounds(reward, Deadline())
    *_, late = delayed_bounds(core, informed, reward, ceiling.ahead, 1e-9)
    assert right - 1e-9 - constant <= late.value <= ceiling.bound + 1e-12


def test_learning_two_steps_late_is_no_help_over_two_steps():
    made = short(7, horizon=2)
    core = toc_opt.with_rules(made.problem(), never_ask=[0, 1]).reduced.core
    informed = InformedBound(core.mdp)
    *_, ceiling = informed.bounds(core.reward, Deadline())
    *_, late = delayed_bounds(core, informed, core.reward, ceiling.ahead, 0.0)
    assert late.value == pytest.approx(over_histories(made, 0))


@pytest.mark.parametrize("budget", [0, 0.2])
def test_extrapolated_sweeps_stay_above_a_known_policy(budget):
    problem = case("trap-3x3")
    known = toc_opt.solve(problem, budget, "local", memory=True, options={"starts": 2})
    core = budgeted(problem.reduced.core, budget)
    reward, constant = priced(core.reward, core.rows, [0.1 if budget else 100.0])
    informed = InformedBound(core.mdp)
    ceiling = next(informed.bounds(reward, Deadline()))
    *_, late = delayed_bounds(core, informed, reward, ceiling.ahead, 1e-7)
    assert known.bound is None
    assert known.value <= late.value + constant < ceiling.bound + constant
