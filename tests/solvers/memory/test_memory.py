"""The best of all policies, against a linear program over every history of a short horizon."""

import json

import numpy as np
import pytest
from histories import RULES, over_histories, short
from shared import MEDICAL_VALUES, PUMP, case, fitted, log_of
from wide_oracle import wide

import toc_opt
from toc_opt.answers.pipeline import solve_within
from toc_opt.deadline import Deadline
from toc_opt.solvers.local.starts import starting_table
from toc_opt.solvers.settings import Settings


def assert_honest(made, solution):
    outcome = made.judge_policy(solution.policy, solution.budget)
    assert min(outcome.slack.values()) > -1e-9
    assert solution.value == pytest.approx(outcome.value, rel=1e-7, abs=1e-9)
    assert solution.ask_share == pytest.approx(outcome.share, abs=1e-7)


@pytest.mark.sweep
@pytest.mark.parametrize(("seed", "names"), list(enumerate(RULES)))
@pytest.mark.parametrize(("discount", "budget"), [(0.9, 0.2), (1, 0.6)])
def test_the_optimum_is_that_of_a_search_of_every_history(seed, names, discount, budget):
    made = short(seed, names, discount)
    right = over_histories(made, budget)
    problem = toc_opt.with_rules(made.problem(), memory=True)
    if right is None:  # `solve` would go on to seek the cause, which takes many solves
        assert solve_within(problem, budget, "auto", Settings(Deadline())).status == "infeasible"
        return
    solution = toc_opt.solve(problem, budget)
    assert (solution.status, solution.scope) == ("optimal", "all policies")
    assert right * (1 - 1e-4) <= solution.value <= right + 1e-8 <= solution.bound + 2e-8
    assert_honest(made, solution)


def test_an_estimated_problem_keeps_its_margin_with_memory():
    problem = fitted(log_of(case("sticky-2x2"), 2000), 0.9)
    solution = toc_opt.solve(problem, 0.3, gap=1e-2, memory=True)
    assert solution.scope == "all policies within the margin"
    assert solution.ask_share <= 0.3 - solution.margin.amounts.get("budget", 0) + 1e-9


def test_memory_adds_nothing_to_a_fresh_problem(medical):
    for budget, value in MEDICAL_VALUES.items():
        solution = toc_opt.solve(medical, budget, memory=True)
        assert (solution.status, solution.policy.remembers) == ("optimal", False)
        assert solution.value == pytest.approx(value, abs=1e-4)
    made = wide(1, "fresh", 0.9, ["team"])[0]
    made.options["horizon"] = 3
    assert toc_opt.solve(made.problem(), 0.3).value == pytest.approx(over_histories(made, 0.3))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("discount", "family", "names"),
    [
        (None, "plain", ()),
        (None, "loops", ("cap_every",)),
        (1, "loops", ()),
        (1, "dead end", ("ask_cost",)),
        (0.9, "penalty", ()),
        (0.9, "shifted", ()),
        (0.9, "plain", ("deterministic",)),
    ],
)
def test_awkward_problems_get_no_less_than_a_table_and_a_sound_bound(discount, family, names):
    made = wide(2, "hidden", discount, names, family)[0]
    table = toc_opt.solve(made.problem(), 0.3, time_limit=0.3)
    solution = toc_opt.solve(made.problem(), 0.3, gap=1e-3, memory=True)
    assert_honest(made, solution)
    assert solution.bound >= solution.value >= table.value - 1e-3 * table.evaluation.gap_scale.scale


@pytest.mark.sweep
def test_the_trap_is_escaped_and_the_summary_says_that_it_can_be(run, tmp_path):
    path = tmp_path / "trap.toml"
    toc_opt.save(case("trap-3x3"), path)
    options = tmp_path / "options.toml"
    options.write_text("[local]\nstarts = 8\n")
    summary = run("solve", path, "--budget", 0.2, "--backend", "local", "--options", options)
    assert "Memory would add at least 3." in summary
    answer = run("solve", path, "--budget", 0.2, "--memory", "--json")
    assert (answer["status"], answer["format"], answer["scope"]) == ("optimal", 2, "all policies")
    assert 17.8796 <= answer["value"] <= 17.88172  # an independent policy, and bound
    assert "max-memory" in run("solve", path, "--memory", "--backend", "scip", status=2)


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_limit_on_memory_is_kept(most):
    made = short(0)
    del made.options["horizon"]
    solution = toc_opt.solve(made.problem(), 0.1, gap=1e-3, max_memory=most)
    assert len(solution.policy.memories) <= most
    assert_honest(made, solution)
    assert solution.value >= toc_opt.solve(made.problem(), 0.1).value - 1e-6


@pytest.mark.parametrize("names", [(), ("cap",)])
def test_the_product_form_over_state_and_memory(names, tmp_path):
    made = short(3, names, horizon=2)
    problem = toc_opt.with_rules(made.problem(), max_memory=2)
    solution = toc_opt.solve(problem, 0.3, "local", options={"starts": 4})
    assert_honest(made, solution)
    assert toc_opt.solve(made.problem(), 0.3).value - 1e-6 <= solution.value
    assert solution.value <= over_histories(made, 0.3) + 1e-8
    form = toc_opt.formulate(problem, 0.3)
    assert toc_opt.to_pyomo(form).nvariables() == len(form.program.objective)
    assert (
        toc_opt.to_cvxpy(toc_opt.formulate(problem, 0.3, "belief")).problem.solve()
        >= solution.value - 1e-6
    )
    toc_opt.export(problem, tmp_path / "m.lp", 0.3)
    assert "m1" in (tmp_path / "m.lp").read_text()
    even = toc_opt.Evaluation(form.core, starting_table(form.core, 0, 0))
    again = toc_opt.solution_from(form, form.point(even))
    assert again.value >= even.value - 1e-9  # idle asks are dropped
    assert_honest(made, again)


@pytest.fixture(scope="module")
def trap():
    return toc_opt.solve(case("trap-3x3"), 0.2, gap=1e-2, max_memory=3)


def test_the_report_draws_a_small_memory(trap, tmp_path):
    toc_opt.report(trap.problem, tmp_path / "r.html", time_limit=0.5, solution=trap)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2
    assert "then m1" in page


def test_no_ask_is_made_only_to_be_ignored(trap):
    for rules in trap.policy.to_dict()["rules"].values():
        for rule in (rule for rule in rules.values() if rule["ask"]["human"] == 1):
            assert len(set(map(str, rule["advised"]["human"].values()))) > 1


def test_an_agent_resumes_from_a_snapshot_and_survives_the_impossible():
    problem = toc_opt.with_rules(toc_opt.load(PUMP), cap=2, cap_every=4)
    policy = toc_opt.solve(problem, gap=1e-2, memory=True).policy
    random = np.random.default_rng(0)
    agent = toc_opt.Agent(policy, 0)
    asks = []
    for state in random.choice(problem.states, 200):
        asks.append(agent.ask(state).choice)
        saved = json.dumps(agent.snapshot())
        agent = toc_opt.Agent(policy, 0)
        agent.restore(json.loads(saved))
        advice = random.choice([None, *problem.advice]) if asks[-1] else None
        assert agent.act(state, advice).choice in problem.actions
    assert np.reshape(asks, (-1, 4)).sum(axis=1).max() == 2
    with pytest.raises(toc_opt.InputError, match="snapshot"):
        agent.restore({"memory": "m0"})


@pytest.mark.sweep
def test_frontier_and_compare_keep_the_scopes_apart():
    problem = case("trap-3x3")
    curve = toc_opt.frontier(toc_opt.with_rules(problem, memory=True), [0, 0.02, 0.2], gap=1e-2)
    assert (np.diff([point.value for point in curve.points]) >= 0).all()
    assert curve.points[-1].value > 17.7
    table, memory = toc_opt.compare(problem, 0.2, ["rlt", "memory"], gap=1e-2).rows
    assert memory.value > table.bound
    assert table.flags == memory.flags == ()
