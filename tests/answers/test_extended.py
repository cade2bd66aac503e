"""Models with the user's own variables and objectives, from `solve` to the checked solution."""

import itertools
import json
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from shared import case, fitted, log_of
from wide_oracle import wide

import toc_opt
from toc_opt.answers.extended import checked_table
from toc_opt.deadline import Deadline
from toc_opt.models.extended import extended_program
from toc_opt.models.views.reading import read_model
from toc_opt.solvers.adapters import solve_quadratic
from toc_opt.solvers.settings import Settings

FRESH = case("fresh-6x3")

PROBLEMS = {
    "discounted": lambda: FRESH,
    "average": lambda: toc_opt.with_rules(FRESH, average=True),
    "horizon": lambda: toc_opt.with_rules(FRESH, horizon=3),
    "cap": lambda: toc_opt.with_rules(FRESH, cap=1, cap_every=2),
    "deterministic": lambda: toc_opt.with_rules(FRESH, deterministic=True),
    "team until the end": lambda: case("team-episodic-5x2"),
    "costs": lambda: replace(FRESH, minimise=True),
}


def model_of(problem, budget=0.3):
    return toc_opt.to_pyomo(toc_opt.formulate(problem, budget))


def minimising(model, expression):
    model.objective.deactivate()
    model.goal = pyo.Objective(expr=expression, sense=pyo.minimize)
    return model


def staffed(problem, most, budget=0.3):
    model = model_of(problem, budget)
    asks = toc_opt.totals(model).asks
    model.staffed = pyo.Var(problem.states, domain=pyo.Binary)
    model.link = pyo.Constraint(problem.states, rule=lambda m, s: asks(s) <= 200 * m.staffed[s])
    model.staff = pyo.Constraint(expr=sum(model.staffed.values()) <= most)
    return model


def least_asking(problem, target):
    model = model_of(problem, 1)
    model.enough = pyo.Constraint(expr=model.objective.expr >= target)
    return minimising(model, toc_opt.totals(model).asks())


def worst_breach(model):
    rows = model.component_data_objects(pyo.Constraint, active=True)
    return max(-min(row.lslack(), row.uslack()) for row in rows)


@pytest.mark.parametrize("name", PROBLEMS)
def test_staffing_matches_enumeration_and_is_loaded(name):
    problem = PROBLEMS[name]()
    others = itertools.combinations(problem.states, len(problem.states) - 1)
    each = [toc_opt.solve(toc_opt.with_rules(problem, never_ask=list(s)), 0.3) for s in others]
    right = max(each, key=lambda solution: solution.reward).value
    model = staffed(problem, 1)
    solution = toc_opt.solve(model, backend="highs")
    assert solution.status == "optimal"
    assert solution.objective == solution.value == pytest.approx(right, rel=2e-4)
    assert problem.sign * (solution.bound - right) >= -1e-9
    assert worst_breach(model) < 1e-9
    assert solution.variables == {x.name: x.value for x in model.staffed.values()}
    assert solution.duals == {}


def test_a_state_that_is_never_visited_shows_no_asks():
    made, _ = wide(0, "fresh", family="dead end", states=4)
    problem = made.problem()
    model = staffed(problem, 1)
    solution = toc_opt.solve(model, backend="scip")
    unstaffed = [model.staffed[state].value == 0 for state in problem.states]
    assert not np.asarray(solution.policy.ask)[unstaffed].any()


@pytest.mark.parametrize("family", ["plain", "penalty", "shifted"])
@pytest.mark.parametrize("discount", [0.9, None])
def test_least_asking_inverts_the_frontier_whatever_the_rewards(family, discount):
    problem = wide(1, "fresh", discount, family=family, states=4)[0].problem()
    target = toc_opt.solve(problem, 0.1, gap=1e-9)
    solution = toc_opt.solve(least_asking(problem, target.reward))
    assert solution.status == "optimal"
    assert solution.bound <= solution.objective == pytest.approx(target.evaluation.asks, rel=1e-4)


def test_duals_are_slopes_of_the_objective():
    target = toc_opt.solve(FRESH, 0.15)
    solution = toc_opt.solve(least_asking(FRESH, target.value))
    assert solution.duals == {"enough": pytest.approx(1 / target.price)}
    assert solution.usage["at_least[enough]"] == pytest.approx((target.value, target.value))
    data = json.loads(json.dumps(solution.to_dict()))
    assert (data["objective"], data["duals"]) == (solution.objective, solution.duals)
    assert "objective" in repr(solution)
    assert "dual of enough" in solution._repr_html_()


@pytest.mark.parametrize("name", ["discounted", "costs"])
def test_both_routes_give_the_same_duals_and_load_the_same_point(name):
    solved = []
    for with_variable in (False, True):
        model = model_of(PROBLEMS[name]())
        model.room = pyo.Var(bounds=(0, 1))
        model.few = pyo.Constraint(expr=sum(model.asks.values()) <= model.room)
        if not with_variable:
            model.room.fix(1)
        solution = toc_opt.solve(model)
        assert (solution.extension is not None) == with_variable
        assert pyo.value(model.objective) == pytest.approx(solution.reward)
        assert solution.variables == {"room": pytest.approx(1)}
        solved.append(solution)
    assert solved[0].duals == pytest.approx(solved[1].duals)
    assert solved[0].prices == pytest.approx(solved[1].prices)
    assert solved[0].problem.sign * solved[0].duals["few"] > 0


def test_a_convex_objective_matches_cvxpys_own_solve():
    view = toc_opt.to_cvxpy(toc_opt.formulate(FRESH, 0.3))
    goal = cp.Maximize(cp.sum(cp.log(view.variables["asks"])) + view.problem.objective.expr)
    model = cp.Problem(goal, view.problem.constraints)
    solution = toc_opt.solve(model)
    assert goal.value == pytest.approx(solution.objective)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(model.solve(solver="CLARABEL"))
    assert toc_opt.solution_from(FRESH, model).objective == pytest.approx(solution.objective)


def test_a_flow_that_no_table_has_is_not_called_optimal():
    """The long run would need a chance of stopping for good in each state, which no table has."""
    problem = wide(0, "fresh", None, family="dead end", states=4)[0].problem()
    view = toc_opt.to_cvxpy(toc_opt.formulate(problem, 0.3))
    goal = cp.Maximize(cp.min(view.variables["asks"]))
    solution = toc_opt.solve(cp.Problem(goal, view.problem.constraints))
    assert solution.status == "feasible"
    assert solution.objective == pytest.approx(solution.evaluation.state_asks.min())
    assert solution.bound == pytest.approx(0.3 / 4)
    assert max(np.max(row.violation()) for row in view.problem.constraints) < 1e-7


def test_noise_that_breaks_a_row_is_mended():
    model = model_of(FRESH)
    first = FRESH.states[0]
    model.spare = pyo.Var(bounds=(0, 1))
    model.exact = pyo.Constraint(expr=model.asks[first] == 0.5)
    model.left = pyo.Constraint(expr=model.spare <= model.asks[first] - 0.25)
    table = toc_opt.solve(model).table
    noisy = replace(table, ask=0.9999 * table.ask + [0.0001, 0])
    stated = read_model(model)
    mended = checked_table(stated.problem, 0.3, stated.extension, noisy)
    assert mended.evaluation.state_asks[0] == pytest.approx(0.5, abs=1e-9)
    never = checked_table(stated.problem, 0.3, stated.extension, table.alone(FRESH.reduced.core))
    assert never.policy is None


def test_a_conflict_names_only_the_rows_and_options_at_fault():
    model = staffed(FRESH, 6, budget=0.1)
    model.audit = pyo.Constraint(expr=sum(model.asks.values()) >= 4)
    solution = toc_opt.solve(model)
    assert (solution.status, solution.conflict) == ("infeasible", ("budget", "audit"))
    assert solution.least_budget == pytest.approx(4 * (1 - FRESH.discount), abs=1e-5)

    model = staffed(toc_opt.with_rules(FRESH, must_ask=FRESH.states[:2]), 1, budget=1)
    model.idle = pyo.Constraint(expr=sum(model.asks.values()) <= 1000)
    assert toc_opt.solve(model).conflict == ("must_ask", "link", "staff")


@pytest.mark.parametrize("new_variable", [False, True])
def test_a_conflict_has_the_same_names_whether_or_not_rows_become_limits(new_variable):
    model = model_of(FRESH, budget=1)
    model.audit = pyo.Constraint(FRESH.states[:2], rule=lambda m, s: m.asks[s] >= 0.3)
    model.few = pyo.Constraint(expr=sum(model.asks.values()) <= 0.5)
    if new_variable:
        model.spare = pyo.Var(bounds=(0, 1))
        model.spared = pyo.Constraint(expr=model.spare <= sum(model.asks.values()))
    assert (read_model(model).extension is not None) == new_variable
    assert toc_opt.solve(model).conflict == ("audit", "few")


def with_goal(problem, goal, budget=0.3):
    """Return the CVXPY problem that maximises a function of the reward and each state's asks."""
    view = toc_opt.to_cvxpy(toc_opt.formulate(problem, budget))
    totals = toc_opt.totals(view)
    objective = cp.Maximize(goal(totals.reward, totals.asks_by("state").vector))
    return cp.Problem(objective, view.problem.constraints)


@pytest.mark.parametrize("summary", [cp.min, cp.sum])
def test_asks_in_a_free_loop_are_unbounded(summary):
    problem = wide(0, "fresh", 1, family="loops", states=4)[0].problem()
    model = with_goal(problem, lambda _, asks: summary(asks))
    assert toc_opt.solve(model).stop == "unbounded"


@pytest.mark.parametrize("penalty", [cp.norm, cp.sum_squares])
def test_a_huge_constant_does_not_loosen_a_convex_bound(penalty):
    model = with_goal(FRESH, lambda reward, asks: reward - penalty(asks - 1))
    solution = toc_opt.solve(cp.Problem(cp.Maximize(model.objective.expr + 1e9), model.constraints))
    assert solution.status == "optimal"
    assert solution.bound - 1e9 == pytest.approx(model.solve(solver="CLARABEL"), abs=1e-5)


@pytest.mark.parametrize("kind", ["discounted", "average", "horizon", "costs"])
def test_squares_are_proved_without_a_cone(kind, monkeypatch):
    monkeypatch.delattr("toc_opt.solvers.extended.direct.solve_program")
    model = with_goal(PROBLEMS[kind](), lambda reward, asks: reward - cp.sum_squares(asks - 1))
    solution = toc_opt.solve(model)
    best = model.solve(solver="SCS", eps=1e-9)
    assert solution.status == "optimal"
    assert [solution.objective, solution.bound, solution.claimed] == pytest.approx([best] * 3)


def test_squares_have_the_duals_of_their_rows():
    model = with_goal(FRESH, lambda reward, asks: reward - cp.sum_squares(asks))
    audit = toc_opt.totals(model).asks(FRESH.states[0]) >= 1
    model = cp.Problem(model.objective, [*model.constraints, audit])
    (dual,) = toc_opt.solve(model).duals.values()
    model.solve(solver="SCS", eps=1e-9)
    assert abs(dual) == pytest.approx(audit.dual_value, rel=1e-5)


@pytest.mark.parametrize("iterations", [2, 4, 6])
def test_the_tangent_bounds_squares_wherever_the_solver_stops(iterations):
    model = with_goal(FRESH, lambda reward, asks: reward - cp.sum_squares(asks - 1))
    formulation = toc_opt.formulate(FRESH, 0.3)
    extended = extended_program(formulation, read_model(model).extension, quadratic=True)
    settings = Settings(Deadline(), options={"max_iter": iterations}, solver="CLARABEL")
    result = solve_quadratic(extended.program, extended.quadratic, settings)
    assert result.stop == "limit"
    assert result.bound >= model.solve(solver="SCS", eps=1e-9)


def test_squares_can_be_infeasible_or_unbounded():
    model = with_goal(FRESH, lambda reward, asks: reward - cp.sum_squares(asks))
    endless = cp.Problem(cp.Maximize(model.objective.expr + cp.Variable()), model.constraints)
    assert toc_opt.solve(endless).stop == "unbounded"
    too_much = toc_opt.totals(model).reward >= 1e3
    impossible = cp.Problem(model.objective, [*model.constraints, too_much])
    assert toc_opt.solve(impossible).status == "infeasible"


def test_an_unbounded_model_says_so():
    model = model_of(FRESH)
    model.bonus = pyo.Var()
    solution = toc_opt.solve(minimising(model, sum(model.asks.values()) - model.bonus))
    assert (solution.status, solution.stop) == ("unknown", "unbounded")
    assert "unbounded" in solution.message
    assert "'goal'" in solution.message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rules": 3}, "plain rules"),
        ({"formulation": "product"}, "make the model from that one"),
        ({"backend": "memory"}, "memory cannot take"),
        ({"backend": "rlt"}, "rlt cannot take"),
    ],
)
def test_what_cannot_keep_the_additions_is_refused(arguments, words):
    with pytest.raises(toc_opt.InputError, match=words):
        toc_opt.solve(staffed(FRESH, 2), **arguments)


def test_memory_is_that_of_the_model(medical):
    with pytest.raises(toc_opt.InputError, match="before you make the model"):
        toc_opt.solve(staffed(case("sticky-2x2"), 1), max_memory=2)
    problem = toc_opt.with_rules(medical, deterministic=True, max_memory=2)
    model = staffed(problem, 1, budget=0.5)
    solution = toc_opt.solve(model)
    assert toc_opt.evaluate(problem, solution.policy).value == pytest.approx(solution.objective)
    pyo.SolverFactory("highs").solve(model)
    assert solution.objective == pytest.approx(pyo.value(model.objective), rel=2e-4)


def test_a_margin_keeps_the_users_rows(medical):
    problem = fitted(log_of(medical, 2000))
    model = toc_opt.to_pyomo(toc_opt.formulate(problem, 0.2))
    model.level = pyo.Var()
    model.even = pyo.Constraint(problem.states, rule=lambda m, s: m.level <= m.asks[s])
    solution = toc_opt.solve(minimising(model, -model.level))
    assert solution.status == "optimal"
    assert solution.ask_share == pytest.approx(0.2 - solution.margin.amounts["budget"])
    assert solution.evaluation.state_asks == pytest.approx([-solution.objective] * 2)


def test_a_target_keeps_its_margin_under_another_objective(medical):
    model = toc_opt.to_pyomo(toc_opt.formulate(fitted(log_of(medical, 2000)), 1))
    totals = toc_opt.totals(model)
    model.enough = pyo.Constraint(expr=totals.asks("low") >= 10)
    solution = toc_opt.solve(minimising(model, totals.asks()))
    margin = solution.margin.amounts["at_least[enough]"]
    assert margin > 0
    assert solution.objective == pytest.approx(10 + margin)
    assert solution.duals["enough"] == pytest.approx(1)


def test_solution_from_keeps_asks_that_earn_nothing(medical):
    formulation = toc_opt.formulate(medical, 0.5)
    model = toc_opt.to_pyomo(formulation)
    model.audits = pyo.Var(bounds=(20, 30))
    model.audit = pyo.Constraint(expr=sum(model.asks.values()) == model.audits)
    drugs = toc_opt.totals(model).visits(action="drug")
    pyo.SolverFactory("highs").solve(minimising(model, drugs + model.audits))
    solution = toc_opt.solution_from(formulation, model)
    assert solution.evaluation.asks == pytest.approx(20)
    assert solution.objective == pytest.approx(20)
    assert solution.variables == {"audits": pytest.approx(20)}

    with_additions = toc_opt.formulate(model)
    values = {x.name: x.value for x in model.component_data_objects(pyo.Var)}
    named = {name.replace("'", "").replace(" ", "_"): x for name, x in values.items() if x}
    assert toc_opt.solution_from(with_additions, named).objective == pytest.approx(20)


def test_solution_from_says_when_it_could_not_read_the_additions(medical):
    model = model_of(medical)
    pyo.SolverFactory("highs").solve(model)
    model.both = pyo.Constraint(expr=model.asks["low"] * model.asks["high"] >= 0)
    solution = toc_opt.solution_from(toc_opt.formulate(medical, 0.3), model)
    assert solution.value == pytest.approx(pyo.value(model.objective))
    assert "'both'" in solution.message


def test_rows_with_room_to_spare_have_no_price():
    view = toc_opt.to_cvxpy(toc_opt.formulate(FRESH, 0.9))
    asks = view.variables["asks"]
    view.add(cp.sum(asks) <= 15, name="room")
    view.add(cp.sum_squares(asks) <= 1)
    solution = toc_opt.solve(view)
    assert (solution.price, solution.duals) == (0, {"room": 0})


def test_a_policy_with_memory_is_loaded_into_a_model_that_has_it():
    model = model_of(toc_opt.with_rules(case("sticky-2x2"), max_memory=2))
    model.few = pyo.Constraint(expr=toc_opt.totals(model).asks() <= 2)
    solution = toc_opt.solve(model, gap=0.01)
    assert len(solution.policy.memories) == 2
    assert pyo.value(model.objective) == pytest.approx(solution.value)
