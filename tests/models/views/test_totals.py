"""Each ready expression has the value that an exact evaluation of the policy gives."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from shared import MEDICAL, ROOT, case

import toc_opt
from toc_opt import InputError, UnsuitableError, synthetic
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.models.catalogue import fixed_memory
from toc_opt.models.views.pyomo_model import variables_of

HELPDESK = ROOT / "models" / "helpdesk.toml"
TEAM = ROOT / "models" / "team.toml"
PUMP = ROOT / "models" / "pump.toml"


def by_evaluation(problem, policy, table):
    """Return the total of a table, which `evaluate` finds as the use of a limit."""
    limited = toc_opt.with_rules(problem, limits={"it": {"table": table, "at_most": 1e9}})
    evaluation = toc_opt.evaluate(limited, policy)
    (limit,) = [each for each in evaluation.core.constraints if each.label == "it"]
    return evaluation.total(limit.amount)


def holding_a_random_table(problem):
    """Return the model of a nonconvex problem at the point of a random table, and that policy."""
    formulation = toc_opt.formulate(problem, 1)
    core = formulation.core
    weights = np.random.default_rng(0).random(core.shape) * core.open_choice
    table = PolicyTable.following(core, weights)
    point = formulation.point(Evaluation(core, table))
    model = toc_opt.to_pyomo(formulation)
    for variable, value in zip(variables_of(model, formulation.program), point, strict=True):
        variable.set_value(float(value), skip_validation=True)
    with_memory = fixed_memory(problem, 1)
    if with_memory is None:
        return model, problem.reduced.policy(table)
    return model, problem.reduced.lift(with_memory.lift(table))


def solved_by_highs(problem):
    formulation = toc_opt.formulate(problem, 0.3)
    model = toc_opt.to_pyomo(formulation)
    pyo.SolverFactory("highs").solve(model)
    return model, toc_opt.solution_from(formulation, model).policy


def tables_for(problem):
    """Return tables by action, by state and action, by human, and by the hidden value."""
    state = problem.states[-1]
    action = problem.actions[-1]
    hidden = problem.hidden[problem.pair_hidden[-1]]
    return [
        {"action": [action], "cost": [2]},
        {"state": [state], "action": [action], "cost": [3]},
        {"human": [problem.humans[-1], ""], "action": [action, action], "cost": [1, 5]},
        {"state": [state], problem.hidden_column: [hidden], "action": [action], "cost": [7]},
    ]


CASES = {
    "fresh": (solved_by_highs, lambda: toc_opt.load(HELPDESK)),
    "horizon": (solved_by_highs, lambda: toc_opt.load(MEDICAL, horizon=3)),
    "humans and a cap": (solved_by_highs, lambda: toc_opt.load(TEAM)),
    "average": (solved_by_highs, lambda: toc_opt.load(MEDICAL, average=True)),
    "deterministic": (solved_by_highs, lambda: toc_opt.load(MEDICAL, deterministic=True)),
    "until the end": (solved_by_highs, lambda: case("episodic-5x2")),
    "persistent advice": (holding_a_random_table, lambda: case("sticky-2x2")),
    "persistent hidden": (holding_a_random_table, lambda: case("latent-3x2")),
    "memory and a cap": (holding_a_random_table, lambda: toc_opt.load(PUMP, max_memory=2, cap=1)),
}


@pytest.mark.parametrize("name", CASES)
def test_every_total_is_that_of_the_policy(name):
    holding, load = CASES[name]
    problem = load()
    model, policy = holding(problem)
    totals = toc_opt.totals(model)
    evaluation = toc_opt.evaluate(problem, policy)
    state = problem.states[-1]
    action = problem.actions[-1]
    human = problem.humans[-1]
    expected = [
        (totals.value, evaluation.value),
        (totals.reward, problem.sign * evaluation.value),
        (totals.steps, evaluation.steps),
        (totals.asks(), evaluation.asks),
    ]
    as_tables = [
        (totals.asks(state, human=human), {"state": [state], "human": [human], "cost": [1]}),
        (totals.visits(state, action=action), {"state": [state], "action": [action], "cost": [1]}),
        *((totals.total(table), table) for table in tables_for(problem)),
    ]
    expected += [(total, by_evaluation(problem, policy, table)) for total, table in as_tables]
    for expression, right in expected:
        assert pyo.value(expression) == pytest.approx(right, abs=1e-6)


@pytest.mark.parametrize("name", ["lp", "product", "printed", "belief"])
def test_the_asks_are_what_the_budget_limits_in_each_formulation(medical, name):
    model = toc_opt.to_pyomo(toc_opt.formulate(medical, 0.3, name))
    for at, variable in enumerate(model.component_data_objects(pyo.Var)):
        variable.set_value(1 / (at + 1))
    if name == "lp":  # its budget is on `advised`, which equals `asks` only at a feasible point
        pyo.SolverFactory("highs").solve(model)
    assert pyo.value(toc_opt.totals(model).asks()) == pytest.approx(pyo.value(model.budget.body))


def test_one_line_ties_two_regions_alike_in_both_libraries():
    problem = toc_opt.load(HELPDESK)

    def row(model):
        totals = toc_opt.totals(model)
        return totals.asks(region="north") <= 2 * totals.asks(region="south")

    model = toc_opt.to_pyomo(problem)
    model.even = pyo.Constraint(expr=row(model))
    view = toc_opt.to_cvxpy(problem)
    view.add(row(view.problem))
    table = {"region": ["north", "south"], "human": ["human"] * 2, "cost": [1, -2]}
    limited = toc_opt.with_rules(problem, limits={"even": {"table": table, "at_most": 0}})
    right = toc_opt.solve(limited).value
    assert right < toc_opt.solve(problem).value - 0.1
    assert toc_opt.solve(model).value == pytest.approx(right)
    assert toc_opt.solve(view).value == pytest.approx(right)


def test_a_breakdown_has_each_total_by_label_and_as_a_vector():
    view = toc_opt.to_cvxpy(toc_opt.load(HELPDESK))
    view.problem.solve(solver=cp.HIGHS)
    totals = toc_opt.totals(view)
    by_region = totals.visits_by("region")
    # Calls come from each region in fixed shares, over 1 / (1 - 0.99) steps.
    right = {"north": 35, "south": 30, "east": 20, "west": 15}
    assert {name: total.value for name, total in by_region.items()} == pytest.approx(right)
    assert by_region.vector.value == pytest.approx([right[name] for name in by_region])
    busy = totals.asks_by("state", desk="busy")
    assert len(busy) == 4
    assert busy.vector.value.sum() == pytest.approx(totals.asks("desk=busy").value)
    assert list(totals.asks_by("human")) == ["human"]


def test_a_total_of_nothing_still_makes_a_constraint(medical):
    model = toc_opt.to_pyomo(medical)
    model.none = pyo.Constraint(expr=toc_opt.totals(model).asks([]) <= 1)
    assert toc_opt.solve(model).value == pytest.approx(toc_opt.solve(medical).value)


def test_the_asks_of_a_state_are_one_term():
    problem = synthetic.fresh(30)
    model = toc_opt.to_pyomo(problem)
    asks = toc_opt.totals(model).asks_by("state").vector
    assert [str(each) for each in asks] == [model.asks[s].name for s in problem.states]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda t: t.asks(region="nort"), "'nort'"),
        (lambda t: t.asks(regoin="north"), "'regoin'"),
        (lambda t: t.asks("nowhere"), "'nowhere'"),
        (lambda t: t.asks(human="nurse"), "'nurse'"),
        (lambda t: t.visits(action="wait"), "'wait'"),
        (lambda t: t.asks_by("fault"), "'fault'"),
        (lambda t: t.total({"action": ["reset"]}), "'cost'"),
    ],
)
def test_an_unknown_label_is_refused_by_name(wrong, message):
    with pytest.raises(InputError, match=message):
        wrong(toc_opt.totals(toc_opt.to_pyomo(toc_opt.load(HELPDESK))))


def test_a_cost_on_hidden_values_that_were_summed_out_is_refused():
    """Two hidden values behave alike, but which of them holds depends on the last action."""
    moves = np.zeros((1, 3, 2, 1, 3))
    moves[:, :, 0, :] = [0.6, 0.1, 0.3]
    moves[:, :, 1, :] = [0.1, 0.4, 0.5]
    problem = toc_opt.from_arrays(
        discount=0.9,
        start=[[1, 0, 0]],
        human=[[[1, 0], [1, 0], [0, 1]]],
        transition=moves,
        reward=[[[1, 0], [1, 0], [0, 1]]],
        axes={
            "start": "state hidden",
            "human": "state hidden advice",
            "transition": "state hidden action next_state next_hidden",
            "reward": "state hidden action",
        },
    )
    table = {"state": [0], "hidden": [0], "action": [0], "cost": [1]}
    with pytest.raises(UnsuitableError, match="summed out"):
        toc_opt.totals(toc_opt.to_pyomo(problem)).total(table)


def test_a_named_row_keeps_its_name_under_a_new_objective(medical):
    view = toc_opt.to_cvxpy(medical)
    totals = toc_opt.totals(view)
    view.add(totals.reward >= 60, "target")
    solution = toc_opt.solve(cp.Problem(cp.Minimize(totals.asks()), view.problem.constraints))
    assert list(solution.duals) == ["target"]
