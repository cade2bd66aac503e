"""The relaxations that our own splitting method solves, against brute force and other solvers."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st
from shared import case
from wide_oracle import FAMILIES, OPTIONS, TEAM_OPTIONS, wide

import toc_opt
from toc_opt import synthetic
from toc_opt.deadline import Deadline
from toc_opt.models.lifting import Lifting, lifted_size
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.bounds import splitting
from toc_opt.solvers.bounds.lifted_relaxations import BlockSdp, DenseSdp, Rlt

RULES = sorted({*OPTIONS, *TEAM_OPTIONS} - {"deterministic"})


def least_bound(kind, problem, budget, count):
    relaxation = kind(Lifting(budgeted(problem.reduced.core, budget)), None)
    return min(islice(relaxation.bounds(Deadline()), count)).value


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(["advice", "hidden"]),
    discount=st.sampled_from([0.9, 0.9999, 1, None]),
    names=st.sets(st.sampled_from(RULES), max_size=2).map(sorted),
    family=st.sampled_from(FAMILIES),
    budget=st.sampled_from([0, 0.3, 1]),
)
def test_every_iterate_covers_brute_force(seed, kind, discount, names, family, budget):
    made = wide(seed, kind, discount, names, family)[0]
    assume(known := made.best_deterministic(budget, most=20))
    core = budgeted(made.problem().reduced.core, budget)
    assume(not core.fresh and DenseSdp.fits(core, most_entries=240))
    lifting = Lifting(core)
    assert lifting.size == 1 + sum(lifted_size(core))
    for method in (Rlt, BlockSdp, DenseSdp):
        relaxation = method(lifting, None)
        for steps in (0, 5, 100):
            for _ in range(steps):
                relaxation.advance()
            assert relaxation.bound() >= known.value - 1e-9 * known.gross


@pytest.mark.parametrize(
    "problem", [case("trap-3x3"), wide(3, "hidden", 0.9, ["own budget", "overrides"])[0].problem()]
)
def test_splitting_comes_close_to_the_rlt_that_highs_solves(problem):
    full = toc_opt.solve(problem, 0.2, "highs", formulation="rlt")
    assert full.claimed * (1 - 1e-8) <= least_bound(Rlt, problem, 0.2, 4) <= full.bound * 1.003


def test_semidefinite_blocks_lie_between_rlt_and_the_full_sdp():
    problem = case("trap-3x3")
    sdp, rlt = (toc_opt.solve(problem, 0.2, name).claimed for name in ("sdp", "rlt"))
    assert sdp * (1 - 1e-5) <= least_bound(BlockSdp, problem, 0.2, 4) < rlt * (1 - 1e-3)


@pytest.mark.parametrize("backend", ["rlt", "sdp"])
def test_relaxations_reach_working_sizes(backend):
    problem = synthetic.sticky(20)
    solution = toc_opt.solve(problem, 0.3, backend, gap=5e-3)
    assert (solution.status, solution.details["solver"]) == ("optimal", "splitting")
    belief = toc_opt.solve(problem, 0.3, "highs", formulation="belief").bound
    assert solution.bound - solution.value < (belief - solution.value) / 3


@pytest.mark.parametrize("backend", ["rlt", "sdp"])
def test_a_large_relaxation_with_no_time_still_has_a_policy_and_a_bound(backend):
    solution = toc_opt.solve(case("sticky-8x3"), 0.3, backend, time_limit=0)
    assert solution.value <= 16.6431954
    assert solution.bound >= 16.6431887


def test_rlt_turns_to_the_dual_by_copies_where_splitting_does_not_fit(monkeypatch):
    monkeypatch.setattr(splitting, "MOST_ENTRIES", 0)
    solution = toc_opt.solve(case("sticky-8x3"), 0.3, "rlt")
    assert (solution.formulation, solution.details) == ("rlt", {})
    assert 16.6431887 <= solution.bound <= 16.6431954 * 1.001


def test_splitting_proves_infeasibility():
    problem = synthetic.latent(3, 3)
    limits = {
        action: {"table": [{"action": action, "cost": 1}], "at_most": 0.3, "per_step": True}
        for action in problem.actions
    }
    assert least_bound(Rlt, toc_opt.with_rules(problem, limits=limits), 0.3, 4) == -np.inf


def test_the_dense_sdp_is_tighter_than_rlt():
    problem = synthetic.latent(4, 2, 3, seed=5)
    optimum = toc_opt.solve(problem, 0.3, "local", options={"starts": 4}).value
    rlt = toc_opt.solve(problem, 0.3, "highs", formulation="rlt").bound
    assert 0 <= least_bound(DenseSdp, problem, 0.3, 4) - optimum < (rlt - optimum) / 2


def test_the_option_dense_is_checked():
    solution = toc_opt.solve(case("sticky-4x2"), 0.3, "sdp", gap=1e-3, options={"dense": True})
    assert solution.formulation == "dense sdp"
    assert 15.5034114 <= solution.bound <= 15.5034114 * 1.002
    for options in ({"dense": "yes"}, {"dense": True, "order": 2}):
        with pytest.raises(toc_opt.InputError, match="dense"):
            toc_opt.solve(case("sticky-4x2"), 0.3, "sdp", options=options)
    with pytest.raises(toc_opt.UnsuitableError, match="3,000 rows"):
        toc_opt.solve(synthetic.sticky(200), 0.3, "sdp", options={"dense": True})
