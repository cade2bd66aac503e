"""MDPs from other libraries, and with no human, against plain value iteration."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from shared import MEDICAL, PUMP

import toc_opt
from toc_opt import InputError
from toc_opt.problems.to_tables import to_tables

RANDOM = np.random.default_rng(0)
P = RANDOM.random((3, 5, 5)) * (RANDOM.random((3, 5, 5)) < 0.5) + 0.1 * np.eye(5)
P /= P.sum(axis=2, keepdims=True)
R, BY_MOVE = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(3, 5, 5))
BARRED = np.where(np.eye(5, 3, -1), -np.inf, R)


def iterated(moves, reward, discount, sweeps=1500):
    values = np.zeros(len(reward))
    for _ in range(sweeps):
        values = (reward + discount * (moves @ values).T).max(axis=1)
    return values


def value(problem):
    solution = toc_opt.solve(problem)
    assert solution.status == "optimal"
    assert problem.has_human or not solution.policy.ask.any()
    return pytest.approx(solution.value, rel=1e-7)


def listed(matrices):
    return [sparse.csr_matrix(matrix) for matrix in matrices]


@pytest.mark.parametrize("form", [np.array, listed, lambda x: np.array(listed(x), dtype=object)])
@pytest.mark.parametrize(
    ("reward", "mean"),
    [
        (R[:, 0], np.tile(R[:, :1], 3)),
        (R.tolist(), R),
        (sparse.csr_matrix(R), R),
        (BARRED, BARRED),
        (BY_MOVE, (P * BY_MOVE).sum(axis=2).T),
        (listed(BY_MOVE), (P * BY_MOVE).sum(axis=2).T),
        (np.where(P > 0, BY_MOVE, -np.inf), (P * BY_MOVE).sum(axis=2).T),
    ],
)
def test_pymdptoolbox_forms(form, reward, mean):
    assert iterated(P, mean, 0.9).mean() == value(toc_opt.from_mdptoolbox(form(P), reward, 0.9))


def test_absorbing_states_end_an_undiscounted_mdp():
    moves, reward = P.copy(), -np.abs(R)
    moves[:, 0], reward[0] = np.eye(5)[0], 0
    problem = toc_opt.from_mdptoolbox(moves, reward, 1, start=3, labels={"state": "abcde"})
    assert problem.terminal == ("a",)
    assert iterated(moves, reward, 1)[3] == value(problem)
    assert iterated(P, R, 1, 4)[2] == value(toc_opt.from_mdptoolbox(P, R, 1, start=2, horizon=4))


def test_quantecon_forms():
    product, expected = P.transpose(1, 0, 2).copy(), iterated(P, BARRED, 0.95).mean()
    product[np.isinf(BARRED)] = np.nan
    state, action = (x[::-1] for x in np.nonzero(np.isfinite(BARRED)))
    pairs = R[state, action], sparse.csr_matrix(product[state, action]), 0.95, state, action
    named = dict(zip(("R", "Q", "beta", "s_indices", "a_indices"), pairs, strict=True))
    for arguments in [(BARRED, product, 0.95), pairs, [SimpleNamespace(**named)]]:
        problem = toc_opt.from_quantecon(*arguments)
        assert (problem.allowed == np.isfinite(BARRED)).all()
        assert expected == value(problem)
    fewer = BARRED.copy()
    fewer[0, :2] = -np.inf
    problem = toc_opt.from_quantecon(*pairs, forbidden={0: [0, 1]})
    assert iterated(P, fewer, 0.95).mean() == value(problem)


@pytest.mark.parametrize(
    ("name", "discount"), [("FrozenLake-v1", 1), ("CliffWalking-v1", 0.95), ("Taxi-v", 0.9)]
)
def test_toy_text_environments(name, discount):
    gymnasium = pytest.importorskip("gymnasium")
    name = max(key for key in gymnasium.registry if key.startswith(name[:-1]))
    env = gymnasium.make(name).unwrapped
    moves = np.zeros((env.action_space.n, len(env.P), len(env.P)))
    reward = np.zeros(moves.shape[1::-1])
    for state, by_action in env.P.items():
        for action, outcomes in by_action.items():
            for chance, then, paid, ended in outcomes:
                moves[action, state, then] += chance * (not ended)
                reward[state, action] += chance * paid
    values = iterated(moves, reward, discount, 1500 if discount == 1 else 30)
    assert env.initial_state_distrib @ values == value(toc_opt.from_gymnasium(name, discount))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: toc_opt.from_mdptoolbox(P.transpose(1, 0, 2), R, 0.9), "square matrix for each"),
        (lambda: toc_opt.from_mdptoolbox(P, R.T, 0.9), r"shape is \(3, 5\)"),
        (lambda: toc_opt.from_mdptoolbox(P * 0.9, R, 0.9), "state '0', action '0' sum to 0.9"),
        (lambda: toc_opt.from_mdptoolbox(P, R * np.nan, 0.9), "not finite"),
        (lambda: toc_opt.from_mdptoolbox(P, R, 0.9, start=5), "position below 5"),
        (lambda: toc_opt.from_mdptoolbox(P, R, 0.9, must_ask=[0]), "someone to ask"),
        (lambda: toc_opt.from_quantecon([1], [[1, 0]], 0.9, [0], [0]), "allowed in state '1'"),
        (lambda: toc_opt.from_quantecon([1], [[1]], 0.9, [0]), "a_indices: expected 1 whole"),
        (lambda: toc_opt.from_quantecon(R, P, 0.9), r"expected \(S, A\)"),
        (lambda: toc_opt.from_gymnasium(object(), 0.9), "does not list its transitions"),
    ],
)
def test_faulty_mdps_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_arrays_and_files_need_no_human_and_no_labels(run, tmp_path):
    problem = toc_opt.from_arrays(
        discount=0.9,
        start=np.eye(5)[1],
        transition=sparse.csr_array(P.reshape(15, 5)),
        reward=sparse.csr_array(R),
        axes={"transition": "action state next_state", "reward": "state action"},
    )
    toc_opt.save(problem, path := tmp_path / "plain.toml")
    assert not {"human", "advice"} & set(path.read_text().replace('"', " ").split())
    expected = iterated(P, R, 0.9)[1]
    assert expected == value(toc_opt.load(path))
    assert run("solve", path, "--json")["value"] == pytest.approx(expected)
    assert run("check", path, "--json")["humans"] == []


def test_the_rows_of_a_sparse_matrix_give_the_size_of_an_axis():
    problem = toc_opt.from_arrays(
        discount=0.9,
        start=np.eye(5)[1],
        transition=sparse.csr_array(P.reshape(15, 5)),
        reward=sparse.csr_array(R.T),
        human=np.ones((5, 1)),
        axes={"transition": "action state next_state", "reward": "action state"},
    )
    assert iterated(P, R, 0.9)[1] == value(problem)


def test_hidden_values_need_no_human(tmp_path):
    tables = to_tables(toc_opt.load(PUMP))
    del tables["human"]
    toc_opt.save(toc_opt.from_frames(**tables), tmp_path / "blind.toml")
    never = toc_opt.solve(toc_opt.load(PUMP), 0).value
    assert toc_opt.solve(toc_opt.load(tmp_path / "blind.toml")).value == pytest.approx(never)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame.to_dict(),
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.assign(Notes="as measured", **{"# source": 1}),
        lambda frame: frame.convert_dtypes().reindex(range(len(frame) + 1)),
        lambda frame: frame.reindex(range(len(frame) + 1)).astype(object).fillna(pd.NA),
        lambda frame: {name: [*cells, pd.NA] for name, cells in frame.items()},
    ],
)
def test_frames_as_people_have_them(form):
    problem = toc_opt.load(MEDICAL)
    tables = to_tables(problem)
    tables |= {key: form(x.to_frame()) for key, x in tables.items() if hasattr(x, "to_frame")}
    assert toc_opt.solve(problem).value == value(toc_opt.from_frames(**tables))


def test_the_environment_takes_forbidden_actions_and_masks_them():
    checker = pytest.importorskip("gymnasium.utils.env_checker")
    from toc_opt.learning.environment import TransferEnv

    env = TransferEnv(toc_opt.from_mdptoolbox(P, BARRED, 0.9, start=1))
    checker.check_env(env, skip_render_check=True)
    state, info = env.reset(seed=0)
    assert env.action_masks().tolist() == [True, False] + [False, True, True] * 2
    state, reward, _, _, info = env.step([0, 0, 0])
    assert (info["action"], reward) == ("1", R[1, 1])
    for _ in range(50):
        action = env.action_space.sample(mask=info["mask"])
        expected = BARRED[state, action[1]]
        state, reward, _, _, info = env.step(action)
        assert reward == expected
