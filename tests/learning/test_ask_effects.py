"""Logs in which an ask changes the reward or the next state. All are synthetic."""

import numpy as np
import pandas as pd
import pytest

import toc_opt
from toc_opt.answers.refitting import Resampler
from toc_opt.learning.audit import UnidentifiedError

ACTIONS = np.array(["left", "right"])


def drawn(rows=4000, *, seed=0, cost=0.0, lift=0.0, obey=False, lasting=0.0, tires=False):
    """Return a log in which the advised action earns 1, and the state `up` another 1.

    An ask takes `cost` off the reward, and adds `lift` to the chance of going up, which is 0.3.
    """
    random = np.random.default_rng(seed)
    asked = random.random(rows) < 0.5
    drawn_at = np.maximum.accumulate(np.arange(rows) * (random.random(rows) >= lasting))
    side = random.integers(2, size=rows)[drawn_at]
    advice = side * ~np.roll(asked, 1) if tires else side
    action = np.where(asked & obey, advice, random.integers(2, size=rows))
    goes_up = random.random(rows) < 0.3 + lift * asked
    is_up = np.roll(goes_up, 1)
    return pd.DataFrame(
        {
            "episode": np.arange(rows) // 40,
            "state": np.where(is_up, "up", "down"),
            "advice": np.where(asked, ACTIONS[advice], ""),
            "action": ACTIONS[action],
            "reward": 1.0 * (action == side) + is_up - cost * asked + random.normal(0, 0.2, rows),
            "next_state": np.where(goes_up, "up", "down"),
        }
    )


def estimated(log, **arguments):
    return toc_opt.estimate(log, 0.9, **{"randomised": True} | arguments)


def average_reward(problem, budget):
    problem = toc_opt.with_rules(problem, average=True)
    return toc_opt.solve(problem, budget, confidence=0.5).value


@pytest.mark.parametrize("obey", [False, True])
def test_a_log_without_effects_is_pooled(obey):
    found = estimated(drawn(obey=obey), obey=obey)
    assert found.problem.query_layer is None
    assert found.ask_effect_p_value > 1e-3


@pytest.mark.parametrize(("cost", "lift"), [(0.2, 0.0), (0.0, 0.2), (0.7, 0.4)])
def test_an_effect_is_found_and_estimated(cost, lift):
    problem = estimated(drawn(20_000, cost=cost, lift=lift)).problem
    assert average_reward(problem, 0) == pytest.approx(0.5 + 0.3, abs=0.03)
    assert average_reward(problem, 1) == pytest.approx(1 - cost + 0.3 + lift, abs=0.03)


def test_the_note_names_the_effect():
    notes = " ".join(estimated(drawn(cost=0.3)).notes)
    assert "estimated apart, since the reward is 0." in notes
    assert "lower on a step with an ask" in notes


def test_a_takeover_is_found_where_the_humans_word_was_final():
    problem = estimated(drawn(20_000, lift=0.6, obey=True), obey=True).problem
    assert average_reward(problem, 0) == pytest.approx(0.8, abs=0.03)
    assert average_reward(problem, 1) == pytest.approx(1.9, abs=0.03)


def test_a_declaration_overrules_the_test():
    assert estimated(drawn(), ask_effects=True).problem.layers == 2
    pooled = estimated(drawn(cost=0.3), ask_effects=False)
    assert pooled.problem.layers == 1
    assert "although the reward is" in " ".join(pooled.notes)


def test_an_action_never_taken_alone_is_refused_or_forbidden_only_alone():
    log = drawn(cost=0.2)
    log = log[(log.advice != "") | (log.action == "left")].drop(columns="episode")
    with pytest.raises(UnidentifiedError, match="state 'up', action 'right'") as refusal:
        estimated(log)
    assert "estimated apart" in str(refusal.value)
    problem = estimated(log, forbid_unseen=True).problem
    right = problem.actions.index("right")
    assert problem.allowed_after[:, :, right].tolist() == [[False, True]] * 2
    assert average_reward(problem, 1) == pytest.approx(1.1, abs=0.06)


def test_what_a_log_cannot_identify_is_refused():
    with pytest.raises(UnidentifiedError, match="sees something that lasts"):
        estimated(drawn(cost=0.3, lasting=0.8))
    with pytest.raises(toc_opt.InputError, match="whether the step before was an ask"):
        estimated(drawn(tires=True))
    with pytest.raises(toc_opt.InputError, match="every step of the log is an ask"):
        estimated(drawn().query("advice != ''").drop(columns="episode"), ask_effects=True)
    with pytest.raises(toc_opt.InputError, match="--bounds is for asks that change neither"):
        toc_opt.value_range(drawn(cost=0.3), 0.9, (-2, 4), randomised=True)


@pytest.mark.parametrize("obey", [False, True])
def test_a_saved_estimate_keeps_its_effects_in_margins_and_intervals(run, tmp_path, obey):
    log = drawn(cost=0.2, obey=obey)
    log.loc[log.state == "down", "advice"] = ""  # a state in which nobody asks
    log.to_csv(tmp_path / "log.csv", index=False)
    path = tmp_path / "p.toml"
    flags = ["--obey" if obey else "--randomised", "--ask-effects"]
    run("estimate", tmp_path / "log.csv", "--discount", 0.9, "--out", path, *flags)
    problem = toc_opt.load(path)
    resampler = Resampler(problem, seed=0)
    assert resampler.fitted(resampler.kept(0)).layers == 2

    solution = toc_opt.solve(problem, 0.1)
    assert solution.margin.failure is None
    gain = toc_opt.uncertainty(solution, 10).gain
    true_gain = (0.5 - 0.2) * solution.ask_share / (1 - 0.9)
    assert gain.low < true_gain < gain.high
