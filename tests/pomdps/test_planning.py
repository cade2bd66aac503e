"""POMDPs: the planner, the filter, controllers and the file format."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve
from shared import MEDICAL, PUMP

import toc_opt

FORMS = """# Every form of entry.
discount: 0.5
values: cost
states: left right T
actions: 2
observations: dark light
start include: left T
T: * uniform
T: 0 identity
T: 1 : left
0.2 0.799999 0
T: 1 : right : * 0
T: 1:right:T 1.000005
T: 1 : 2 reset
O: * uniform
O: 1
1 0  0.5 0.5
0 1
O: 0 : T 0.25 0.75
R: * : * : * : * 1
R: 0 : T : * : light 5
R: 1 : left
1 2 3 4 5 6
R: 1 : right : T -7 9e0
"""


def read(folder, text):
    (folder / "f.pomdp").write_text(text, encoding="utf-8")
    return toc_opt.load_pomdp(folder / "f.pomdp")


def random_pomdp(seed, states=3, discount=0.3):
    random = np.random.default_rng(seed)

    def rows(width):
        weights = random.random((states, width)) ** 3
        weights[weights < 0.1 * weights.max(axis=1, keepdims=True)] = 0
        return sparse.csr_array(weights / weights.sum(axis=1, keepdims=True))

    names = tuple(map(str, range(states))) if seed % 2 else tuple(f"s {i}" for i in range(states))
    start, reward = random.dirichlet(np.ones(states)), random.normal(size=(states, 2))
    return toc_opt.Pomdp(
        "f",
        discount,
        names,
        ("a", "b"),
        ("x", "y"),
        start,
        (rows(states), rows(states)),
        (rows(2), rows(2)),
        reward,
        seed % 3 == 0,
    )


def test_every_form_of_entry(tmp_path):
    pomdp = read(tmp_path, FORMS)
    assert pomdp.start == pytest.approx([0.5, 0, 0.5])
    assert pomdp.transition[0].toarray() == pytest.approx(np.eye(3))
    assert pomdp.transition[1].toarray() == pytest.approx(
        np.array([[0.2, 0.8, 0], [0, 0, 1], [0.5, 0, 0.5]]), abs=1e-6
    )
    assert -pomdp.reward == pytest.approx(
        np.array([[1, 0.2 * 1 + 0.8 * 3.5], [1, 9], [0.25 + 0.75 * 5, 1]]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("values: cost", "Values: Costs"),
        ("T: 1:right:T 1", "T: 1:right:T: 1"),
        ("T: 1 : left\n", "T: 1 : left :\n"),
        ("T: 1 : left\n", "t: 1 : left : "),
        ("T: 0 identity", "T: 0 :\nIdentity"),
        ("T: 1 : 2 reset", "T: 1 : 2 : reset"),
        ("O: 1\n", "O: 1 :\n"),
        ("O: 1\n1 0  0.5 0.5\n", "O: 1 : 0 :\n1 0\nO: 1 : 1 : 0 .5\nO: 1 : 1 : 1 .5\nO: 1 : 2\n"),
        ("R: * : * : * : * 1", "R: * : * : * : * : + 1"),
        ("R: * : * : * : * 1", "R: * : * : * 1"),
        ("R: * : * : * : * 1", "R: * : * : 1"),
        ("-7 9e0", "- 7, 9;"),
        ("-7", "\N{MINUS SIGN}7"),
        ("left right T\n", "left, right, T\n"),
        ("\n", "\r\n"),
    ],
)
def test_other_spellings_read_the_same(tmp_path, old, new):
    assert old in FORMS
    plain, other = read(tmp_path, FORMS), read(tmp_path, FORMS.replace(old, new))
    assert (other.states, other.minimise) == (plain.states, True)
    assert (other.reward == plain.reward).all()
    for one, two in zip(
        plain.transition + plain.observe, other.transition + other.observe, strict=True
    ):
        assert not (one != two).nnz


def test_the_start_may_come_first_and_unused_observation_rows_may_be_absent(tmp_path):
    text = "start: b\ndiscount: .5\nstates: a b\nactions: 1\nobservations: 1\n"
    pomdp = read(tmp_path, text + "T: 0 : * : a 1\nO: 0 : a : 0 1\nR: 0 : b 3")
    assert toc_opt.plan(pomdp).value == 3


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: right", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: left right", [1, 1, 0]),
        ("start exclude: 0", [0, 1, 1]),
        ("start:\n.25 0.75 0", [1, 3, 0]),
    ],
)
def test_every_form_of_start(tmp_path, line, start):
    assert read(tmp_path, FORMS.replace("start include: left T", line)).start == pytest.approx(
        np.divide(start, sum(start))
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.799999", "0.7", "line 10: T for action '1' and state 'left' sums to 0.9"),
        ("R: 1 : left", "R: 1 : lfet", "line 22: .*did you mean 'left'"),
        ("5 6", "5", "line 24: expected 6 numbers"),
    ],
)
def test_errors_give_the_line(tmp_path, old, new, cause):
    with pytest.raises(toc_opt.InputError, match=cause):
        read(tmp_path, FORMS.replace(old, new))


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_writing_and_reading_changes_nothing(tmp_path_factory, seed, states):
    pomdp, path = random_pomdp(seed, states), tmp_path_factory.getbasetemp() / "round.pomdp"
    toc_opt.save_pomdp(pomdp, path)
    again = toc_opt.load_pomdp(path)
    assert (again.discount, again.minimise, again.actions) == (
        pomdp.discount,
        pomdp.minimise,
        pomdp.actions,
    )
    assert again.reward == pytest.approx(pomdp.reward)
    assert again.start == pytest.approx(pomdp.start)
    for one, other in zip(
        again.transition + again.observe, pomdp.transition + pomdp.observe, strict=True
    ):
        assert abs(one - other).max() < 1e-12


@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 200),
            st.sampled_from(
                [
                    "",
                    ":",
                    "*",
                    "-1",
                    "1e999",
                    "nan",
                    "99999999999",
                    "T",
                    "R:",
                    "start",
                    "uniform",
                    "identity",
                    "²",
                    "0",
                    "states:",
                ]
            ),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_mutated_files_give_only_clear_errors(tmp_path_factory, changes):
    words = FORMS.replace("\n", " \n ").split(" ")
    for at, word in changes:
        words[at % len(words)] = word
    with contextlib.suppress(toc_opt.InputError):
        pomdp = read(tmp_path_factory.getbasetemp(), " ".join(words))
        assert all(np.allclose(rows.sum(axis=1), 1) for rows in pomdp.transition + pomdp.observe)


def expectimax(pomdp, depth):
    """Return the optimum over a finite depth, by searching every history."""
    steps = [
        [move.toarray() * seen for seen in observe.toarray().T]
        for move, observe in zip(pomdp.transition, pomdp.observe, strict=True)
    ]

    def best(beliefs, left):
        if not left:
            return np.zeros(len(beliefs))
        later = best(
            np.concatenate([beliefs @ step for action in steps for step in action]), left - 1
        ).reshape(2, 2, -1)
        return (beliefs @ pomdp.reward + pomdp.discount * later.sum(axis=1).T).max(axis=1)

    return best(pomdp.start[None], depth)[0]


def worth(pomdp, controller):
    """Return a controller's value by one linear solve over (node, state)."""
    nodes, states = len(controller.actions), len(pomdp.states)
    chain, reward = sparse.dok_array((nodes * states,) * 2), np.zeros((nodes, states))
    for node, (name, onward) in enumerate(zip(controller.actions, controller.onward, strict=True)):
        action = pomdp.actions.index(name)
        reward[node] = pomdp.reward[:, action]
        for seen, then in onward.items():
            step = (
                pomdp.transition[action].toarray()
                * pomdp.observe[action].toarray()[:, pomdp.observations.index(seen)]
            )
            chain[node * states : (node + 1) * states, then * states : (then + 1) * states] += (
                pomdp.discount * step
            )
    system = sparse.csc_array(sparse.eye_array(nodes * states) - chain)
    values = spsolve(system, reward.ravel()).reshape(nodes, states)
    return pomdp.sign * pomdp.start @ values[controller.start[""]]


@pytest.mark.parametrize("method", ["exact", "point-based"])
@pytest.mark.parametrize("seed", range(8))
def test_plans_match_a_search_of_every_history(method, seed):
    pomdp = random_pomdp(seed)
    found, truth = toc_opt.plan(pomdp, 2, 1e-5, method=method), pomdp.sign * expectimax(pomdp, 10)
    assert found.status == "optimal"
    assert [found.value, found.bound] == pytest.approx([truth, truth], abs=1e-4)
    assert found.value == pytest.approx(worth(pomdp, found.policy), abs=1e-10)
    early = toc_opt.plan(pomdp, 0, method=method)
    assert pomdp.sign * early.value - 1e-4 <= pomdp.sign * truth <= pomdp.sign * early.bound + 1e-4


def test_memory_adds_nothing_to_the_medical_example(run):
    agents = run("plan", MEDICAL, "--json")["agents"]
    assert [round(agents[name]["value"], 4) for name in ("never", "always")] == [53.8457, 82.3023]
    assert run("plan", MEDICAL, "--ask-cost", 0.1, "--json")["value"] == pytest.approx(
        72.3023, abs=1e-4
    )


@pytest.mark.parametrize(
    "rules",
    [
        {"obey": True},
        {"forbidden": {"low": ["wait"]}},
        {"must_ask": ["high"], "ask_cost": 0.4},
        {"horizon": 3, "ask_cost": 0.29},
    ],
)
def test_on_a_fresh_problem_planning_keeps_the_same_rules_as_solving(medical, rules):
    problem = toc_opt.with_rules(medical, **rules)
    assert toc_opt.plan(problem, gap=1e-6).value == pytest.approx(
        toc_opt.solve(problem, 1).value, rel=1e-6
    )


def test_a_saved_controller_runs_and_simulates_to_its_value(run, tmp_path):
    planned = run(
        "plan",
        PUMP,
        "--agent",
        "choose",
        "--ask-cost",
        0.5,
        "--gap",
        1e-3,
        "--out",
        tmp_path / "c.json",
        "--json",
    )
    assert planned["value"] > planned["agents"]["choose"]["memoryless"] + 0.1
    value = run("simulate", PUMP, tmp_path / "c.json", "--episodes", 3000, "--json")["value"]
    assert value["low"] <= planned["value"] <= value["high"]
    runner = toc_opt.Runner(toc_opt.Controller.load(tmp_path / "c.json"), "smooth")
    assert [runner.action, runner.observe("shaky")] == ["run", "(ask)"]
    assert runner.observe(("shaky", "run")) == "run"


def test_the_filter_follows_bayes_rule_and_refuses_the_impossible(medical):
    belief = toc_opt.BeliefFilter(toc_opt.to_pomdp(toc_opt.load(PUMP), "always"), ("smooth", "run"))
    worn, sound = 0.1 * 0.6 * 0.9, 0.9 * 0.2 * 0.05
    assert belief.update("run", ("shaky", "service"))["shaky|worn"] == pytest.approx(
        worn / (worn + sound)
    )
    silent = toc_opt.BeliefFilter(toc_opt.to_pomdp(medical, "choose"), "low")
    with pytest.raises(toc_opt.InputError, match=r"'high\|wait' is impossible"):
        silent.update("(ask)", ("high", "wait"))
    assert silent.belief == {"low|wait": 0.5, "low|drug": 0.5}
