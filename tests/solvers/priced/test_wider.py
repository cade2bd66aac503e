"""Several humans, hard caps, the long-run average, and the prices of constraints."""

import csv

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from shared import CASES, MEDICAL, case
from wide_oracle import Wide, wide

import toc_opt


def references():
    with (CASES / "wider.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            flags = [flag.split() for flag in row["flags"].split("--")[1:]]
            options = {
                name.replace("-", "_"): int(*value) if value else True for name, *value in flags
            }
            path = MEDICAL if row["case"] == "medical" else CASES / f"{row['case']}.toml"
            yield pytest.param(
                path,
                options,
                float(row["budget"]),
                float(row["lower"]),
                id=f"{row['case']} {row['flags']}",
            )


@pytest.mark.parametrize(("path", "options", "budget", "right"), list(references()))
def test_solvers_models_and_files_agree_with_the_references(path, options, budget, right, tmp_path):
    problem = toc_opt.load(path, **options)
    for backend in ("dp", "highs"):
        solution = toc_opt.solve(problem, budget, backend)
        assert (solution.status, solution.value) == ("optimal", pytest.approx(right, rel=1e-6))
    formulation, solver = (
        toc_opt.export(problem, tmp_path / "p.mps", budget).formulation,
        highspy.Highs(),
    )
    solver.silent()
    solver.readModel(str(tmp_path / "p.mps"))
    solver.run()
    assert -solver.getObjectiveValue() == pytest.approx(right, rel=1e-6)
    model, view = toc_opt.to_pyomo(formulation), toc_opt.to_cvxpy(formulation)
    pyo.SolverFactory("highs").solve(model)
    view.problem.solve("HIGHS")
    for solved in (model, view):
        assert toc_opt.solution_from(formulation, solved).value == pytest.approx(right, rel=1e-6)


def test_a_teams_model_is_labelled_by_human():
    team = toc_opt.with_rules(case("team-6x3"), cap=1)
    model, state = toc_opt.to_pyomo(toc_opt.formulate(team, 0.3)), f"{team.states[0]}@asks=0"
    assert (state, "doctor") in model.asks
    assert (state, "nurse", team.advice[0], team.actions[0]) in model.advised
    assert (state, team.actions[0]) in model.alone
    assert set(model.human_budget) == {"nurse", "doctor"}


@pytest.mark.parametrize("kind", ["advice", "hidden"])
@pytest.mark.parametrize("discount", [0.9, None])
def test_a_policy_satisfies_the_product_form_of_a_capped_team(kind, discount, tmp_path):
    problem = wide(1, kind, discount, ["own cap", "own budget", "overrides"])[0].problem()
    solution = toc_opt.solve(problem, 0.3, "local", options={"starts": 2})
    formulation = toc_opt.export(problem, tmp_path / "p.mps", 0.3).formulation
    program = formulation.program
    point = formulation.point(toc_opt.Evaluation(formulation.core, solution.table))
    residual = program.activity(point) - program.limit
    assert np.where(program.equal, np.abs(residual), residual).max() < 1e-9
    assert program.objective @ point == pytest.approx(solution.value)
    assert toc_opt.to_pyomo(formulation).nvariables() == len(point)


@pytest.mark.parametrize("backend", ["dp", "highs"])
def test_each_price_is_the_slope_of_its_limit(backend):
    def solved(budget=0.25, doctor=0.1, first=0.1):
        limits = {
            "first": {
                "table": {"action": [team.actions[0]], "cost": [1]},
                "at_most": first,
                "per_step": True,
            }
        }
        return toc_opt.solve(
            toc_opt.with_rules(team, humans={"doctor": {"budget": doctor}}, limits=limits),
            budget,
            backend,
        )

    team = case("team-6x3")
    here = solved()
    for name, moved in {
        "budget": solved(budget=0.2501),
        "human_budget[doctor]": solved(doctor=0.1001),
        "at_most[first]": solved(first=0.1001),
    }.items():
        slope = (moved.value - here.value) / 1e-4 / here.evaluation.steps
        assert slope > 1e-3
        assert here.prices[name] == pytest.approx(slope, rel=1e-3)


def islands(links, rewards, **options):
    """Each state's two actions lead where `links` says. Advice reveals a hidden coin."""
    size = len(links)
    move = np.zeros((size, 2, 2, size, 2))
    for state, action in np.ndindex(size, 2):
        for target, chance in links[state][action].items():
            move[state, :, action, target] = chance / 2
    reward = np.array(rewards, dtype=float)[:, None, :] * np.ones((2, 1))
    start, says = np.eye(size)[0][:, None] * [0.5, 0.5], np.tile(np.eye(2), (size, 1, 1))
    return Wide(start, {"human": says}, move, np.zeros((size, 2, 2)), reward, None, options)


@pytest.mark.parametrize("backend", ["dp", "highs", "cvxpy:CLARABEL", "scip"])
def test_the_average_depends_on_where_the_start_can_lead(backend):
    stay = [[{state: 1}] * 2 for state in range(5)]
    # A gamble leads to 10 or 0 a step, a safe move to 4, and nothing leads to 100.
    made = islands(
        [[{1: 0.5, 2: 0.5}, {3: 1}], *stay[1:]], [[0, 9], [10, 10], [0, 0], [4, 4], [100, 100]]
    )
    solution = toc_opt.solve(made.problem(), 0.3, backend)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(5))


@pytest.mark.parametrize("backend", ["dp", "highs"])
def test_classes_that_the_best_flow_keeps_apart_are_joined(backend):
    # Staying pays 1 in the first state and 2 in the second, where only half the steps may be spent.
    limits = {
        "second": {
            "table": {"state": [1, 1], "action": [0, 1], "cost": [1, 1]},
            "at_most": 0.5,
            "per_step": True,
        }
    }
    problem = islands(
        [[{0: 1}, {1: 1}], [{1: 1}, {0: 1}]], [[1, 0], [2, 0]], limits=limits
    ).problem()
    solution = toc_opt.solve(problem, 0, backend)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(1.5, rel=1e-4))
    assert solution.value < 1.5


def test_a_hidden_value_that_never_changes_is_averaged_over():
    made = islands([[{0: 1}] * 2], [[0, 0]])
    made.move[0] = np.eye(2)[:, None, None, :]
    made.reward[0] = np.eye(2)
    solution = toc_opt.solve(made.problem(), 0.4)
    assert solution.value == pytest.approx(0.4 + 0.6 / 2)
    assert solution.bound >= solution.value


def test_a_cap_that_cannot_bind_needs_no_memory(medical):
    for options in ({"cap": 0}, {"cap": 5, "cap_every": 5}, {"cap": 10**12, "horizon": 3}):
        assert toc_opt.solve(toc_opt.with_rules(medical, **options)).policy.format == 1


@pytest.mark.parametrize("criterion", [{}, {"average": True}])
def test_a_cap_and_a_duty_to_ask_conflict(medical, criterion):
    solution = toc_opt.solve(toc_opt.with_rules(medical, must_ask=["high"], cap=2, **criterion), 1)
    assert (solution.status, solution.conflict) == ("infeasible", ("must_ask", "cap"))
