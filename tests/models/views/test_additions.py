"""Constraints that users add to a Pyomo or CVXPY model."""

import pickle

import cvxpy as cp
import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from shared import MEDICAL, PUMP, case
from wide_oracle import wide

import toc_opt
from toc_opt import problem_from, solve
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.models.views.pyomo_model import variables_of
from toc_opt.policies.breaches import usage


def medical(name=None, **rules):
    return toc_opt.formulate(toc_opt.load(MEDICAL, **rules), 0.5, name)


def by_pyomo(model):
    """The optimum according to Pyomo and HiGHS, with nothing read back."""
    copy = model.clone()
    pyo.SolverFactory("highs").solve(copy)
    return pyo.value(copy.objective)


CHANGES = {
    "at most": lambda m: m.add_component("mine", pyo.Constraint(expr=m.asks["low"] + 1 <= 6)),
    "equal": lambda m: m.add_component(
        "mine", pyo.Constraint(expr=m.asks["low"] == 3 * m.asks["high"] + 2)
    ),
    "range": lambda m: m.add_component("mine", pyo.Constraint(expr=(4, m.asks["low"], 5))),
    "indexed": lambda m: m.add_component(
        "mine", pyo.Constraint(["low", "high"], rule=lambda m, s: m.asks[s] <= 7)
    ),
    "bound": lambda m: m.asks["low"].setub(5),
    "fixed": lambda m: m.asks["low"].fix(5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_added_constraint_gives_one_value_in_every_backend(change, tmp_path):
    model = toc_opt.to_pyomo(medical())
    free = by_pyomo(model)
    CHANGES[change](model)
    expected = by_pyomo(model)
    assert expected < free - 0.1
    for backend in ("auto", "highs", "scip", "cvxpy:CLARABEL"):
        solution = solve(model, backend=backend)
        assert (solution.status, solution.value) == ("optimal", pytest.approx(expected, rel=1e-6))
    toc_opt.export(model, tmp_path / "mine.mps")
    solver = highspy.Highs()
    solver.silent()
    solver.readModel(str(tmp_path / "mine.mps"))
    solver.run()
    assert -solver.getObjectiveValue() == pytest.approx(expected)


def test_an_added_constraint_holds_on_the_product_form():
    linear, product = (toc_opt.to_pyomo(medical(name)) for name in ("lp", "product"))
    linear.mine = pyo.Constraint(expr=linear.asks["low"] <= 5)
    asks = sum(x for key, x in product.advised.items() if key[0] == "low")
    product.mine = pyo.Constraint(expr=asks <= 5)
    for backend in ("auto", "scip"):
        assert solve(product, backend=backend).value == pytest.approx(by_pyomo(linear), rel=1e-6)


@pytest.mark.parametrize("kind", ["fresh", "advice", "hidden"])
@pytest.mark.parametrize("names", [(), ("team",)])
@pytest.mark.parametrize("form", ["product", None])
def test_a_limit_reads_what_the_row_does_at_any_policy(kind, names, form):
    problem = wide(3, kind, names=names)[0].problem()
    random = np.random.default_rng(0)
    formulation = toc_opt.formulate(problem, 1, form)
    model = toc_opt.to_pyomo(formulation)
    core = formulation.core
    x = variables_of(model, formulation.program)
    weights = random.normal(size=len(x)) * [not v.name.startswith("p_") for v in x]
    model.mine = pyo.Constraint(expr=sum(w * v for w, v in zip(weights, x, strict=True)) <= 0)
    table = PolicyTable.of(core, random.random(core.open_query.shape), random.random(core.shape))
    evaluation = toc_opt.evaluate(problem_from(model), problem.reduced.policy(table))
    expected = weights @ formulation.point(Evaluation(core, table))
    assert usage(evaluation, 1)["at_most[mine]"][0] == pytest.approx(expected)


def test_probabilities_of_one_state_can_be_limited():
    problem = case("latent-3x2")
    model = toc_opt.to_pyomo(toc_opt.formulate(problem, 1))
    state = problem.states[0]
    advice = problem.advice[0]
    action = problem.actions[1]
    model.seldom = pyo.Constraint(expr=(0.2, model.p_ask[state], 0.4))
    model.often = pyo.Constraint(
        expr=model.p_advised[state, advice, action] >= 0.7 * model.p_ask[state]
    )
    policy = solve(model, backend="local").policy
    assert 0.2 - 1e-9 <= policy.ask[0] <= 0.4 + 1e-9
    assert policy.advised[0, 0, 1] >= 0.7 - 1e-9


def test_a_nonconvex_problem_is_proved_with_its_addition():
    model = toc_opt.to_pyomo(toc_opt.formulate(case("sticky-2x2"), 0.5))
    free = solve(model)
    state = free.problem.states[int(free.evaluation.state_asks.argmax())]
    most = free.evaluation.state_asks.max() / 2
    model.mine = pyo.Constraint(
        expr=sum(x for k, x in model.advised.items() if k[0] == state) <= most
    )
    ours = solve(model)
    theirs = solve(model, backend="scip")
    assert ours.status == theirs.status == "optimal"
    assert ours.value == pytest.approx(theirs.value, rel=2e-4)
    assert ours.value < free.value


def test_with_a_horizon_a_limit_must_treat_the_steps_alike():
    model = toc_opt.to_pyomo(medical(horizon=4, cap=2))
    low = [x for key, x in model.asks.items() if key.startswith("low")]
    model.mine = pyo.Constraint(expr=sum(low) <= 0.1)
    assert solve(model).value == pytest.approx(by_pyomo(model))
    model.early = pyo.Constraint(expr=low[0] <= 0.1)
    with pytest.raises(toc_opt.UnsuitableError, match=r"'early' cannot be read back.*by step"):
        problem_from(model)


def test_an_addition_that_cannot_be_met_is_infeasible():
    model = toc_opt.to_pyomo(medical())
    model.mine = pyo.Constraint(expr=sum(model.asks.values()) >= 60)
    assert solve(model).status == "infeasible"


def test_a_row_that_ties_two_states_probabilities_is_no_limit():
    model = toc_opt.to_pyomo(medical("product"))
    model.mine = pyo.Constraint(expr=sum(model.p_ask.values()) <= 1)
    with pytest.raises(toc_opt.UnsuitableError, match=r"'mine'.*same state"):
        problem_from(model)


def test_a_model_can_be_cloned_and_pickled_and_its_problem_saved(tmp_path):
    model = toc_opt.to_pyomo(medical())
    model.mine = pyo.Constraint(expr=model.asks["low"] <= 5)
    expected = pytest.approx(by_pyomo(model))
    assert solve(model.clone()).value == expected
    assert solve(pickle.loads(pickle.dumps(model))).value == expected
    toc_opt.save(problem_from(model), tmp_path / "mine.toml")
    assert toc_opt.solve(toc_opt.load(tmp_path / "mine.toml")).value == expected


def test_a_cvxpy_view_and_a_problem_over_its_variables_are_read_back():
    view = toc_opt.to_cvxpy(medical())
    few = view.variables["asks"] <= np.array([5, 7])
    own = cp.Problem(view.problem.objective, [*view.problem.constraints, few])
    assert solve(own).value == pytest.approx(own.solve(cp.HIGHS))
    view.add(view.variable("asks", "low") == 4, "four")
    solution = solve(view)
    assert solution.value == pytest.approx(view.problem.solve(cp.HIGHS))
    assert "at_most[four]" in solution.prices
    view.add(cp.norm(view.variables["asks"]) <= 9, "round")
    with pytest.raises(toc_opt.UnsuitableError, match=r"'round'.*not linear"):
        problem_from(view)
    with pytest.raises(toc_opt.UnsuitableError, match="without 'flow'"):
        solve(cp.Problem(own.objective, own.constraints[1:]))


def test_backends_are_compared_on_a_model():
    model = toc_opt.to_pyomo(medical())
    model.mine = pyo.Constraint(expr=model.asks["low"] <= 5)
    rows = toc_opt.compare(model, backends=["dp", "highs"]).rows
    assert [row.value for row in rows] == pytest.approx([by_pyomo(model)] * 2)


def test_a_stranger_is_refused():
    for stranger in (pyo.ConcreteModel(), cp.Problem(cp.Maximize(cp.Variable())), str(PUMP)):
        with pytest.raises(toc_opt.InputError, match="to_"):
            solve(stranger)


def test_with_memory_a_limit_must_treat_its_values_alike():
    problem = toc_opt.with_rules(case("sticky-2x2"), max_memory=2)
    formulation = toc_opt.formulate(problem, 0.5)
    model = toc_opt.to_pyomo(formulation)
    model.mine = pyo.Constraint(expr=sum(model.advised.values()) <= 1)
    solution = solve(model, gap=0.1)
    assert solution.usage["at_most[mine]"][0] == pytest.approx(solution.evaluation.asks)
    assert solution.evaluation.asks <= 1 + 1e-9
    model.one = pyo.Constraint(expr=next(iter(model.alone.values())) <= 1)
    with pytest.raises(toc_opt.UnsuitableError, match=r"'one'.*memory value"):
        problem_from(model)


@pytest.mark.parametrize("kind, backend", [("fresh", "cvxpy:CLARABEL"), ("advice", "scip")])
def test_a_limit_that_must_hold_exactly_is_met_from_an_inexact_solver(kind, backend):
    made = wide(2, kind, states=3)[0]
    made.options["limits"] = {
        "x": {"table": [{"action": 0, "cost": 1}], "at_most": 4, "at_least": 4}
    }
    solution = solve(made.problem(), 0.5, backend)
    assert solution.status == "optimal"
    assert min(made.judge_policy(solution.policy, 0.5).slack.values()) >= -1e-11
