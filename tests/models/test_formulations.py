"""Each formulation's rows hold at the points of policies."""

import numpy as np
import pytest
from shared import case

import toc_opt


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "form"),
    [("sticky-4x2", "product"), ("sticky-4x2", "printed"), ("trap-3x3", "product")],
)
def test_a_policy_satisfies_the_nonconvex_forms(name, form):
    problem = case(name)
    solution = toc_opt.solve(problem, 0.2, "local")
    product = toc_opt.formulate(problem, 0.2)
    program = toc_opt.formulate(problem, 0.2, form).program
    point = product.point(solution.evaluation)[: len(program.objective)]
    residual = program.activity(point) - program.limit
    assert np.where(program.equal, np.abs(residual), residual).max() < 1e-9
    assert program.objective @ point == pytest.approx(solution.value)


def test_forms_that_do_not_apply_are_refused(medical):
    for problem, name in (
        (case("sticky-2x2"), "lp"),
        (case("trap-3x3"), "printed"),
        (case("trap-3x3"), "always-ask"),
        (medical, "mip"),
    ):
        with pytest.raises(toc_opt.UnsuitableError):
            toc_opt.formulate(problem, name=name)
    with pytest.raises(toc_opt.UnsuitableError, match="convex"):
        toc_opt.to_cvxpy(toc_opt.formulate(case("sticky-2x2")))


def test_the_multichain_lp_keeps_to_what_the_start_can_reach():
    """From state 0 one action leads for ever to state 1, and the other to state 2."""
    transition = np.zeros((4, 2, 4))
    transition[0, [0, 1], [1, 2]] = 1
    for absorbing in (1, 2, 3):
        transition[absorbing, :, absorbing] = 1
    problem = toc_opt.from_arrays(
        average=True,
        start=[0.75, 0, 0, 0.25],
        transition=transition,
        reward=np.array([[0, 0], [1, 1], [2, 2], [8, 8]]),
        axes={"transition": "state action next_state", "reward": "state action"},
    )
    formulation = toc_opt.formulate(problem)
    view = toc_opt.to_cvxpy(formulation)
    assert formulation.role == "exact"
    assert "settles" in view.constraints
    assert view.problem.solve("HIGHS") == pytest.approx(0.75 * 2 + 0.25 * 8)
