"""Policies with several humans, caps or the average: their files, and the agent that runs them."""

import json
import random

import numpy as np
import pytest
from shared import MEDICAL, MODELS

import toc_opt
from toc_opt import InputError
from toc_opt.policies.breaches import breaches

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
