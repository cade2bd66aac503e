"""Extreme numbers give right answers, or an honest status."""

import numpy as np
import pytest
from oracle import KINDS, Dense, assert_honest, dense

import toc_opt


def extreme(name, kind):
    made = dense(
        6,
        kind,
        discount={"discount 0": 0, "discount near 1": 0.999999}.get(name, 0.9),
        states=1 if name == "one state" else 2,
    )
    made.reward *= {"tiny rewards": 1e-9, "huge rewards": 1e9}.get(name, 1)
    if name == "one huge penalty":
        made.reward[0, :, 0] = -1e9
    if name == "a rare prize":
        made.start = np.array([made.start[0] / made.start[0].sum(), [0, 0]])
        made.move *= np.array([1, 1e-12])[:, None]
        made.move /= made.move.sum(axis=(3, 4), keepdims=True)
        made.reward[1] *= 1e9
    if name == "one action":
        made = Dense(made.start, made.human, made.move[:, :, :1], made.reward[:, :, :1], 0.9)
    if name == "no reward":
        made.reward *= 0
    return made, 1e-9 if name == "tiny budget" else 0.3


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "name",
    [
        "discount 0",
        "discount near 1",
        "tiny rewards",
        "huge rewards",
        "one huge penalty",
        "a rare prize",
        "one state",
        "one action",
        "no reward",
        "tiny budget",
    ],
)
def test_extremes_give_right_answers_or_an_honest_status(name, kind):
    made, budget = extreme(name, kind)
    known = made.best_found(budget, starts=2)
    others = ["dp", "cvxpy:CLARABEL"] if kind == "fresh" else ["rlt", "sdp"]
    gap = 1e-2 if (name, kind) == ("a rare prize", "hidden") else 1e-4  # a finer proof is slow
    for backend in ["auto", "local", "scip", *others]:
        options = {"starts": 4} if backend == "local" else {}
        solution = toc_opt.solve(made.problem(), budget, backend, gap=gap, options=options)
        assert solution.policy is not None, backend
        assert_honest(made, solution, budget)
        if backend in ("auto", "dp"):
            assert solution.status == "optimal"
            assert solution.value >= known - 1e-4 * abs(known)
        if solution.status == "optimal":
            assert solution.value >= known - gap * abs(known), backend
        if backend != "local":
            assert solution.bound >= known - 1e-6 * abs(known), backend
        else:
            assert (solution.status, solution.bound) == ("feasible", None)
