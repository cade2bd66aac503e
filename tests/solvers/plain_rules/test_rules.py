"""Policies of a few plain rules."""

import itertools
import re

import numpy as np
import pytest
from scipy import sparse
from shared import CASES, MEDICAL, fitted, log_of
from wide_oracle import wide

import toc_opt
from toc_opt.answers.plain_rules import in_plain_rules
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.solvers.plain_rules import list_search


def solve_in_rules(problem, budget, most):
    local = toc_opt.problem_class(problem) != "fresh" and not problem.rules.deterministic
    arguments = {"backend": "local", "options": {"starts": 4}} if local else {}
    return toc_opt.solve(problem, budget, rules=most, **arguments)


def passes(test, values):
    """Return whether the values of a state's factors pass one test of a condition."""
    name, said = test.split(" is ")
    value = values[name]
    named = re.findall(r"\w*\d", said)
    if said.endswith(" or more"):
        return value >= named[0]
    if said.endswith(" or less"):
        return value <= named[0]
    if " to " in said:
        return named[0] <= value <= named[1]
    return value not in named if "not" in said else value in named


def instruction(sentences, values):
    """Return what the first rule that applies says to do."""
    for sentence in sentences:
        when, does = sentence.removesuffix(".").split(": ")
        if when in ("Always", "Otherwise"):
            return does
        if all(passes(test, values) for test in when.removeprefix("If ").split(" and ")):
            return does
    raise AssertionError(values)


def followed(sentences, values, actions):
    """Read the rules as a person would: the chance of asking, and the actions alone and advised."""
    does = instruction(sentences, values)
    if "ask" in does:
        asking, _, alone = does.partition("; on the rest ")
        share = re.match(r"on ([\d.]+)%", asking)
        chance = float(share[1]) / 100 if share else 1.0
    else:
        alone = does
        chance = 0.0
    told = {advice: action for action, advice in re.findall(r"(\w+) if told (\w+)", does)}
    advised = [[told.get(advice, advice) == action for action in actions] for advice in actions]
    return chance, [action == (alone or actions[0]) for action in actions], advised


def test_five_rules_keep_the_value_and_say_all_that_the_policy_does():
    problem = toc_opt.load(CASES / "wear-10x6-factors.toml")
    solution = solve_in_rules(problem, 0.1, 5)
    assert len(solution.rules) <= 5
    assert solution.value >= 0.99 * 99.7597
    assert solution.value + solution.given_up == pytest.approx(99.7598, abs=1e-3)
    read = []
    for state in problem.states:
        gauge, load = state.split("/")
        read.append(followed(solution.rules, {"gauge": gauge, "load": load}, problem.actions))
    ask, alone, advised = zip(*read, strict=True)
    policy = toc_opt.Policy(problem.states, problem.actions, problem.actions, ask, alone, advised)
    evaluation = toc_opt.evaluate(problem, policy)
    assert evaluation.value == pytest.approx(solution.value, rel=1e-12)
    assert evaluation.ask_share <= 0.1


def test_one_rule_is_the_best_choice_for_all_states():
    problem = toc_opt.load(MEDICAL, deterministic=True)
    labels = (problem.states, problem.advice, problem.actions)
    actions = np.eye(2)
    values = []
    for ask, alone, *advised in itertools.product([0, 1], actions, actions, actions):
        policy = toc_opt.Policy(*labels, [ask] * 2, [alone] * 2, [advised] * 2)
        values.append(toc_opt.evaluate(problem, policy).value)
    solution = solve_in_rules(problem, 1, 1)
    assert solution.value == pytest.approx(max(values))
    assert solution.rules[0].startswith("Always: ")


def labelling(best):
    """States follow in a ring, and each pays 1 for its best action. Advice is a coin toss."""
    states = len(best)
    following = (np.arange(states) + 1) % states
    rows = np.arange(2 * states)
    return toc_opt.from_arrays(
        start=np.full(states, 1 / states),
        hidden=np.ones((states, 1)),
        human=np.full((states, 1, 2), 0.5),
        transition=sparse.csr_array((np.ones(2 * states), (rows, np.repeat(following, 2)))),
        reward=np.eye(2)[best],
        axes={
            "human": "state hidden advice",
            "transition": "state action next_state",
            "reward": "state action",
        },
        discount=0.9,
    )


def test_a_range_with_an_exception_is_found_and_said_briefly():
    state = np.arange(200)
    best = (state >= 60) & (state < 140) & (state != 77)
    solution = solve_in_rules(labelling(best.astype(int)), 0.1, 2)
    assert solution.value == pytest.approx(1 / (1 - 0.9))
    assert solution.rules == ("If state is 60 to 139 and state is not 77: 1.", "Otherwise: 0.")


def test_a_cut_among_very_many_values_loses_at_most_one_bin():
    best = np.arange(5000) >= 3217
    solution = solve_in_rules(labelling(best.astype(int)), 0.1, 2)
    assert solution.value >= (1 - 1 / 256) / (1 - 0.9)


def test_the_search_takes_few_evaluations(monkeypatch):
    best = np.random.default_rng(0).integers(2, size=2000)
    made = []
    original = Evaluation.__init__

    def counted(self, *arguments, **keywords):
        made.append(None)
        original(self, *arguments, **keywords)

    monkeypatch.setattr(Evaluation, "__init__", counted)
    solution = solve_in_rules(labelling(best), 0.1, 3)
    assert solution.value > max(best.mean(), 1 - best.mean()) / (1 - 0.9)
    assert len(made) < 200


def test_one_rule_finds_the_best_random_choice():
    """Each of two states pays 1 or 2 for the action that leaves it, so staying put earns nothing.

    With p the chance of action 0, the chain is in state 0 for 1 - p of the time, and earns
    3 p (1 - p) a step. That peaks at a half.
    """
    problem = toc_opt.from_arrays(
        start=[1, 0],
        hidden=np.ones((2, 1)),
        human=np.full((2, 1, 2), 0.5),
        transition=np.array([[[0, 1], [1, 0]], [[0, 1], [1, 0]]]),
        reward=np.array([[1, 0], [0, 2]]),
        axes={
            "human": "state hidden advice",
            "transition": "state action next_state",
            "reward": "state action",
        },
        average=True,
    )
    solution = solve_in_rules(problem, 0.3, 1)
    assert solution.value == pytest.approx(0.75, rel=1e-3)
    assert solution.ask_share == 0


def test_with_no_time_left_one_rule_still_keeps_the_budget():
    table = toc_opt.solve(toc_opt.load(MEDICAL), 0.3)
    solution = in_plain_rules(table, 3, 1e-4, Deadline(0))
    assert solution.stop == "time_limit"
    assert len(solution.rules) == 1
    assert solution.ask_share <= 0.3 + 1e-12


def test_a_search_that_loses_only_its_own_share_of_the_time_says_so(monkeypatch):
    table = toc_opt.solve(toc_opt.load(MEDICAL), 0.3)
    monkeypatch.setattr(list_search, "_SEARCH_SHARE", 0.0)
    assert in_plain_rules(table, 3, 1e-4, Deadline(600)).stop == "time_limit"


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
    kind = ("fresh", "advice", "hidden")[seed % 3]
    discount = (0.9, 1, 0.8, None)[seed % 4]
    made, _ = wide(seed, kind, discount, OPTIONS[seed], states=3)
    solution = solve_in_rules(made.problem(), 0.6, 3)
    judged = made.judge_policy(solution.policy, 0.6)
    assert len(solution.rules) <= 3
    assert solution.value == pytest.approx(judged.value)
    assert min(judged.slack.values()) >= -1e-9


def test_rules_for_an_estimated_problem_keep_its_margin():
    problem = fitted(log_of(toc_opt.load(MEDICAL), 3000))
    solution = toc_opt.solve(problem, 0.3, rules=1)
    assert solution.budget == 0.3
    assert 0.2 < solution.ask_share <= 0.3 - solution.margin.amounts["budget"] + 1e-12


def test_the_summary_and_the_report_lead_with_the_rules(run, tmp_path):
    rule = toc_opt.solve(toc_opt.load(MEDICAL), rules=1).rules[0]
    assert f"1. {rule}" in run("solve", MEDICAL, "--rules", 1)
    run("report", MEDICAL, tmp_path / "page.html", "--rules", 1)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.index(rule) < page.index('<div class="answer">')


def test_rules_and_memory_contradict_each_other():
    with pytest.raises(toc_opt.InputError, match="rules or memory"):
        toc_opt.solve(toc_opt.load(MEDICAL), rules=2, memory=True)
