"""From logs to problems, and how far to trust them."""

import numpy as np
import pandas as pd
import pytest
from oracle import dense
from shared import MEDICAL, case, fitted, log_of

import toc_opt
from toc_opt.learning.audit import UnidentifiedError

TRUTH = 62.516


@pytest.fixture(scope="module")
def small():
    return log_of(toc_opt.load(MEDICAL), 5000)


@pytest.mark.sweep
def test_a_randomised_log_gives_the_value_with_intervals(run, medical, tmp_path):
    log_of(medical, 50_000).to_csv(tmp_path / "log.csv", index=False)
    run(
        "estimate",
        tmp_path / "log.csv",
        "--discount",
        0.99,
        "--out",
        tmp_path / "p.toml",
        "--randomised",
    )
    answer = run("solve", tmp_path / "p.toml", "--budget", 0.3, "--json")
    assert answer["value"] == pytest.approx(TRUTH, abs=1)
    doubt = answer["uncertainty"]
    assert doubt["value"]["low"] < TRUTH < doubt["value"]["high"]
    assert doubt["gain_is_clear"]
    run("report", tmp_path / "p.toml", tmp_path / "r.html", "--budget", 0.3)
    assert "Corrected with held-out data" in (tmp_path / "r.html").read_text()


def test_a_log_without_overrides_is_refused_and_its_bounds_hold(run, medical, tmp_path):
    log_of(medical, 5000, overrides=0).to_csv(tmp_path / "log.csv", index=False)
    words = ["estimate", tmp_path / "log.csv", "--discount", 0.99, "--randomised"]
    message = run(*words, "--out", tmp_path / "p.toml", status=2)
    assert "4 of 8 cells" in message
    assert "state 'low', advice 'wait', action 'drug'" in message
    assert "400 randomised overrides" in message
    assert not (tmp_path / "p.toml").exists()
    bounds = run(*words, "--bounds", 0, 1, "--budget", 0.3, "--json")
    assert 0 < bounds["worst_case"] < TRUTH < bounds["best_case"] < 100


def test_overrides_are_experiments_only_when_declared(small):
    with pytest.raises(UnidentifiedError, match="--randomised"):
        toc_opt.estimate(small, 0.99)
    low, high = toc_opt.value_range(small, 0.99, (0, 1), 0.3)
    assert low < TRUTH < high


def test_logged_probabilities_undo_overrides_that_depend_on_the_hidden_value():
    random, rows = np.random.default_rng(0), 40_000
    sick = random.random(rows) < 0.5
    chance = np.where(sick, 0.8, 0.1)
    treated = random.random(rows) < chance
    frame = pd.DataFrame(
        {
            "state": "s",
            "advice": "wait",
            "action": np.where(treated, "treat", "wait"),
            "reward": 1.0 - sick,
            "next_state": "s",
        }
    )
    assert np.ptp(fitted(frame).reward) > 0.5
    problem = toc_opt.estimate(
        frame.assign(probability=np.where(treated, chance, 1 - chance)), 0.9
    ).problem
    assert problem.reward == pytest.approx(0.5, abs=0.02)


def test_persistent_advice_is_found_and_estimated():
    truth = case("sticky-2x2")
    problem = fitted(log_of(truth, 100_000, overrides=0.4), 0.95)
    assert toc_opt.problem_class(problem) == "persistent advice"
    solution = toc_opt.solve(problem, 0.3, confidence=0.5)
    assert solution.value == pytest.approx(14.5305, abs=0.15)
    assert 14.5305 in toc_opt.uncertainty(solution).value


def test_fresh_advice_is_seldom_rejected(medical):
    values = [
        toc_opt.estimate(log_of(medical, 2000, 0.3, seed=seed), 0.9, randomised=True).fresh_p_value
        for seed in range(40)
    ]
    assert sum(p < 0.05 for p in values) <= 5


def test_steps_without_an_ask_are_used(medical):
    frame = log_of(medical, 50_000, overrides=0.5, ask=0.02)
    assert toc_opt.solve(fitted(frame), 0).value == pytest.approx(53.8457, abs=0.7)
    silent = frame.assign(advice=frame.advice.where(frame.state == "low", ""))
    assert toc_opt.solve(fitted(silent), 1).policy.to_dict()["high"]["ask"] == 0


def test_unseen_actions_can_be_forbidden(small):
    frame = small.query("not (state == 'high' and advice == 'wait' and action == 'drug')")
    rule = toc_opt.solve(fitted(frame, forbid_unseen=True), 1).policy.to_dict()["high"]
    assert [rule["alone"], *rule["advised"].values()] == [{"wait": 1}] * 3


def test_terminal_states_and_other_headings(run, tmp_path):
    frame = log_of(case("episodic-5x2"), 400_000, overrides=0.5).rename(
        columns={"action": "Treatment"}
    )
    frame.to_parquet(tmp_path / "log.parquet")
    words = [
        "estimate",
        tmp_path / "log.parquet",
        "--discount",
        1,
        "--out",
        tmp_path / "p.toml",
        "--randomised",
        "--column",
        "action=treatment",
    ]
    assert "name it as terminal" in run(*words, status=2)
    run(*words, "--terminal", "done")
    answer = run("solve", tmp_path / "p.toml", "--budget", 0.3, "--resamples", 20, "--json")
    assert answer["uncertainty"]["value"]["low"] < 1.6723 < answer["uncertainty"]["value"]["high"]


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(5))
def test_no_gain_is_claimed_for_noise(seed):
    made = dense(seed, "fresh", 3)
    made.human[:] = 0.5
    doubt = toc_opt.uncertainty(
        toc_opt.solve(
            fitted(log_of(made.problem(), 2000, 0.3, seed=seed), 0.9), 0.5, confidence=0.5
        ),
        40,
    )
    assert not doubt.gain_is_clear
    assert "cannot be told from zero" in doubt.sentences()[1]


def one_step_log(seed, states, rows, worth):
    """Return a synthetic log of independent steps, where following advice adds `worth`."""
    random = np.random.default_rng(seed)
    state, advice, action = (random.integers(size, size=rows) for size in (states, 2, 2))
    reward = worth * (advice == action) + random.normal(size=rows)
    return pd.DataFrame(
        {"state": state, "advice": advice, "action": action, "reward": reward, "next_state": state}
    )


def test_an_interval_is_as_wide_as_the_standard_error_of_the_whole_log():
    """The value is a mean of the 2,000 rows that follow the advice, each of variance 1."""
    problem = fitted(one_step_log(0, 1, 4000, worth=2), 0)
    value = toc_opt.uncertainty(toc_opt.solve(problem)).value
    assert (value.high - value.low) / 2 == pytest.approx(1.96 / 2000**0.5, rel=0.2)


def test_the_optimism_of_fitting_noise_is_taken_off():
    """Every policy is worth 0, and the fitted one seems worth about 0.15."""
    solution = toc_opt.solve(fitted(one_step_log(0, 100, 6000, worth=0), 0, forbid_unseen=True))
    value = toc_opt.uncertainty(solution, 30).value
    assert value.low < 0 < value.high < solution.value - 0.05


def test_logs_as_people_save_them_give_the_clean_result(small, tmp_path):
    frame = small.assign(reward=small.reward / 2)
    text = (
        frame.sample(frac=1, random_state=0)
        .rename(columns=str.upper)
        .assign(Note="x")
        .to_csv(sep=";", decimal=",", index=False)
    )
    (tmp_path / "log.csv").write_text(
        "\ufeffWard 3 export\n\n" + text.replace("\n", "\r\n;;;;;;;\r\n", 5),
        encoding="utf-8",
        newline="",
    )
    frame.to_excel(tmp_path / "log.xlsx", index=False, startrow=2)
    values = [
        toc_opt.solve(fitted(source), 0.3, confidence=0.5).value
        for source in (frame, tmp_path / "log.csv", tmp_path / "log.xlsx")
    ]
    assert values == pytest.approx([values[0]] * 3, rel=1e-12)


def test_rows_out_of_order_or_repeated_are_refused(small):
    with pytest.raises(toc_opt.InputError, match="give a step column"):
        fitted(small.drop(columns="step").sort_values(["state", "advice"]))
    with pytest.raises(toc_opt.InputError, match="twice"):
        fitted(pd.concat([small, small[:1]]))


@pytest.fixture(scope="module")
def episodes():
    """Return a synthetic log whose episodes all begin in `new` and end in `done`."""
    random, rows = np.random.default_rng(0), []
    for episode in range(300):
        state, step = "new", 0
        while state != "done":
            advice, action = random.choice(["a", "b"], 2)
            then = "hard" if random.random() < (0.3 if state == "new" else 0.8) else "done"
            rows.append((episode, step, state, advice, action, float(advice == action), then))
            state, step = then, step + 1
    columns = ["episode", "step", "state", "advice", "action", "reward", "next_state"]
    return pd.DataFrame(rows, columns=columns)


def padded(frame, **cells):
    last = frame[frame.next_state == "done"]
    padding = {"state": "done", "advice": None, "reward": 0.0} | cells
    parts = [frame, *(last.assign(step=last.step + n, **padding) for n in (1, 2))]
    return pd.DataFrame([row for part in parts for row in part.to_dict("records")])


def start_of(problem):
    return dict(zip(problem.states, problem.core.by_state @ problem.initial, strict=True))


@pytest.mark.parametrize("terminal", [[], ["done"]])
@pytest.mark.parametrize(
    "cells",
    [{}, {"advice": "none", "action": "noop"}, dict.fromkeys(["action", "reward", "next_state"])],
)
def test_padding_changes_nothing(episodes, terminal, cells, tmp_path):
    toc_opt.save(fitted(episodes, terminal=["done"]), tmp_path / "clean.toml")
    toc_opt.save(fitted(padded(episodes, **cells), terminal=terminal), tmp_path / "padded.toml")
    assert (tmp_path / "padded.toml").read_text() == (tmp_path / "clean.toml").read_text()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [({"reward": 5.0}, "reward 5 is earned in a terminal"), ({"next_state": "new"}, "leaves a")],
)
def test_a_real_step_in_a_terminal_state_is_not_taken_for_padding(episodes, cells, cause):
    with pytest.raises(toc_opt.InputError, match=cause):
        fitted(padded(episodes, **cells), terminal=["done"])


@pytest.mark.parametrize("column", ["action", "reward", "next_state", "step"])
def test_only_padding_may_have_blank_cells(episodes, column):
    with pytest.raises(toc_opt.InputError, match=f"{column} is blank"):
        fitted(
            episodes.assign(**{column: episodes[column].mask(episodes.index == 3)}),
            terminal=["done"],
        )


@pytest.mark.parametrize("origin", [0, 1])
def test_episodes_that_lack_their_first_rows_are_no_starts(episodes, origin):
    late = episodes.query("step >= episode % 3").eval(f"step = step + {origin}")
    assert start_of(fitted(late, terminal=["done"])) == pytest.approx({"new": 1, "hard": 0})
    with pytest.raises(toc_opt.InputError, match="too few to tell where episodes start"):
        fitted(episodes.query("step > 0 or episode < 2"), terminal=["done"])


def test_times_and_running_numbers_are_not_missing_rows(episodes):
    frame = episodes.query("step >= episode % 2")
    firsts = frame.groupby("episode").state.first().value_counts(normalize=True).to_dict()
    for step in (range(len(frame)), 1.7e9 + 500 * frame.episode + 60 * frame.step):
        assert start_of(fitted(frame.assign(step=step), terminal=["done"])) == pytest.approx(firsts)
