"""Humans who only act need no table of advice, and nothing need be hidden from the agent."""

import pandas as pd
import pytest

import toc_opt
from toc_opt import InputError

FREES = {"": 0.0, "near": 0.5, "far": 1.0, "human": 1.0}
"""The chance that a stuck robot moves again, by who was asked."""

TEAM = {"near": {"ask_cost": 0.1}, "far": {"ask_cost": 2}}
TEAM_VALUE = (5 - 2 * 0.1) / 7  # five steps moving, and then two with `near`
SAYS_GO = {"state": ["moving", "stuck"], "advice": ["go", "go"], "probability": [1, 1]}


def robot(names, form="flat", **changes):
    rows = []
    for human in ("", *names):
        rows += [("moving", human, "moving", 0.8), ("moving", human, "stuck", 0.2)]
        rows += [("stuck", human, "moving", FREES[human])]
        rows += [("stuck", human, "stuck", 1 - FREES[human])]
    state = "state" if form == "flat" else "wheels"
    moves = pd.DataFrame(rows, columns=[state, "human", f"next_{state}", "probability"])
    parts = {
        "average": True,
        "start": {state: ["moving"], "probability": [1]},
        "reward": {state: ["moving", "stuck"], "reward": [1, 0]},
    }
    if form != "flat":
        parts["factors"] = {"seen": [state]}
    parts |= {"next": {state: moves}} if form == "factored" else {"transition": moves}
    return toc_opt.from_frames(**parts | changes)


def invoices(**changes):
    """Paying earns 1, and is forbidden to the agent alone."""
    parts = {
        "discount": 0.5,
        "start": {"state": ["due"], "probability": [1]},
        "transition": {"state": ["due"], "next_state": ["due"], "probability": [1]},
        "reward": {"state": ["due", "due"], "action": ["hold", "pay"], "reward": [0, 1]},
        "forbidden": {"human": [""], "action": ["pay"]},
    }
    return toc_opt.from_frames(**parts | changes)


@pytest.mark.parametrize("form", ["flat", "columns", "factored"])
@pytest.mark.parametrize(
    ("humans", "value"), [(None, 5 / 6), ({"far": {}}, 5 / 6), (TEAM, TEAM_VALUE)]
)
def test_humans_without_tables_are_solved_and_saved(tmp_path, form, humans, value):
    problem = robot(humans or ["human"], form, humans=humans)
    toc_opt.save(problem, tmp_path / "saved.toml")
    again = toc_opt.load(tmp_path / "saved.toml")
    assert again.queries == problem.queries
    assert toc_opt.solve(problem).value == pytest.approx(value)
    assert toc_opt.solve(again).value == pytest.approx(value)


@pytest.mark.parametrize("with_table", [["near", "far"], ["far"]])
def test_several_humans_need_nothing_hidden(with_table):
    humans = TEAM | {name: TEAM[name] | {"table": SAYS_GO} for name in with_table}
    assert toc_opt.solve(robot(TEAM, humans=humans)).value == pytest.approx(TEAM_VALUE)


def test_arrays_need_none_for_a_human_who_only_acts():
    moving = [[0.8, 0.2]] * 3
    stuck = [[0, 1], [0.5, 0.5], [1, 0]]
    problem = toc_opt.from_arrays(
        average=True,
        axes={"start": "state", "transition": "state human next_state", "reward": "state"},
        start=[1, 0],
        transition=[moving, stuck],
        reward=[1, 0],
        humans=TEAM,
    )
    assert toc_opt.solve(problem).value == pytest.approx(TEAM_VALUE)


def test_a_factored_problem_saves_each_table_under_its_own_human(tmp_path):
    humans = {"near": {}, "far": {"advice": ["go"], "probability": [1]}}
    toc_opt.save(robot(humans, "factored", humans=humans), tmp_path / "saved.toml")
    assert toc_opt.load(tmp_path / "saved.toml").queries.advice == (("(no advice)",), ("go",))


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_forbidden_alone_gives_a_human_something_to_do(form):
    problem = invoices(forbidden=form({"human": [""], "action": ["pay"]}), ask_cost=0.25)
    assert toc_opt.solve(problem).value == pytest.approx(0.75 / (1 - 0.5))


@pytest.mark.parametrize("form", ["flat", "factored"])
@pytest.mark.parametrize(
    ("humans", "cause"),
    [
        ({"fra": {}}, "unknown human 'far'"),
        ({"far": {}, "fra": {"ask_cost": 1}}, "no row .*human 'fra'"),
        (None, "unknown human 'far'"),
    ],
)
def test_a_misspelt_human_is_refused(form, humans, cause):
    with pytest.raises(InputError, match=cause):
        robot(["far"], form, humans=humans)


def test_a_human_who_neither_advises_nor_acts_is_refused():
    with pytest.raises(InputError, match=r"humans\.clerk: the table of advice is missing"):
        invoices(forbidden=None, humans={"clerk": {"ask_cost": 1}})


REPLIES = [(None, "pay"), ("(no advice)", "pay"), ("done", "pay"), (True, "pay"), (False, "hold")]


def test_an_agent_takes_it_that_the_human_came(tmp_path):
    toc_opt.save_policy(toc_opt.solve(invoices()).policy, tmp_path / "policy.json")
    agent = toc_opt.Agent(tmp_path / "policy.json")
    for reply, action in REPLIES:
        assert agent.ask("due")
        assert agent.act("due", reply).choice == action
    assert agent.act("due").choice == "hold"  # nobody was asked


def test_a_dispatcher_takes_it_that_the_human_came(tmp_path):
    fleet = toc_opt.Fleet([toc_opt.Kind("invoice", invoices(), 1)], capacity=1)
    toc_opt.plan_fleet(fleet).save(tmp_path / "plan.json")
    dispatcher = toc_opt.Dispatcher(tmp_path / "plan.json")
    for reply, action in REPLIES:
        assert dispatcher.ask(["due"]) == ["human"]
        assert dispatcher.act([reply]) == [action]
    dispatcher.ask(["due"])
    assert dispatcher.act({}) == ["pay"]
