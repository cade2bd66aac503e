"""No bound falls below a policy that brute force finds, however the solver ends."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st
from oracle import assert_honest, dense
from shared import case

import toc_opt
from toc_opt import synthetic
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.informed import InformedBound
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.bounds.informed import informed_bounds
from toc_opt.solvers.bounds.rlt_dual import RltDual


@st.composite
def awkward(draw, kinds=("advice", "hidden")):
    made = dense(
        draw(st.integers(0, 10**6)),
        draw(st.sampled_from(kinds)),
        draw(st.integers(1, 3)),
        draw(st.sampled_from([0.5, 0.95, 0.9999, 1])),
        sparse=draw(st.booleans()),
    )
    made.reward = (made.reward - draw(st.sampled_from([0, 0.5, 2]))) * draw(
        st.sampled_from([1, 1e6])
    )
    if len(made.start) > 1 and draw(st.booleans()):  # nothing leads to the last state
        made.start[0] += made.start[-1]
        made.move[:, :, :, 0] += made.move[:, :, :, -1]
        made.start[-1] = made.move[:, :, :, -1] = 0
    return made, draw(st.sampled_from([0, 0.3, 1]))


def covers(bound, known, made):
    return bound >= known - 1e-9 * max(abs(known), np.abs(made.reward).max())


@pytest.mark.parametrize(
    ("backend", "arguments"),
    [
        pytest.param("global", {"time_limit": 3}, marks=pytest.mark.sweep),
        pytest.param("global", {"time_limit": 0}, marks=pytest.mark.sweep),
        pytest.param("rlt", {}, marks=pytest.mark.sweep),
        (
            "rlt",
            {"options": {"solver": "simplex", "presolve": "off", "simplex_iteration_limit": 10}},
        ),
        pytest.param("sdp", {}, marks=pytest.mark.sweep),
        ("sdp", {"options": {"solver": "CLARABEL", "max_iter": 5}}),
        ("sdp", {"options": {"solver": "SCS", "max_iters": 60}}),
    ],
)
@settings(max_examples=15)
@given(awkward())
def test_bounds_cover_brute_force(backend, arguments, drawn):
    made, budget = drawn
    solution = toc_opt.solve(made.problem(), budget, backend, **arguments)
    assert_honest(made, solution, budget)
    assert covers(solution.bound, made.best_found(budget, starts=1), made)


@pytest.mark.sweep
@given(awkward(), st.floats(0, 1), st.sampled_from(["belief", "rlt", "sdp"]))
def test_any_multipliers_give_a_valid_bound(drawn, size, name):
    made, budget = drawn
    program, random = (
        toc_opt.formulate(made.problem(), budget, name).program,
        np.random.default_rng(0),
    )
    cones = [
        size * random.normal(size=(round(cone.shape[0] ** 0.5),) * 2) for cone in program.cones
    ]
    bound = program.dual_bound(size * random.normal(size=len(program.limit)), cones)
    assert covers(bound, made.best_deterministic(budget), made)


@pytest.mark.sweep
@given(awkward(), st.sampled_from([0, 0.1, 1]))
def test_every_iterate_of_the_informed_bound_is_valid(drawn, price):
    made, budget = drawn
    core = budgeted(made.problem().reduced.core, budget)
    prices = np.full(len(core.rows), price)
    bounds = list(islice(informed_bounds(InformedBound(core.mdp), core, prices, 0, Deadline()), 50))
    assert covers(min(bounds).value, made.best_deterministic(budget), made)


@pytest.mark.sweep
@given(awkward(kinds=("advice",)), st.sampled_from([0, 5, 150]))
def test_the_decomposed_bound_and_its_cuts_hold_for_every_policy(drawn, iterations):
    made, budget = drawn
    core = budgeted(made.problem().reduced.core, budget)
    assume(not core.fresh)
    start = toc_opt.solve(made.problem(), budget, "local", options={"starts": 1})
    evaluation = Evaluation(core, start.table)
    dual = RltDual(evaluation, np.zeros(len(core.rows)))
    dual.improve(iterations, Deadline())
    proof = dual.certificate(Deadline())
    assert covers(proof.bound, max(made.best_deterministic(budget), start.value), made)
    joint, visits = start.table.joint(core)[core.pair_state], evaluation.visits[:, None]
    alone, advised = visits * joint[:, 0], visits * joint[:, 1:][core.says[:, 1:] > 0]
    used = (proof.alone * alone + proof.advised * advised).sum(axis=(1, 2))
    assert (used <= proof.limit + 1e-7).all()


def test_the_decomposed_bound_is_far_tighter_than_the_belief_lp():
    problem = synthetic.sticky(20)
    start = toc_opt.solve(problem, 0.3, "local", options={"starts": 4})
    dual = RltDual(Evaluation(budgeted(problem.reduced.core, 0.3), start.table), np.array([0.1]))
    dual.improve(600, Deadline())
    plain = toc_opt.solve(problem, 0.3, "highs", formulation="belief").bound
    assert 0 <= dual.certificate(Deadline()).bound - start.value < (plain - start.value) / 5


@pytest.mark.parametrize("backend", ["rlt", "sdp"])
@pytest.mark.parametrize(
    ("name", "optimum"), [("sticky-2x2", 14.5305195), ("sticky-4x2", 15.5034114)]
)
def test_relaxations_come_within_one_percent(backend, name, optimum):
    assert optimum * (1 - 1e-8) <= toc_opt.solve(case(name), 0.3, backend).bound <= 1.01 * optimum


def test_order_two_is_flat_and_closes_the_gap():
    solution = toc_opt.solve(case("sticky-2x2"), 0.3, "sdp", options={"order": 2})
    assert solution.status == "optimal"
    assert (solution.details["rank"], solution.details["flat"]) == (1, True)
    assert solution.claimed == pytest.approx(14.5305195, rel=1e-5)


def test_an_sdp_too_large_for_memory_is_refused():
    with pytest.raises(toc_opt.UnsuitableError, match="GB"):
        toc_opt.solve(synthetic.sticky(200), 0.3, "sdp", options={"order": 2})


def test_global_reports_progress_and_honours_the_gap():
    seen = []
    solution = toc_opt.solve(case("trap-3x3"), 0.2, gap=0.05, progress=seen.append)
    assert solution.status == "optimal"
    assert 1e-4 < solution.gap <= 0.05
    bounds = [step.bound for step in seen if step.bound is not None]
    assert len(bounds) > 2
    assert bounds == sorted(bounds, reverse=True)
