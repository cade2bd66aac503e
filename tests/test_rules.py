"""Policies of a few plain rules."""

import itertools
import re

import numpy as np
import pytest
from support import CASES, MEDICAL
from wide_oracle import wide

import toc_opt
from toc_opt.answers.plain_rules import in_rules
from toc_opt.deadline import Deadline


def ruled(problem, budget, most):
    backend = "local" if toc_opt.problem_class(problem) != "fresh" else "auto"
    if problem.rules.deterministic:
        backend = "auto"
    return in_rules(
        toc_opt.solve(
            problem, budget, backend, options={"starts": 4} if backend == "local" else {}
        ),
        most,
        1e-4,
        Deadline(60),
    )


def followed(sentences, values, actions):
    """Read the rules as a person would: the chance of asking, and the actions alone and advised."""

    def holds(test):
        name, said = test.split(" is ")
        value, named = values[name], re.findall(r"\w*\d", said)
        if said.endswith((" or more", " or less")):
            return value >= named[0] if said.endswith("more") else value <= named[0]
        return (
            named[0] <= value <= named[1] if " to " in said else (value in named) != ("not" in said)
        )

    for sentence in sentences:
        when, does = sentence.removesuffix(".").split(": ")
        if when in ("Always", "Otherwise") or all(map(holds, when[3:].split(" and "))):
            asking, _, alone = does.partition("; on the rest ") if "ask" in does else ("", "", does)
            share = re.match(r"on ([\d.]+)%", asking)
            told = {advice: action for action, advice in re.findall(r"(\w+) if told (\w+)", asking)}
            advised = [
                [told.get(advice, advice) == action for action in actions] for advice in actions
            ]
            chance = float(share[1]) / 100 if share else float(bool(asking))
            return chance, [action == (alone or actions[0]) for action in actions], advised
    raise AssertionError(values)


def test_five_rules_keep_the_value_and_say_all_that_the_policy_does():
    problem = toc_opt.load(CASES / "wear-10x6-factors.toml")
    solution = ruled(problem, 0.1, 5)
    sentences = solution.details["rules"]
    assert len(sentences) <= 5
    assert solution.value >= 0.99 * 99.7597
    assert solution.value + solution.given_up == pytest.approx(99.7598, abs=1e-3)
    read = [
        followed(
            sentences, dict(zip(("gauge", "load"), state.split("/"), strict=True)), problem.actions
        )
        for state in problem.states
    ]
    policy = toc_opt.Policy(
        problem.states, problem.actions, problem.actions, *zip(*read, strict=True)
    )
    evaluation = toc_opt.evaluate(problem, policy)
    assert evaluation.value == pytest.approx(solution.value, rel=1e-12)
    assert evaluation.ask_share <= 0.1


def test_one_rule_is_the_best_choice_for_all_states():
    problem = toc_opt.load(MEDICAL, deterministic=True)
    states, (ask, *acts) = problem.states, [[0, 1], *[np.eye(2)] * 3]
    values = [
        toc_opt.evaluate(
            problem,
            toc_opt.Policy(
                states, problem.advice, problem.actions, [x] * 2, [alone] * 2, [advised] * 2
            ),
        ).value
        for x, alone, *advised in itertools.product(ask, *acts)
    ]
    solution = ruled(problem, 1, 1)
    assert solution.value == pytest.approx(max(values))
    assert solution.details["rules"][0].startswith("Always: ")


OPTIONS = [
    (),
    ("team", "own budget"),
    ("cap",),
    ("cap_every", "obey"),
    ("horizon", "group"),
    ("forbidden", "never_ask"),
    ("deterministic", "must_ask"),
    ("share limit", "ask_cost"),
]


@pytest.mark.parametrize("seed", range(len(OPTIONS)))
def test_rules_keep_every_constraint_and_have_their_exact_value(seed):
    kind, discount = ("fresh", "advice", "hidden")[seed % 3], (0.9, 1, 0.8, None)[seed % 4]
    made = wide(seed, kind, discount, OPTIONS[seed], states=3)[0]
    solution = ruled(made.problem(), 0.6, 3)
    judged = made.judge_policy(solution.policy, 0.6)
    assert len(solution.details["rules"]) <= 3
    assert solution.value == pytest.approx(judged.value)
    assert min(judged.slack.values()) >= -1e-9
