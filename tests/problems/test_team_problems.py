"""Problems with several humans, caps, the average and limits by advice."""

import pytest
from shared import MEDICAL, MODELS, PUMP, edited

import toc_opt
from toc_opt import InputError, UnsuitableError

TEAM = MODELS / "team.toml"
UNCAPPED = {"auditor": {"cap": None, "cap_every": None}}


def test_the_team_example_has_its_closed_form():
    """The clerk nets 0.2375 on a small claim and the auditor 2.34 on a large."""
    solution = toc_opt.solve(toc_opt.load(TEAM, humans=UNCAPPED, average=True), 0.5)
    alone = 0.7 * 0.25 + 0.3 * -1.2
    assert solution.value == pytest.approx(alone + 0.3 * 2.34 + 0.2 * 0.2375)
    assert solution.evaluation.shares == pytest.approx({"clerk": 0.2, "auditor": 0.3})
    assert solution.prices == pytest.approx({"budget": 0.2375, "human_budget[clerk]": 0})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("discount = 0.95", "discount = 0.95\naverage = true", "average takes the place of disc"),
        ("discount = 0.95", "", "give a discount, or average"),
        ("discount = 0.95", 'average = "yes"', "expected true or false"),
        ("discount = 0.95", "average = true\nhorizon = 3", "contradicts horizon"),
        ("[humans.clerk]\nask_cost = 0.05\nbudget = 0.3", "[human]", "humans takes the place of"),
        ("cap = 2\n", "", "humans.auditor.cap_every needs cap"),
        ("budget = 0.5", "cap_every = 5", "cap_every needs cap"),
        ("budget = 0.5", "cap = 2.5", "cap is 2.5; expected a whole number"),
        ("budget = 0.5", "cap = 1000000000000", "over the limit"),
        ("cap_every = 10", "cap_every = 1000000000000", "over the limit"),
        ("budget = 0.3", "budget = 30", r"humans.clerk.budget is 30"),
        ("ask_cost = 0.5", "ask_costs = 0.5", "did you mean 'ask_cost'"),
        ('"valid", "pay", 0.9]', '"valid", "pay", 0.5]', "humans.clerk: the probabilities"),
    ],
)
def test_a_bad_file_is_refused_in_its_own_words(run, tmp_path, old, new, words):
    assert words in run("check", edited(tmp_path, old, new, source=TEAM), status=2)


def test_a_limit_can_name_who_was_asked_and_what_they_said():
    """The auditor says to pay 62% of large claims, and may be heeded in that once in ten steps."""
    table = {"human": ["auditor"], "advice": ["pay"], "action": ["pay"], "cost": [1]}
    limits = {"trust": {"table": table, "at_most": 0.1, "per_step": True}}
    problem = toc_opt.load(TEAM, humans=UNCAPPED, average=True, limits=limits)
    assert toc_opt.solve(problem, 1).evaluation.shares["auditor"] == pytest.approx(0.1 / 0.62)
    for column, label in (("human", "audtor"), ("advice", "wait"), ("action", "pya")):
        with pytest.raises(InputError, match=label):
            toc_opt.load(TEAM, limits={"x": {"table": table | {column: [label]}, "at_most": 1}})


def test_the_environment_keeps_caps_and_takes_several_humans():
    pytest.importorskip("gymnasium")
    from toc_opt.learning.environment import TransferEnv

    env = TransferEnv(toc_opt.load(TEAM))
    assert env.action_space.nvec.tolist() == [3] + [2] * 5
    env.reset(seed=0)
    asked = [env.step([2, 0, 0, 1, 0, 1])[4] for _ in range(20)]
    assert [info["human"] for info in asked] == (["auditor"] * 2 + [None] * 8) * 2
    assert all(info["action"] == (info["advice"] or "pay") for info in asked)
    _, reward, *_, info = env.step([1, 1, 1, 1, 1, 1])
    assert info["human"] == "clerk"
    assert round(reward + 0.05, 9) in (0, -0.5, -2)


def test_planning_and_learning_refuse_what_they_cannot_keep():
    average = toc_opt.load(PUMP, average=True)
    with pytest.raises(UnsuitableError, match=r"held to average.*give a discount"):
        toc_opt.to_pomdp(average)
    team = toc_opt.load(TEAM, humans=UNCAPPED)
    for problem in (team, toc_opt.load(MEDICAL, cap=2), average):
        with pytest.raises(UnsuitableError):
            toc_opt.learn(problem)


def test_a_second_human_can_break_the_markov_property():
    """Sight of the bearing tells all, and the technician's advice does not."""
    from toc_opt.problems.to_tables import to_tables

    tables = to_tables(toc_opt.load(PUMP))
    pairs = [(state, hidden) for state in ("smooth", "shaky") for hidden in ("sound", "worn")]
    sight = [{"state": s, "hidden": h, "advice": h, "probability": 1} for s, h in pairs]
    technician = tables.pop("human")
    one = toc_opt.diagnose(toc_opt.from_frames(**tables, humans={"seer": sight}))
    two = toc_opt.diagnose(toc_opt.from_frames(**tables, humans={"seer": sight, "t": technician}))
    assert (one.counterfactual.holds, two.counterfactual.holds) == (True, False)
    assert "by t" in str(two.counterfactual)
