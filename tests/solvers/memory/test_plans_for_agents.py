"""`plan` on a problem, in which the planner and growth take turns, against every history."""

import pytest
from histories import over_histories, short

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.pomdps.agents import agent_core, pomdp_for
from toc_opt.reductions.hidden_kept import with_hidden_kept
from toc_opt.solvers.memory.evaluation import MemoryEvaluation
from toc_opt.solvers.memory.planned import AgentPlanner

every_agent = pytest.mark.parametrize("agent", ["never", "always", "choose"])
some_rules = pytest.mark.parametrize("names", [("ask_cost",), ("team", "cap"), ("obey",)])


def problem_and_optimum(names, agent):
    made = short(5, names)
    problem = made.problem()
    if agent != "choose":
        made.options.pop("cap", None)
        made.options["never_ask" if agent == "never" else "must_ask"] = [0, 1]
    return problem, over_histories(made, 1)


@some_rules
@every_agent
def test_the_planner_matches_the_histories(names, agent):
    problem, right = problem_and_optimum(names, agent)
    found = toc_opt.plan(problem, agent=agent)
    assert (found.status, found.stop) == ("optimal", "converged")
    assert found.value == pytest.approx(right, rel=1e-4)


@some_rules
@every_agent
def test_growth_alone_matches_the_histories(names, agent, monkeypatch):
    monkeypatch.setattr(AgentPlanner, "take_turn", lambda *_: 1.0)
    monkeypatch.setattr(AgentPlanner, "has_ended_at", lambda *_: True)
    problem, right = problem_and_optimum(names, agent)
    found = toc_opt.plan(problem, agent=agent)
    assert (found.status, found.method) == ("optimal", "growth from the best table")
    assert found.value == pytest.approx(right, rel=1e-4)
    value, _ = toc_opt.simulate_controller(found.pomdp, found.policy, 3000)
    assert abs(value.estimate - right) < value.high - value.low


@some_rules
@every_agent
def test_the_planners_controller_is_worth_as_much_as_a_table(names, agent):
    problem, right = problem_and_optimum(names, agent)
    core = agent_core(problem, agent)
    pomdp = pomdp_for(problem, agent, core)
    core = with_hidden_kept(core)
    planner = AgentPlanner(core, pomdp, Deadline(), 1e-6, method="auto", seed=0)
    while not planner.has_ended_at(planner.prices):
        planner.take_turn(planner.prices)
    table = planner.new_table(most=200)
    assert MemoryEvaluation(core, table).reward == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize(
    ("method", "used"), [("exact", "incremental pruning"), ("point-based", "point-based")]
)
def test_a_method_that_is_named_is_used(method, used):
    problem, right = problem_and_optimum(("ask_cost",), "never")
    found = toc_opt.plan(problem, agent="never", method=method)
    assert (found.method, found.value) == (used, pytest.approx(right, rel=1e-4))


def test_exact_is_refused_to_an_agent_that_chooses():
    with pytest.raises(toc_opt.UnsuitableError, match="use point-based"):
        toc_opt.plan(short(5).problem(), method="exact")
