"""The break-even price, and the memory that is shown."""

import json
from types import SimpleNamespace

import pytest
from shared import MEDICAL, MEDICAL_VALUES

import toc_opt
from toc_opt.answers.agents import AgentPlan
from toc_opt.answers.references import Baseline
from toc_opt.display.sentences import break_even, figures
from toc_opt.policies.alignment import aligned
from toc_opt.policies.describe import memory_graph, own_memories, rule_rows
from toc_opt.support.wording import percent

WORTH_OF_AN_ASK = (MEDICAL_VALUES[0.5] - MEDICAL_VALUES[0.1]) / 40
"""The curve is straight there, and those budgets differ by 40 discounted asks."""


@pytest.mark.parametrize("cost", [0, 0.05, 0.2])
def test_the_break_even_price_does_not_depend_on_the_present_cost(cost):
    solution = toc_opt.solve(toc_opt.load(MEDICAL, ask_cost=cost), 0.2)
    assert solution.price == pytest.approx(WORTH_OF_AN_ASK - cost, abs=1e-5)
    assert solution.to_dict()["break_even_price"] == pytest.approx(WORTH_OF_AN_ASK, abs=1e-5)
    assert "break-even price 0.2890" in figures(solution)["marginal value"]


def test_the_break_even_price_of_minimised_costs_is_the_saving():
    problem = toc_opt.from_frames(
        discount=0.9,
        start={"state": ["s"], "probability": [1]},
        human={"state": ["s", "s"], "advice": ["a", "b"], "probability": [0.5, 0.5]},
        transition={
            "state": ["s", "s"],
            "action": ["a", "b"],
            "next_state": ["s", "s"],
            "probability": [1, 1],
        },
        cost={"state": ["s"] * 4, "advice": [*"aabb"], "action": [*"abab"], "cost": [0, 4, 4, 0]},
        ask_cost=0.5,
    )
    assert toc_opt.solve(problem, 0.3).break_even_price == pytest.approx(2)


def test_the_report_gives_the_whole_break_even_price(tmp_path):
    toc_opt.report(toc_opt.load(MEDICAL, ask_cost=0.2), tmp_path / "r.html", 0.2)
    assert "price: 0.289 an ask, counting the 0.2 it costs now" in (tmp_path / "r.html").read_text()


def test_asks_that_differ_in_cost_have_a_price_on_top_of_each():
    solution = toc_opt.solve(toc_opt.load(MEDICAL, ask_cost={"low": 0.1, "high": 0.2}), 0.1)
    assert solution.break_even_price is None
    assert break_even(solution).endswith(" on top of the 0.1 to 0.2 that an ask costs now")


def test_the_cost_of_an_ask_that_may_not_be_made_is_no_part_of_the_price():
    problem = toc_opt.load(MEDICAL, ask_cost={"low": 0.1, "high": 5}, never_ask=["high"])
    solution = toc_opt.solve(problem, 0.1)
    assert solution.break_even_price == pytest.approx(solution.price + 0.1)


def test_an_ask_that_is_too_dear_is_not_said_to_break_even_at_its_cost():
    solution = toc_opt.solve(toc_opt.load(MEDICAL, ask_cost=5), 0.2)
    assert solution.break_even_price is None
    assert break_even(solution) == "no more than the 5 that an ask costs now"


@pytest.mark.parametrize("options", [{}, {"average": True}])
def test_only_memory_that_can_be_reached_is_shown(options, tmp_path):
    following = {"lost": "first", "first": "last", "last": "last"}
    rules = {
        memory: {state: {"alone": [["wait", after, 1]]} for state in ("low", "high")}
        for memory, after in following.items()
    }
    path = tmp_path / "policy.json"
    path.write_text(json.dumps({"format": 2, "policy": {"start": {"first": 1}, "rules": rules}}))
    problem = toc_opt.load(MEDICAL, **options)
    policy = aligned(problem, toc_opt.load_policy(path))
    evaluation = toc_opt.evaluate(problem, policy)

    assert own_memories(policy, evaluation) == 2
    graph = memory_graph(policy, evaluation)
    assert graph.names == ("first", "last")
    assert graph.listing().rows[-1][:3] == ["last", "last", "100%"]
    shown = rule_rows(policy, evaluation, most=40)
    assert {row[0].partition("@")[2] for row in shown.rows} == {"first", "last"}


def test_a_share_near_all_has_just_the_digits_that_tell_it_apart():
    assert [percent(0.9996375152), percent(0.999991), percent(1)] == ["99.96%", "99.9991%", "100%"]


@pytest.mark.parametrize(("planned", "gain"), [(12.0, 2.0), (9.9999, 0.0), (9.0, None)])
def test_memory_is_never_said_to_lose(planned, gain):
    plan = SimpleNamespace(value=planned, pomdp=SimpleNamespace(sign=1.0))
    assert AgentPlan(plan, Baseline(10.0)).gain_from_memory(gap=1e-3) == gain
