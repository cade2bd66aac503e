"""Elicitation, against closed forms and the LP that it exports."""

from dataclasses import replace

import highspy
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import binom
from shared import MODELS, edited

import toc_opt
from toc_opt.elicitation.belief_lp import belief_graph
from toc_opt.elicitation.reductions import from_differences, from_reinforcement_learning

TWO, THERMOSTAT = MODELS / "two-preferences.toml", MODELS / "thermostat.toml"


def two(cost, right, repeatable=True):
    query = toc_opt.Query(
        "which", ["tea", "coffee"], cost, [[right, 1 - right], [1 - right, right]], repeatable
    )
    return replace(toc_opt.load_elicitation(TWO), queries=[query])


def test_the_noisy_query_matches_the_gamblers_ruin(run):
    # Ask until one answer leads by three, then serve that for ever.
    sure = 4**3 / (4**3 + 1)
    queries = 3 * (2 * sure - 1) / 0.6
    answer = run("elicit", TWO, "--json")
    assert answer["status"] == "optimal"
    assert (
        answer["value"]
        == pytest.approx(10 * sure - 0.1 * queries)
        == pytest.approx(9.36154, abs=1e-5)
    )
    assert (answer["no_queries"], answer["full_knowledge"]) == pytest.approx((5, 10))
    assert sum(ask["frequency"] for ask in answer["asks"]) == pytest.approx(queries, rel=0.1)


@pytest.mark.parametrize(
    ("cost", "right", "value"), [(1, 1, 9), (0, 1, 10), (0, 0.8, 10), (0, 0.5, 5), (6, 1, 5)]
)
def test_a_query_takes_no_discount_even_when_free(cost, right, value):
    found = toc_opt.elicit(two(cost, right))
    assert found.status == "optimal"
    assert (found.value, found.bound) == pytest.approx((value, value))


def test_a_free_query_made_once_a_step_is_a_running_majority():
    steps = np.arange(1, 300)
    right = binom.sf(steps // 2, steps, 0.8) + 0.5 * binom.pmf(steps / 2, steps, 0.8)
    found = toc_opt.elicit(two(0, 0.8, repeatable=False), gap=1e-5)
    assert found.value - 1e-9 <= 0.9 ** (steps - 1) @ right <= found.bound + 1e-9
    assert found.status == "optimal"


@pytest.mark.parametrize(("budget", "value"), [(0, 5), (0.05, 7), (1, 9)])
def test_the_lp_takes_a_budget_and_exports(run, tmp_path, budget, value):
    path = edited(tmp_path, "0.8]", "1]", "0.2]", "0]", "0.1]", "1]", source=TWO)
    answer = run("elicit", path, "--budget", budget, "--export", tmp_path / "e.mps", "--json")
    assert (answer["status"], answer["value"]) == ("optimal", pytest.approx(value))
    assert answer["query_share"] <= budget
    solver = highspy.Highs()
    solver.silent()
    solver.readModel(str(tmp_path / "e.mps"))
    solver.run()
    assert -solver.getObjectiveValue() == pytest.approx(value)


def test_the_lp_and_the_pomdp_agree_with_a_window():
    thermostat = toc_opt.load_elicitation(THERMOSTAT)
    queries = [
        toc_opt.Query(
            f"{state}?",
            ["no", "yes"],
            lambda seen, state=state: 0.2 if state in seen else np.inf,
            np.eye(2)[[int(state in h) for h in thermostat.hypotheses]],
        )
        for state in ("cool", "warm")
    ]
    problem = replace(thermostat, queries=queries)
    assert toc_opt.elicit(problem, budget=10).value == pytest.approx(toc_opt.elicit(problem).value)


def test_the_thermostat_asks_about_what_is_being_felt(run, tmp_path):
    answer = run("elicit", THERMOSTAT, "--gap", 1e-4, "--out", tmp_path / "c.json", "--json")
    assert answer["no_queries"] < answer["value"] < answer["full_knowledge"]
    assert answer["asks"][0]["state"].endswith(answer["asks"][0]["query"].removesuffix("-ok"))
    value = run("simulate", THERMOSTAT, tmp_path / "c.json", "--json")["value"]
    assert value["low"] <= answer["value"] <= value["high"]


def test_reinforcement_learning_learns_from_the_first_reward():
    learning = from_reinforcement_learning(toc_opt.load_elicitation(TWO))
    assert toc_opt.elicit(learning).value == pytest.approx(0.5 + 0.9 * 10)


def test_differences_give_the_optimal_policy():
    thermostat = toc_opt.load_elicitation(THERMOSTAT)
    cells, reward = (
        [(s, a) for s in thermostat.states for a in thermostat.actions],
        thermostat.reward[2],
    )
    chain = list(zip(cells[1:], cells, np.diff(reward.ravel()), strict=False))
    policy, truth = (
        toc_opt.solve(from_differences(thermostat, chain)).policy,
        thermostat.with_reward(reward),
    )
    assert toc_opt.evaluate(truth, policy).value == pytest.approx(toc_opt.solve(truth).value)
    with pytest.raises(toc_opt.InputError, match="no chain"):
        from_differences(thermostat, chain[1:])
    with pytest.raises(toc_opt.InputError, match="other differences"):
        from_differences(thermostat, [*chain, (cells[0], cells[2], 7.0)])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"tea", 0.8]', '"tea", 0.7]', "'likes-tea' in state 'home' sum to 0.9"),
        ('["which", 0.1]', '["which", -1]', "negative"),
        (
            '["likes-tea", "home", "tea", 1]',
            '["likes-tee", "home", "tea", 1]',
            "did you mean 'likes-tea'",
        ),
        ("discount = 0.9", "discount = 0.9\nbudget = 0.1", "noise-free"),
        ("discount = 0.9", "discount = 0.9\nwindow = -1", "window"),
    ],
)
def test_bad_files_name_their_fault(run, tmp_path, old, new, cause):
    assert cause in run("elicit", edited(tmp_path, old, new, source=TWO), status=2)


def with_poison(problem):
    """Add an action like the first that costs a fortune."""
    moves = problem.transition.toarray().reshape(len(problem.states), len(problem.actions), -1)
    return replace(
        problem,
        actions=["poison", *problem.actions],
        transition=np.concatenate([moves[:, :1], moves], axis=1),
        reward=np.insert(problem.reward, 0, -1e11, axis=2),
    )


@pytest.mark.parametrize(("shift", "poison"), [(1e4, False), (1e9, False), (0, True), (-1e9, True)])
@pytest.mark.parametrize(
    ("right", "cost", "budget", "value"), [(0.8, 0.1, None, 9.361538), (1, 1, 0.05, 7)]
)
def test_scale_changes_no_claim(shift, poison, right, cost, budget, value):
    problem = with_poison(two(cost, right)) if poison else two(cost, right)
    found = toc_opt.elicit(replace(problem, reward=problem.reward + shift), budget)
    assert (found.status, found.notes) == ("optimal", ())
    figures = np.array([found.value, found.bound, found.no_queries, found.full_knowledge])
    assert figures - shift / (1 - 0.9) == pytest.approx([value, value, 5, 10], abs=1e-5)


def drawn(seed, states):
    random = np.random.default_rng(seed)
    return toc_opt.Elicitation(
        discount=0.9,
        states=[f"s{at}" for at in range(states)],
        actions=["a", "b"],
        hypotheses=list("wxyz"),
        prior=random.dirichlet(np.ones(4)),
        start=np.eye(states)[0],
        transition=np.eye(states)[random.integers(states, size=(2, states, 2))].mean(axis=0),
        reward=random.integers(4, size=(4, states, 2)),
        queries=[
            toc_opt.Query(f"is {at}", ["no", "yes"], 0.1 * at, np.eye(2)[1 * (np.arange(4) == at)])
            for at in range(3)
        ],
    )


def test_a_context_is_named_whatever_is_in_the_labels():
    problem = replace(two(1, 1), states=["at|home"], hypotheses=["likes|tea", "likes\\coffee"])
    for budget in (None, 0.05):
        (ask,) = toc_opt.elicit(problem, budget).asks
        assert ask.state == "at\\|home"
        assert ask.belief == {"likes|tea": 0.5, "likes\\coffee": 0.5}


@pytest.mark.parametrize(("seed", "budget"), [*((at, 0.02 * at) for at in range(6)), (0, 1e-4)])
def test_a_budget_gives_the_optimum_of_the_exported_lp(seed, budget):
    problem = drawn(seed, 3)
    program = belief_graph(problem).program(budget)
    rows, equal = program.matrix.toarray(), program.equal
    right = -linprog(
        -program.objective, rows[~equal], program.limit[~equal], rows[equal], program.limit[equal]
    ).fun
    found = toc_opt.elicit(problem, budget)
    assert found.status == "optimal"
    assert [found.value, found.bound] == pytest.approx([right, right])
    assert found.query_share <= budget


@pytest.mark.parametrize("budget", [None, 0.1])
def test_with_no_time_to_build_the_policy_makes_no_queries(budget):
    problem = drawn(0, 40)
    hurried, best = toc_opt.elicit(problem, budget, 0), toc_opt.elicit(problem, 1)
    assert (hurried.status, hurried.asks) == ("feasible", ())
    assert hurried.value <= best.no_queries + 1e-9 < best.value <= hurried.bound
    if budget is None:
        value, _ = toc_opt.simulate_controller(problem.pomdp, hurried.policy, 2000)
        assert value.low <= hurried.value <= value.high
