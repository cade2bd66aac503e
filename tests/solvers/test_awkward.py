"""Awkward families crossed with the modelling options: no claim is ever false."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from oracle import KINDS
from wide_oracle import FAMILIES, OPTIONS, TEAM_OPTIONS, wide

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.interface import Task
from toc_opt.solvers.settings import Settings

BACKENDS = ["dp", "highs", "global", "scip", "rlt", "sdp", "cvxpy:CLARABEL", "local"]


def covers(bound, known):
    return bound >= known.value - 1e-9 * known.gross - 1e-12


def check_claims(made, budget, backends, seconds=1.0):
    """Check every backend's bound as it gave it, and `auto`'s solution, which is returned."""
    known = made.best_deterministic(budget, most=40)
    try:
        problem = made.problem()
        core = budgeted(problem.reduced.core, budget)
    except toc_opt.InputError as error:
        assert known is None or "gain all the while" in str(error)
        return None
    solution = toc_opt.solve(problem, budget, time_limit=seconds)
    if solution.policy is not None:
        judged = made.judge_policy(solution.policy, budget)
        assert judged is not None
        assert min(judged.slack.values()) >= -1e-9
        assert abs(judged.value - solution.value) <= 1e-9 * judged.gross + 1e-12
        assert abs(judged.share - solution.ask_share) <= 1e-9
        assert "dropped" not in solution.message
        if known and solution.status == "optimal":
            assert solution.value >= known.value - 1e-4 * abs(known.value) - 1e-9 * known.gross
        known = judged if judged.feasible and (not known or judged.value > known.value) else known
    if known:
        assert solution.status != "infeasible"
        assert solution.bound is None or covers(solution.bound, known)
    for name in backends:
        try:
            bound = backends.run(
                name,
                Task(
                    core,
                    Settings(Deadline(seconds), options={"starts": 2} if name == "local" else {}),
                ),
            ).bound
        except toc_opt.UnsuitableError:
            continue
        assert bound is None or not known or covers(bound, known), name
    return solution


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=14)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(KINDS),
    discount=st.sampled_from([0.9, 1, None]),
    names=st.sets(st.sampled_from([*OPTIONS, *TEAM_OPTIONS]), max_size=2).map(sorted),
    budget=st.sampled_from([0, 0.3, 1]),
    backends=st.sets(st.sampled_from(BACKENDS), min_size=2, max_size=2).map(sorted),
)
def test_no_claim_is_false(family, seed, kind, discount, names, budget, backends):
    check_claims(wide(seed, kind, discount, names, family)[0], budget, backends, 0.5)


@pytest.mark.parametrize("backend", ["dp", "highs"])
@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    discount=st.sampled_from([0.9, 1, None]),
    names=st.sets(
        st.sampled_from(sorted({*OPTIONS, *TEAM_OPTIONS} - {"deterministic"})), max_size=4
    ).map(sorted),
    budget=st.sampled_from([0, 0.15, 0.6, 1]),
)
def test_fresh_problems_reach_the_optimum_of_an_independent_lp(
    backend, seed, discount, names, budget
):
    made, draw = wide(seed, "fresh", discount, names, states=3)
    right = made.fresh_optimum(budget, draw)
    try:
        solution = toc_opt.solve(made.problem(), budget, backend)
    except toc_opt.InputError as error:
        assert "asking is required" in str(error)
        return
    if right is None:
        assert solution.status == "infeasible"
        return
    judged = made.judge_policy(solution.policy, budget)
    assert min(judged.slack.values()) >= -1e-9
    assert np.array([solution.value, judged.value, solution.bound]) == pytest.approx(
        right, rel=1e-4
    )
    assert solution.status == "optimal"
