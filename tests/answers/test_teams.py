"""Several humans, caps, the average and limits by advice, as users meet them."""

import json
import random

import numpy as np
import pytest
from shared import MEDICAL, MODELS, PUMP, edited, fitted, log_of

import toc_opt
from toc_opt import InputError, UnsuitableError
from toc_opt.answers.margins import tightened
from toc_opt.policies.breaches import breaches
from toc_opt.problems.problem import budgeted

TEAM = MODELS / "team.toml"
OVERRIDES = {"human": ["human"] * 2, "advice": ["wait", "drug"], "action": ["drug", "wait"]}
OVERRIDING = {"table": OVERRIDES | {"cost": [1, 1]}, "at_most": 0.1, "per_step": True}
UNCAPPED = {"auditor": {"cap": None, "cap_every": None}}
KINDS = {
    "team": (TEAM, {}),
    "team table": (TEAM, {"humans": UNCAPPED}),
    "team with a horizon": (TEAM, {"humans": UNCAPPED, "horizon": 12}),
    "cap": (MEDICAL, {"cap": 2}),
    "cap and horizon": (MEDICAL, {"cap": 2, "horizon": 12}),
    "blocks and horizon": (MEDICAL, {"cap": 1, "cap_every": 3, "horizon": 7}),
    "average": (MEDICAL, {"average": True, "cap": 2, "cap_every": 5}),
    "overriding": (MEDICAL, {"limits": {"overrides": OVERRIDING}}),
}


def problem_of(kind):
    return toc_opt.load(KINDS[kind][0], **KINDS[kind][1])


@pytest.mark.parametrize("kind", KINDS)
def test_problems_and_policies_survive_their_files(kind, tmp_path):
    problem = problem_of(kind)
    solution = toc_opt.solve(problem)
    toc_opt.save(problem, tmp_path / "problem.toml")
    again = toc_opt.load(tmp_path / "problem.toml")
    assert again.rules.in_force() == problem.rules.in_force()
    assert toc_opt.solve(again).value == pytest.approx(solution.value, rel=1e-7)
    for name in ("p.json", "p.csv", "p.parquet"):
        toc_opt.save_policy(solution.policy, tmp_path / name)
        policy = toc_opt.load_policy(tmp_path / name)
        assert (policy.horizon, policy.format) == (problem.rules.horizon, solution.policy.format)
        worth = toc_opt.evaluate(again, policy)
        assert worth.value == pytest.approx(solution.value, rel=1e-10)
        assert not breaches(again, worth, solution.budget)


def test_the_order_of_keys_in_a_policy_file_does_not_matter(tmp_path):
    policy = toc_opt.solve(problem_of("team with a horizon")).policy
    toc_opt.save_policy(policy, path := tmp_path / "p.json")
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    again = toc_opt.load_policy(path).to_dict()["rules"]
    assert list(again) == list(map(str, range(12)))
    for step, rules in policy.to_dict()["rules"].items():
        assert all(again[step][state]["ask"] == rules[state]["ask"] for state in rules)


def test_the_team_example_has_its_closed_form():
    """The clerk nets 0.2375 on a small claim and the auditor 2.34 on a large."""
    solution = toc_opt.solve(toc_opt.load(TEAM, humans=UNCAPPED, average=True), 0.5)
    alone = 0.7 * 0.25 + 0.3 * -1.2
    assert solution.value == pytest.approx(alone + 0.3 * 2.34 + 0.2 * 0.2375)
    assert solution.evaluation.shares == pytest.approx({"clerk": 0.2, "auditor": 0.3})
    assert solution.prices == pytest.approx({"budget": 0.2375, "human_budget[clerk]": 0})


def test_the_flags_reach_every_command(run, tmp_path):
    flags = TEAM, "--average", "--cap", 2, "--cap-every", 5
    solved = run("solve", *flags, "--out", policy := tmp_path / "p.csv", "--json")
    assert solved["format"] == 2
    assert sum(solved["shares"].values()) == pytest.approx(solved["ask_share"])
    assert solved["ask_share"] <= 0.4 + 1e-9
    value = pytest.approx(solved["value"], rel=1e-6)
    assert run("evaluate", *flags, policy, "--json")["value"] == value
    simulated = run("simulate", *flags, policy, "--episodes", 200, "--json")
    assert simulated["value"]["low"] < solved["value"] < simulated["value"]["high"]
    assert (simulated["stop"], simulated["steps"]) == ("converged", 1000)
    assert simulated["ask_percentiles"]["100"] <= 400
    (point,) = run("frontier", *flags, "--budgets", 0.5, "--json")["points"]
    (row,) = run("compare", *flags, "--backends", "highs", "--json")["results"]
    assert [(x["value"], x["format"]) for x in (point, row)] == [(value, 2)] * 2
    assert run("check", *flags, "--json")["humans"] == ["clerk", "auditor"]
    texts = [
        run("solve", *flags),
        run("evaluate", *flags, policy),
        run("simulate", *flags, policy, "--episodes", 20),
        run("export", *flags, tmp_path / "team.mps"),
        run("report", *flags, tmp_path / "r.html") + (tmp_path / "r.html").read_text(),
    ]
    assert all("per step" in text and "discounted" not in text for text in texts)


def test_flags_combine_with_the_file(run, tmp_path):
    capped = edited(tmp_path, "budget = 0.5", "cap = 1")
    both = run("solve", MEDICAL, "--budget", 1, "--cap", 1, "--cap-every", 4, "--json")
    assert run("solve", capped, "--cap-every", 4, "--json")["value"] == both["value"]
    assert run("solve", TEAM, "--ask-cost", 100, "--json")["ask_share"] == 0


def test_the_summary_says_what_is_only_an_average(run):
    text = run("solve", MEDICAL, "--max-asks", 30)
    assert "The budget is an average, exceeded in " in text
    assert "max_asks is an average, exceeded in " in text
    assert "For a hard limit on asks, set cap" in text
    text = run("solve", TEAM)
    assert "Only cap[auditor] is hard" in text
    assert "clerk 30%" in text
    assert "shadow price 0.2375" in text


def test_the_long_run_share_stands_beside_the_discounted_one(run, tmp_path):
    """A policy that asks only at its first step has a discounted share of 1 - gamma."""
    solved = run("solve", MEDICAL, "--cap", 1, "--out", policy := tmp_path / "p.json", "--json")
    assert (solved["ask_share"] > 0.009, solved["long_run_share"]) == (True, 0)
    assert "0% in the long run" in run("evaluate", MEDICAL, "--cap", 1, policy)
    assert "cap is 0" in run("evaluate", MEDICAL, "--cap", 0, policy)
    assert run("solve", MEDICAL, "--horizon", 3, "--json")["long_run_share"] is None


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


@pytest.mark.parametrize("kind", ["team", "cap", "blocks and horizon", "average"])
def test_the_agent_keeps_a_cap_whatever_it_observes(kind, tmp_path):
    problem, chance = problem_of(kind), random.Random(0)
    toc_opt.save_policy(toc_opt.solve(problem, 1).policy, tmp_path / "p.csv")
    agent, own = toc_opt.Agent(tmp_path / "p.csv", seed=0), (*problem.rules.humans, problem.rules)
    rules = next(rules for rules in own if rules.cap)
    counted, steps, most = getattr(rules, "name", "human"), problem.rules.horizon or 60, 0
    for _ in range(20):
        agent.reset()
        asks = np.zeros(steps, dtype=int)
        for step in range(steps):
            state = chance.choice(problem.states)
            asks[step // (rules.cap_every or steps)] += (who := agent.ask(state).human) == counted
            if who:
                with pytest.raises(InputError, match="unknown advice"):
                    agent.act(state, "nonsense")
                with pytest.raises(InputError, match="call act"):
                    agent.ask(state)
            agent.act(state, who and chance.choice([None, *problem.advice]), step)
            if chance.random() < 0.1:  # as another process would carry on
                agent.memory = agent.memory
        most = max(most, asks.max())
    assert most == rules.cap


def test_the_agent_refuses_calls_that_would_lose_its_count():
    agent = toc_opt.Agent(toc_opt.solve(problem_of("team")).policy)
    assert agent.ask("large").human == "auditor"
    with pytest.raises(InputError, match="'auditor' was asked"):
        agent.act("large", "pay", human="clerk")
    assert agent.act("large", "pay").choice == "pay"
    with pytest.raises(InputError, match="the agent is at step 1"):
        agent.ask("large", step=0)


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
    for problem in (problem_of("team table"), problem_of("cap"), average):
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


@pytest.fixture(scope="module")
def estimated():
    return fitted(log_of(toc_opt.load(MEDICAL), 5000, overrides=0.3))


def test_every_kind_of_constraint_can_be_tightened(estimated):
    problem = toc_opt.with_rules(
        estimated,
        max_asks=30,
        humans={"human": {"budget": 0.4}},
        groups={"low": {"states": ["low"], "budget": 0.6}},
        limits={"overrides": OVERRIDING | {"at_least": 0.02}},
    )
    before = budgeted(problem.core, 0.5).constraints
    tight, budget = tightened(problem, 0.5, {constraint.name: 0.01 for constraint in before})
    after = budgeted(tight.core, budget).constraints
    assert len(before) == 6
    assert [c.limit for c in after] == pytest.approx([c.limit - c.side * 0.01 for c in before])


@pytest.mark.parametrize(
    "options",
    [
        {"cap": 2, "cap_every": 4, "average": True},
        {"cap": 2, "horizon": 5},
        {"limits": {"overrides": OVERRIDING}, "humans": {"human": {"budget": 0.2}}},
    ],
    ids=lambda options: ", ".join(options),
)
def test_an_estimated_problem_has_margins_under_the_new_rules(estimated, options):
    problem = toc_opt.with_rules(estimated, **options)
    solution = toc_opt.solve(problem, 0.3)
    assert (solution.status, solution.margin.failure) == ("optimal", None)
    assert not breaches(problem, solution.evaluation, 0.3)
    assert solution.margin.amounts
    for name, amount in solution.margin.amounts.items():
        used, limit = solution.usage[name]
        assert 0 < amount <= limit - used + 1e-9
    assert toc_opt.uncertainty(solution, 10).resamples == 10


def test_a_capped_policy_follows_and_counts_advice_that_the_log_never_showed():
    log = log_of(toc_opt.load(MEDICAL), 5000, overrides=0.3)
    log = log[(log["state"] == "low") | (log["advice"] == "wait")].drop(columns=["episode", "step"])
    agent = toc_opt.Agent(toc_opt.solve(toc_opt.with_rules(fitted(log), cap=1)).policy)
    assert agent.act("high", "drug").choice == "drug"
    assert agent.memory == "asks=1"
    assert not agent.ask("low")


def by_hand(**changes):
    """Return a policy that pays and rejects in turn and never asks, with one rule changed."""
    rules = {
        now: {state: {"alone": [[action, then, 1]]} for state in ("small", "large")}
        for now, then, action in (("a", "b", "pay"), ("b", "a", "reject"))
    }
    start = changes.pop("start", {"a": 1})
    rules["a"]["small"] |= changes
    return json.dumps({"format": 2, "policy": {"start": start, "rules": rules}})


def test_a_hand_written_policy_with_memory_has_its_closed_form(run, tmp_path):
    (path := tmp_path / "p.json").write_text(by_hand())
    paying, rejecting = 0.7 * 0.25 + 0.3 * -1.4, 0.7 * -0.375 + 0.3 * -1.2
    value = run("evaluate", TEAM, path, "--json")["value"]
    assert value == pytest.approx((paying + 0.95 * rejecting) / (1 - 0.95**2))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (by_hand(start={"c": 1}), "that first memory has no rules"),
        (by_hand(start={"a": 0.5}), "the start sums to 0.5"),
        (by_hand(alone=[["pay", "c", 1]]), "no rule for state 'small' at memory 'c'"),
        (by_hand(alone=[["pay", None, 1]]), "a next memory belongs with"),
        (by_hand(alone={"pay": 1}), "is not of the form"),
        (by_hand(ask=0.2), "is not of the form"),
        (by_hand(ask={"clrk": 0.2}), "did you mean 'clerk'"),
        (by_hand(ask={"clerk": 0.2}), "no rule for the advice 'pay' of 'clerk'"),
        (by_hand(ask={"clerk": 0.2, "auditor": 0.9}), "sum to 1.1"),
        (by_hand().replace('"format": 2', '"format": 1'), 'needs "format": 2'),
    ],
    ids=lambda text: text[-30:],
)
def test_a_broken_policy_with_memory_names_its_fault(run, tmp_path, text, words):
    (path := tmp_path / "p.json").write_text(text)
    assert words in run("evaluate", TEAM, path, status=2)
