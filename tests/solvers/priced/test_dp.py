import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from oracle import assert_honest, dense
from scipy import sparse

import toc_opt
from toc_opt import synthetic


@pytest.mark.sweep
@settings(max_examples=200)
@given(
    st.integers(0, 10**6),
    st.integers(1, 12),
    st.sampled_from([0, 0.5, 0.99, 1]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, 0.05, 0.25, 0.5, 1]),
)
def test_dp_equals_highs_with_ties_and_unreachable_states(
    seed, states, discount, few, ties, budget
):
    made = dense(seed, "fresh", states, discount, sparse=few, ties=ties)
    ours, theirs = (
        toc_opt.solve(made.problem(), budget, name, gap=1e-8) for name in ("dp", "highs")
    )
    assert_honest(made, ours, budget)
    assert ours.status == theirs.status == "optimal"
    assert ours.value == pytest.approx(theirs.value, rel=1e-8, abs=1e-10)
    assert ours.policy.randomised.sum() <= 1


@pytest.mark.parametrize("layout", ["random", "banded"])
@pytest.mark.parametrize("budget", [0, 0.3, 0.95])
def test_dp_equals_highs_where_its_solves_are_iterative_or_banded(layout, budget):
    problem = synthetic.fresh(250, successors=2, layout=layout)
    ours = toc_opt.solve(problem, budget, gap=1e-8)
    assert (ours.backend, ours.status) == ("dp", "optimal")
    assert ours.value == pytest.approx(toc_opt.solve(problem, budget, "highs").value, rel=1e-8)
    assert ours.policy.randomised.sum() <= 1


def test_an_iteration_cut_short_is_not_shown_as_final():
    problem = synthetic.fresh(3000, layout="banded")
    early, final = toc_opt.solve(problem, 0.3, time_limit=0), toc_opt.solve(problem, 0.3)
    assert (early.status, early.stop) == ("feasible", "time_limit")
    assert early.value == pytest.approx(toc_opt.evaluate(problem, early.policy).value, rel=1e-10)
    assert early.value < final.value <= early.bound


def test_sparse_input_stays_sparse():
    states = 200_000  # a dense matrix would take 320 GB
    onward = sparse.csr_array(
        (np.ones(states), np.roll(np.arange(states), -1), np.arange(states + 1))
    )
    problem = toc_opt.from_arrays(
        discount=0.5,
        start=np.full(states, 1 / states),
        human=np.ones((states, 1)),
        transition=onward,
        reward=np.ones((states, 1)),
        axes={"transition": "state action next_state", "reward": "state action"},
    )
    assert problem.transition.nnz == states
    assert toc_opt.solve(problem, 0.3).value == pytest.approx(2)


@pytest.mark.sweep
@pytest.mark.parametrize("states", [100, 400])
@pytest.mark.parametrize("options", [{"max_asks": 90}, {"max_asks": 10}, {"average": True}, {}])
def test_many_constraints_give_the_optimum_of_the_lp(states, options):
    rules = {
        "groups": {"some": {"states": list(range(50)), "budget": 0.1}},
        "limits": {
            f"action {a}": {
                "table": {"action": [a], "cost": [1]},
                "at_most": most,
                "per_step": True,
            }
            for a, most in enumerate((0.25, 0.3))
        },
    }
    problem = toc_opt.with_rules(synthetic.fresh(states, successors=2), **rules, **options)
    ours, theirs = (toc_opt.solve(problem, 0.3, name) for name in ("auto", "highs"))
    assert (ours.status, ours.backend) == ("optimal", "dp")
    assert ours.value == pytest.approx(theirs.value, rel=1e-8 if states == 100 else 1e-4)
    assert ours.bound >= theirs.value
    assert sum(price > 0 for price in ours.prices.values()) >= 3
