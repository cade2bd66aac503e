"""Online learning, the Gymnasium environment and the paper's experiments."""

import numpy as np
import pytest
from oracle import dense
from shared import case

import toc_opt


def test_the_learners_approach_their_optima(medical):
    assert toc_opt.learn(medical, "counterfactual", 40, bernoulli=True).values[-1] == pytest.approx(
        82.3023, abs=1e-4
    )
    finals = [
        toc_opt.learn(medical, "experimental", 100, samples=8000, bernoulli=True, seed=seed).values[
            -1
        ]
        for seed in range(3)
    ]
    assert np.mean(finals) == pytest.approx(53.8457, abs=0.5)


def test_watching_the_human_speeds_learning(medical):
    cold, warm = (
        np.mean(
            [
                toc_opt.learn(medical, episodes=25, warm_start=rows, seed=seed).returns
                for seed in range(4)
            ]
        )
        for rows in (0, 5000)
    )
    assert warm > cold + 2


@pytest.mark.parametrize(
    "problem",
    [
        dense(0, "hidden", discount=1, ask_cost=0.1).problem(),
        case("episodic-5x2"),
        dense(0, "advice", horizon=3).problem(),
    ],
)
def test_the_environment_earns_the_exact_value(problem):
    checker = pytest.importorskip("gymnasium.utils.env_checker")
    from toc_opt.learning.environment import TransferEnv

    env = TransferEnv(problem)
    checker.check_env(env, skip_render_check=True)
    advised, returns = np.broadcast_to(np.eye(2), problem.shape), []
    labels = problem.states, problem.advice, problem.actions
    policy = toc_opt.Policy(*labels, np.ones(len(advised)), advised[:, 0], advised)
    for seed in range(1500):
        env.reset(seed=seed)
        rewards, ended = [], False
        while not ended:
            _, reward, ended, _, _ = env.step([1, 0, 0, 1])
            rewards.append(reward)
        returns.append(rewards @ problem.discount ** np.arange(len(rewards)))
    assert np.mean(returns) == pytest.approx(
        toc_opt.evaluate(problem, policy).value, abs=3.5 * np.std(returns) / 1500**0.5
    )


def test_reproduce_shows_both_readings(run, tmp_path):
    rows = run("reproduce", "--out", tmp_path, "--seeds", 2, "--episodes", 10, "--json")["rows"]
    exact = {
        row["agent"]: (row["published"], round(row["as_printed"], 2), round(row["as_state_1"], 2))
        for row in rows
        if row["experiment"] == "exact value"
    }
    assert exact["exp"] == (50.19, 53.85, 50.0)
    assert exact["ctf"] == (79.2837, 82.3, 78.61)
    assert len(list(tmp_path.glob("figure-*.png"))) == 8
