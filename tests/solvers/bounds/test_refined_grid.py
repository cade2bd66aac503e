"""The grid that is fine only where good policies go."""

import numpy as np
import pytest
from shared import ROOT

import toc_opt
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.solvers.bounds.grid import Grid
from toc_opt.solvers.bounds.refined_grid import RefinedGrid

STEPS = 8


def ceiling(places):
    ask_cost = Stream(by_query=np.array([[0.0, -0.2]]))
    return optimise(places.mdp, places.stream(places.core.reward + ask_cost)).bound


def test_its_bound_falls_from_that_of_the_corners_to_that_of_the_whole_grid():
    core = toc_opt.load(ROOT / "models" / "pump.toml").core
    whole = {steps: Grid(core, steps) for steps in (1, STEPS)}
    for grid in whole.values():
        list(grid.build())

    refined = RefinedGrid(core, STEPS)
    ceilings = []
    growing = True
    while growing:
        refined.build()
        ceilings.append(ceiling(refined))
        growing = refined.extend(np.ones(refined.mdp.moves.shape[0]))

    assert ceilings[0] == pytest.approx(ceiling(whole[1]))
    assert ceilings[-1] == pytest.approx(ceiling(whole[STEPS]))
    assert ceilings[-1] < ceilings[0]
    assert min(ceilings) >= ceilings[-1] - 1e-7
