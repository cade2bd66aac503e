"""One suite over every backend, selected by what each declares."""

import numpy as np
import pytest
from oracle import KINDS, assert_honest, dense
from shared import MEDICAL_VALUES, case, references
from wide_oracle import wide

import toc_opt
from toc_opt.solvers.backends import BACKENDS, backend_named

NAMED = {"pyomo:NAME": "pyomo:scip_direct", "cvxpy:NAME": "cvxpy:CLARABEL"}
EVERY = [
    pytest.param(NAMED.get(name, name), marks=[pytest.mark.ipopt] * (name == "ipopt"))
    for name, backend in BACKENDS.items()
    if not backend.remembers  # the oracles here know only tables; see test_memory.py
]
backends = pytest.mark.parametrize("backend", EVERY)


@pytest.mark.parametrize("backend", [*EVERY, "auto", "pyomo:highs", "cvxpy:HIGHS", "cvxpy:SCS"])
def test_the_medical_example_has_its_known_values(medical, backend):
    for budget, value in MEDICAL_VALUES.items():
        solution = toc_opt.solve(medical, budget, backend)
        assert solution.value == pytest.approx(value, abs=1e-4)
        assert solution.ask_share <= budget
        assert solution.status == ("feasible" if backend == "local" else "optimal")


@backends
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("discount", [0.9, 1])
def test_answers_are_honest_or_refused_as_declared(backend, kind, discount):
    made, declared = dense(3, kind, discount=discount), backend_named(backend)
    if kind != "fresh" and not declared.nonconvex:
        with pytest.raises(toc_opt.UnsuitableError, match="nonconvex"):
            toc_opt.solve(made.problem(), 0.3, backend)
        return
    solution, known = toc_opt.solve(made.problem(), 0.3, backend, 20), made.best_found(0.3)
    assert_honest(made, solution, 0.3)
    assert solution.value >= known - 1e-4 * known
    if solution.bound is not None:
        assert solution.bound >= known - 1e-7
    assert (solution.bound is not None) == (
        declared.proves or (kind == "fresh" and backend != "local")
    )
    assert (solution.status == "optimal") == (solution.gap is not None and solution.gap <= 1e-4)


@backends
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("discount", "names"),
    [
        (0.9, ["own budget", "overrides"]),
        (1, ["cap", "ask_cost"]),
        (None, ["team", "share limit"]),
        (None, ["cap_every"]),
    ],
)
def test_teams_caps_and_the_average_are_kept_or_refused(backend, kind, discount, names):
    made, declared = wide(4, kind, discount, names)[0], backend_named(backend)
    if kind != "fresh" and not declared.nonconvex:
        with pytest.raises(toc_opt.UnsuitableError, match="nonconvex"):
            toc_opt.solve(made.problem(), 0.3, backend)
        return
    options = {"starts": 4} if backend in ("local", "ipopt") else None
    solution = toc_opt.solve(made.problem(), 0.3, backend, 20, 1e-2, options=options)
    judged, known = made.judge_policy(solution.policy, 0.3), made.best_deterministic(0.3, 40)
    assert min(judged.slack.values()) >= -1e-9
    assert (solution.value, solution.ask_share) == pytest.approx(
        (judged.value, judged.share), rel=1e-9
    )
    assert known is None or solution.value >= 0.99 * known.value
    assert (solution.bound is not None) == (
        declared.proves or (kind == "fresh" and backend != "local")
    )
    assert known is None or solution.bound is None or solution.bound >= known.value - 1e-9


@backends
def test_a_rejected_option_raises(medical, backend):
    with pytest.raises(toc_opt.InputError, match="no_such_option"):
        toc_opt.solve(medical, backend=backend, options={"no_such_option": 1})


@backends
def test_no_time_at_all_is_an_outcome(backend):
    made = dense(1, "advice" if backend_named(backend).nonconvex else "fresh", states=3)
    solution = toc_opt.solve(made.problem(), 0.3, backend, time_limit=0)
    assert solution.status in ("optimal", "feasible", "unknown")
    if solution.policy is not None:
        assert_honest(made, solution, 0.3)
    assert solution.bound is None or solution.bound >= made.best_deterministic(0.3)


@backends
def test_an_infeasible_budget_is_never_reported_as_met(medical, backend):
    solution = toc_opt.solve(
        toc_opt.with_rules(medical, must_ask=["low", "high"]), 0.5, backend, 10
    )
    assert solution.policy is None
    assert solution.value is None
    assert solution.status in ("infeasible", "unknown")


@backends
def test_solvers_print_nothing(medical, backend, capfd):
    toc_opt.solve(medical, backend=backend)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    "backend", ["auto", "local", pytest.param("ipopt", marks=pytest.mark.ipopt)]
)
@pytest.mark.parametrize(("name", "budget", "lower", "upper"), references())
def test_reference_cases(backend, name, budget, lower, upper):
    solution = toc_opt.solve(case(name), budget, backend)
    assert lower * (1 - 1e-4) <= solution.value <= upper * (1 + 1e-5)
    if backend == "auto":
        assert solution.status == "optimal"
        assert solution.bound >= lower * (1 - 1e-7)


@pytest.mark.parametrize("backend", ["scip", pytest.param("ipopt", marks=pytest.mark.ipopt)])
def test_the_product_form_agrees_with_the_exact_lp(medical, backend):
    for budget, value in MEDICAL_VALUES.items():
        solution = toc_opt.solve(medical, budget, backend, gap=1e-6, formulation="product")
        assert solution.value == pytest.approx(value, abs=1e-4)


@pytest.mark.ipopt
def test_the_derivatives_given_to_ipopt_match_finite_differences():
    from toc_opt.solvers.adapters.ipopt import Derivatives

    program = toc_opt.formulate(case("latent-3x2"), 0.3).program
    callbacks, random = Derivatives(program, None), np.random.default_rng(0)
    x, step = random.random((2, len(program.objective)))
    weights = random.random(len(program.limit))
    rows, columns = callbacks.jacobianstructure()
    slope = np.bincount(rows, callbacks.jacobian(x) * step[columns])
    ahead, here, behind = (program.activity(x + t * step) for t in (1, 0, -1))
    assert slope == pytest.approx((ahead - behind) / 2)
    rows, columns = callbacks.hessianstructure()
    curvature = callbacks.hessian(x, weights, 1.0) @ (
        step[rows] * step[columns] * np.where(rows == columns, 1, 2)
    )
    assert curvature == pytest.approx(weights @ (ahead - 2 * here + behind))


def test_the_marginal_value_is_the_slope_to_the_right(medical):
    for backend in ("highs", "dp", "cvxpy:CLARABEL"):
        for budget in (0, 0.5, 0.9):
            slope = (
                toc_opt.solve(medical, budget + 0.01).value - toc_opt.solve(medical, budget).value
            ) / 0.01
            assert toc_opt.solve(medical, budget, backend).marginal_value == pytest.approx(
                slope, rel=1e-3
            )


def test_medical_baselines(medical):
    values = [baseline.value for baseline in toc_opt.baselines(medical).values()]
    assert values == pytest.approx([22.3023, 52.3023, 53.8457, 82.3023, 82.3023], abs=1e-4)
