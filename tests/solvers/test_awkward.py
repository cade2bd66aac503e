"""Awkward families crossed with the modelling options: no claim is ever false."""

import pytest
from hypothesis import given, settings, strategies as st
from oracle import KINDS
from wide_oracle import FAMILIES, OPTIONS, TEAM_OPTIONS, wide

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers import backends
from toc_opt.solvers.interface import Task
from toc_opt.solvers.settings import Settings

BACKENDS = ["dp", "highs", "global", "scip", "rlt", "sdp", "cvxpy:CLARABEL", "local"]
SECONDS = 0.3  # a claim must be true wherever the clock stops a solve


def covers(bound, known):
    return bound >= known.value - 1e-9 * known.gross - 1e-12


def check_solution(made, budget, solution, known):
    """Check a solution against the oracle, and return the best feasible policy now known."""
    if solution.policy is not None:
        judged = made.judge_policy(solution.policy, budget)
        assert judged is not None
        assert min(judged.slack.values()) >= -1e-9
        assert abs(judged.value - solution.value) <= 1e-9 * judged.gross + 1e-12
        assert abs(judged.share - solution.ask_share) <= 1e-9
        assert "dropped" not in solution.message
        if known and solution.status == "optimal":
            assert solution.value >= known.value - 1e-4 * abs(known.value) - 1e-9 * known.gross
        if judged.feasible and (known is None or judged.value > known.value):
            known = judged
    if known:
        assert solution.status != "infeasible"
        assert solution.bound is None or covers(solution.bound, known)
    return known


def raw_bound(name, core):
    """Return a backend's bound as it gave it, before anything clips it to a value."""
    options = {"starts": 2} if name == "local" else {}
    try:
        return backends.run(name, Task(core, Settings(Deadline(SECONDS), options=options))).bound
    except toc_opt.UnsuitableError:
        return None


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=14)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(KINDS),
    discount=st.sampled_from([0.9, 1, None]),
    names=st.sets(st.sampled_from([*OPTIONS, *TEAM_OPTIONS]), max_size=2).map(sorted),
    budget=st.sampled_from([0, 0.3, 1]),
    backend_names=st.sets(st.sampled_from(BACKENDS), min_size=2, max_size=2).map(sorted),
)
def test_no_claim_is_false(family, seed, kind, discount, names, budget, backend_names):
    made, _ = wide(seed, kind, discount, names, family)
    known = made.best_deterministic(budget, most=40)
    try:
        problem = made.problem()
        core = budgeted(problem.reduced.core, budget)
    except toc_opt.InputError as error:
        assert known is None or "gain all the while" in str(error)
        return
    solution = toc_opt.solve(problem, budget, time_limit=SECONDS)
    known = check_solution(made, budget, solution, known)
    for name in backend_names:
        bound = raw_bound(name, core)
        assert bound is None or known is None or covers(bound, known), name


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["dp", "highs"])
@settings(max_examples=40)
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
    assert [solution.value, judged.value, solution.bound] == pytest.approx([right] * 3, rel=1e-4)
    assert solution.status == "optimal"
