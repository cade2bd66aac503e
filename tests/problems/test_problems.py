"""Building, refusing and saving problems."""

import dataclasses
import tomllib

import numpy as np
import pandas as pd
import pytest
from oracle import KINDS, dense
from scipy import sparse
from shared import MEDICAL, MODELS, ROOT, edited

import toc_opt
from toc_opt import synthetic


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"wait", "low", 0.9', '"wait", "low", 0.8', ["transition", "'low'", "'wait'", "0.9"]),
        ('"wait", "low", 0.9', '"wait", "low", 0.90002', ["1.00002"]),
        ('"wait", "low", 0.9', '"wait", "low", nan', ["transition", "NaN", "'wait'"]),
        ('"wait", "low", 0.9', '"wait", "low", -0.9', ["-0.9", "negative", "'wait'"]),
        ('"wait", "low", 0.9', '"wait", "low", "lots"', ["'lots'", "not a number"]),
        ('"wait", "low", 0.9', '"wait", "low", "1/0"', ["not a number"]),
        ('"wait", "low", 0.9', '"wait", "low"', ["does not fit"]),
        ('"wait", "low", 0.9', '"wait", "lwo", 0.9', ["'lwo'", "did you mean 'low'"]),
        (
            '["low", "wait", "low", 0.9',
            '["lwo", "wait", "low", 0.9',
            ["'lwo'", "did you mean 'low'"],
        ),
        (
            '["low", "wait", "low", 0.9',
            '["low", "wiat", "low", 0.9',
            ["'wiat'", "did you mean 'wait'"],
        ),
        (
            '["low", "wait", "high", 0.1]',
            '["low", "wait", "low", 0.1]',
            ["transition", "duplicate"],
        ),
        ('["high", 0.5]', '["low", 0.5]', ["start", "duplicate"]),
        ('["high", 0.5]', '["hgih", 0.5]', ["start", "did you mean 'high'"]),
        (
            '  ["high", "upset-poor", "drug", 0.1],\n',
            "",
            ["reward", "no row", "'upset-poor'", "'drug'"],
        ),
        ('"upset-poor", "drug", 0.1', '"upset-pour", "drug", 0.1', ["did you mean 'upset-poor'"]),
        ('"upset-poor", "drug", 0.1', '"upset-poor", "wait", 0.1', ["reward", "duplicate"]),
        ('"upset-poor", "drug", 0.1', '"upset-poor", "drug", inf', ["not finite"]),
        ('  ["high", "upset-poor", "drug", 1],\n', "", ["human", "no row", "'upset-poor'"]),
        ('"next_state"', '"nextstate"', ["column", "did you mean 'next_state'"]),
        ("budget = 0.5", "budgte = 0.5", ["did you mean 'budget'"]),
        ("budget = 0.5", "budget = 1.5", ["budget", "1.5"]),
        ("budget = 0.5", 'budget = "half"', ["budget", "half"]),
        ("budget = 0.5", "terminal = {a = 3}", ["terminal", "list"]),
        ("budget = 0.5", 'terminal = ["high"]', ["terminal state"]),
        ("budget = 0.5", "horizon = 0", ["horizon"]),
        ("budget = 0.5", 'must_ask = ["low"]\nnever_ask = ["low"]', ["required in 'low'"]),
        ("budget = 0.5", "limits = 3", ["limits"]),
        ("format = 1", "format = 2", ["newer"]),
        ("format = 1", "", ["format"]),
        ("format = 1", "format = = 1", ["not valid TOML"]),
        ("discount = 0.99", "discount = 1", ["terminal"]),
        ("[reward]", "[rewards]", ["did you mean 'reward'"]),
    ],
)
def test_bad_input_is_named_in_the_users_labels(run, tmp_path, old, new, words):
    message = run("check", edited(tmp_path, old, new), status=2)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    "pair", [("0.06", "0.94"), ('"1/3"', '"2/3"'), ("0.333333", "0.666666"), ('"6%"', "0.94")]
)
def test_sums_that_are_one_as_typed_are_accepted_and_rescaled(tmp_path, pair):
    problem = toc_opt.load(
        edited(tmp_path, '"low", 0.9]', f'"low", {pair[0]}]', '"high", 0.1]', f'"high", {pair[1]}]')
    )
    assert problem.transition.sum(axis=1) == pytest.approx(1, abs=1e-15)


def frames():
    file = tomllib.loads(MEDICAL.read_text())
    return {
        name: pd.DataFrame(t["rows"], columns=t["columns"])
        for name, t in file.items()
        if isinstance(t, dict)
    }


def test_reordering_rows_and_renaming_labels_changes_no_value():
    names = {"low": "z", "high": "a", "wait": "9", "drug": "10"}
    for seed in range(5):
        tables = {
            name: frame.sample(frac=1, random_state=seed).replace(names)
            for name, frame in frames().items()
        }
        solution = toc_opt.solve(toc_opt.from_frames(discount=0.99, **tables), 0.5)
        assert solution.value == pytest.approx(68.2963, abs=1e-4)
        assert solution.policy.to_dict()["a"]["alone"] == {"10": 1}


def test_axes_may_come_in_any_stated_order_and_are_never_guessed():
    random = np.random.default_rng(0)
    move, reward = random.dirichlet(np.ones(3), (3, 2, 3)), random.random((3, 2, 3))
    shared = {
        "discount": 0.9,
        "start": [1, 0, 0],
        "human": np.full((3, 2), 0.5),
        "labels": {"action": "abc"},
    }
    usual = {"transition": "state advice action next_state", "reward": "state advice action"}
    other = {"transition": "action next_state state advice", "reward": "action state advice"}
    variants = [
        (move, reward, usual),
        (sparse.csr_array(move.reshape(-1, 3)), reward, usual),
        (move.transpose(2, 3, 0, 1), reward.transpose(2, 0, 1), other),
    ]
    values = [
        toc_opt.solve(toc_opt.from_arrays(transition=t, reward=r, axes=axes, **shared), 0.3).value
        for t, r, axes in variants
    ]
    assert values == pytest.approx([values[0]] * 3)
    with pytest.raises(toc_opt.InputError, match="state the order"):
        toc_opt.from_arrays(transition=move, reward=reward, axes={}, **shared)
    with pytest.raises(toc_opt.InputError, match="shape"):
        toc_opt.from_arrays(transition=move, reward=reward, axes=other, **shared)


def test_problems_are_immutable_and_leave_their_input_alone():
    made = dense(0, "hidden")
    problem = made.problem()
    made.reward[:] = 0
    assert problem.reward.any()
    with pytest.raises(ValueError, match="read-only"):
        problem.transition.data[0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.discount = 0.5


def test_the_class_is_detected_from_the_numbers():
    classes = [toc_opt.problem_class(dense(0, kind).problem()) for kind in KINDS]
    assert classes == ["fresh", "persistent advice", "persistent hidden"]
    odd_start = dense(0, "fresh")
    odd_start.start = np.array([[1.0, 0], [0, 0]])
    assert toc_opt.problem_class(odd_start.problem()) == "persistent hidden"


def test_hidden_values_that_behave_alike_collapse_to_the_advice():
    small, random = dense(0, "advice"), np.random.default_rng(0)
    doubled = dataclasses.replace(
        small,
        start=np.repeat(small.start, 2, 1) / 2,
        human=np.repeat(small.human, 2, 1),
        reward=np.repeat(small.reward, 2, 1),
    )
    doubled.move = (
        np.repeat(small.move, 2, 1)[..., None] * random.dirichlet([1, 1], (2, 4, 2, 2, 2))
    ).reshape(2, 4, 2, 2, 4)
    assert toc_opt.problem_class(doubled.problem()) == "persistent advice"
    assert toc_opt.solve(doubled.problem(), 0.3).value == pytest.approx(
        small.best_found(0.3), rel=1e-4
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("discount", [0.9, 1])
def test_a_saved_problem_loads_as_it_was(tmp_path, kind, discount):
    problem = dense(4, kind, 3, discount, sparse=True).problem()
    toc_opt.save(problem, tmp_path / "p.toml")
    again, solution = toc_opt.load(tmp_path / "p.toml"), toc_opt.solve(problem, 0.3)
    assert (again.states, again.terminal, again.actions) == (
        problem.states,
        problem.terminal,
        problem.actions,
    )
    assert toc_opt.evaluate(again, solution.policy).value == pytest.approx(
        solution.value, rel=1e-12
    )


def test_large_tables_are_saved_as_parquet(tmp_path):
    problem = synthetic.fresh(600)
    toc_opt.save(problem, tmp_path / "p.toml")
    assert len(list(tmp_path.glob("p.transition.*.parquet"))) == 1
    assert abs(toc_opt.load(tmp_path / "p.toml").transition - problem.transition).max() < 1e-15


def test_the_shipped_examples_are_those_in_models():
    examples = list((ROOT / "toc_opt" / "examples").glob("*.toml"))
    assert len(examples) == 5
    assert all(path.read_bytes() == (MODELS / path.name).read_bytes() for path in examples)
