"""Logs in which the human's word was final, with several humans, or with factors."""

import numpy as np
import pandas as pd
import pytest
from shared import MEDICAL, ROOT, case, fitted, log_of

import toc_opt
from toc_opt.learning.audit import UnidentifiedError


def handed_over(problem, rows, seed=0, alone=None, ask=0.5):
    """Return a synthetic log in which the human is obeyed, and any action may be taken alone."""
    obeyed = [[1.0 * (a == h) for a in problem.actions] for h in problem.advice]
    alone = np.full(problem.allowed.shape, 1 / len(problem.actions)) if alone is None else alone
    policy = toc_opt.Policy(
        problem.states,
        problem.advice,
        problem.actions,
        np.broadcast_to(ask, len(alone)),
        alone,
        np.broadcast_to(obeyed, problem.shape),
    )
    run = toc_opt.simulate(problem, policy, rows // 50, steps=50, seed=seed, log=True)
    return run.log.to_frame().drop(columns="probability")


def obeying(frame, discount=0.99, **arguments):
    return toc_opt.estimate(frame, discount, obey=True, **arguments).problem


def one_step(**columns):
    return pd.DataFrame({"state": "s", "next_state": "s", **columns})


def always(problem, rule):
    return toc_opt.solve(toc_opt.with_rules(problem, **{rule: list(problem.states)})).value


def test_the_refusal_points_to_obey_and_that_gives_a_safe_policy(run, tmp_path):
    truth = toc_opt.with_rules(case("fresh-6x3"), obey=True)
    handed_over(truth, 60_000).to_csv(tmp_path / "log.csv", index=False)
    path = tmp_path / "p.toml"
    words = ["estimate", tmp_path / "log.csv", "--discount", truth.discount, "--out", path]
    assert "always final in this log" in (refusal := run(*words, status=2))
    assert "--obey" in refusal
    run(*words, "--obey")
    out = tmp_path / "policy.json"
    answer = run("solve", path, "--budget", 0.1, "--resamples", 12, "--out", out, "--json")
    real, doubt = toc_opt.evaluate(truth, toc_opt.load_policy(out)), answer["uncertainty"]["value"]
    assert answer["margin"]["failure"] is None
    assert answer["ask_share"] < 0.1
    assert real.ask_share == pytest.approx(answer["ask_share"], rel=0.05)
    assert doubt["low"] < real.value < doubt["high"]
    assert real.value == pytest.approx(toc_opt.solve(truth, 0.1).value, rel=0.01)
    with pytest.raises(toc_opt.InputError, match="estimated with --obey"):
        toc_opt.solve(toc_opt.load(path, obey=False))


def test_asking_and_acting_alone_are_each_worth_their_mean_in_the_log():
    frame = one_step(
        advice=["a", "b", "c", "c", "", "", "", ""],
        action=["a", "b", "c", "c", "a", "b", "c", "c"],
        reward=[8, 4, 1, 3, 1, 2.5, 0, 4],
    )
    problem = obeying(pd.concat([frame] * 20), 0)
    assert always(problem, "must_ask") == pytest.approx(4)
    assert always(problem, "never_ask") == pytest.approx(2.5)


def test_samples_that_no_world_could_give_are_reconciled():
    """The human always says `go`, so obeying and going alone are one thing, seen 40 times."""
    frame = one_step(advice=["go"] * 10 + [""] * 30, action="go", reward=[1] * 10 + [3] * 30)
    frame["next_state"] = ["end"] * 10 + ["s"] * 30
    problem = obeying(frame, 1, terminal=["end"], ask_effects=False)
    values = always(problem, "must_ask"), always(problem, "never_ask")
    assert values == pytest.approx([2.5 / 0.25] * 2)


@pytest.mark.parametrize("column", ["ask_probability", "probability"])
def test_logged_probabilities_undo_asking_about_the_hard_cases(column):
    """Half of the cases are hard. The human always earns 1, and the agent only on easy ones."""
    hard = np.repeat([True, False], 100)
    chance = np.where(hard, 0.8, 0.1)
    asked = np.tile(np.arange(100), 2) < 100 * chance
    said = np.where(asked, np.where(hard, "b", "a"), "")
    frame = one_step(advice=said, action=np.where(asked, said, "a"), reward=1.0 * (asked | ~hard))
    assert always(obeying(frame, 0, forbid_unseen=True), "never_ask") == pytest.approx(90 / 110)
    frame[column] = np.where(asked | (column == "ask_probability"), chance, 1 - chance)
    problem = obeying(frame, 0, forbid_unseen=True)
    assert always(problem, "never_ask") == pytest.approx(0.5)
    assert problem.draw == pytest.approx([0.5, 0.5])
    with pytest.raises(toc_opt.InputError, match="leaves no chance of the other choice"):
        obeying(frame.assign(ask_probability=1.0 * asked), 0)
    with pytest.raises(toc_opt.InputError, match="only --obey corrects"):
        fitted(frame.assign(ask_probability=chance))


def test_actions_never_taken_alone_are_left_to_the_human(tmp_path):
    truth = toc_opt.with_rules(case("fresh-6x3"), obey=True)
    frame = handed_over(truth, 20_000, alone=np.eye(3)[[0] * 6], ask=[0.5] * 4 + [0, 1])
    with pytest.raises(UnidentifiedError, match="never takes 13 of 18 actions without an ask"):
        obeying(frame)
    toc_opt.save(obeying(frame, truth.discount, forbid_unseen=True), tmp_path / "p.toml")
    problem = toc_opt.load(tmp_path / "p.toml")
    solution = toc_opt.solve(problem, 0.5)
    assert (solution.status, solution.margin.failure) == ("optimal", None)
    rules = [solution.policy.to_dict()[state] for state in truth.states]
    assert [rule["ask"] for rule in rules[4:]] == [0, 1]
    assert all(rule["alone"] == {truth.actions[0]: 1} for rule in rules if rule["ask"] < 1)
    doubt = toc_opt.uncertainty(solution, 10)
    assert toc_opt.evaluate(truth, solution.policy).value in doubt.value
    assert doubt.gain is None
    assert toc_opt.baselines(problem)["never ask"].value is None
    assert toc_opt.baselines(problem)["always ask"].value is None  # one state never had an ask
    own_limit = {"own": {"table": {"action": [truth.actions[0]], "cost": [1]}, "at_most": 99}}
    limits = toc_opt.with_rules(problem, limits=own_limit).rules.limits
    assert [limit.name for limit in limits] == ["own", "unseen_alone"]
    with pytest.raises(toc_opt.InputError, match="'unseen_alone'"):
        toc_opt.solve(toc_opt.load(tmp_path / "p.toml", limits=own_limit))
    with pytest.raises(toc_opt.InputError, match=f"no ask in '{truth.states[4]}'"):
        toc_opt.solve(toc_opt.with_rules(problem, never_ask=None))


def test_overrides_are_set_aside_only_if_they_were_random():
    frame = one_step(
        advice=["a", "a", "a", "b", "", ""],
        action=["a", "b", "b", "b", "a", "b"],
        reward=[4, 9, 9, 8, 0, 0],
    )
    with pytest.raises(toc_opt.InputError, match="2 rows do not follow the advice"):
        obeying(frame, 0)
    assert always(obeying(frame, 0, randomised=True), "must_ask") == pytest.approx(5)


def test_logs_that_cannot_tell_the_worth_of_obeying_are_refused(medical):
    with pytest.raises(toc_opt.InputError, match="every step of the log is an ask"):
        obeying(handed_over(medical, 500, ask=1.0))
    with pytest.raises(toc_opt.InputError, match="needs fresh advice"):
        obeying(handed_over(case("sticky-2x2"), 20_000))


@pytest.fixture(scope="module")
def team_log():
    """Return a synthetic log of a nurse who is right 3 times in 4 and a doctor who always is."""
    rows = [
        (human, "ab"[ill ^ (human == "nurse" and case == 0)], action, float(action == "ab"[ill]))
        for human in ("nurse", "doctor")
        for ill in (0, 1)
        for case in range(4)
        for action in "ab"
    ]
    return one_step(**pd.DataFrame(rows * 10, columns=["human", "advice", "action", "reward"]))


def test_several_humans_are_refused_by_name_unless_picked_or_pooled(run, team_log, tmp_path):
    team_log.to_csv(tmp_path / "log.csv", index=False)
    path = tmp_path / "p.toml"
    words = ["estimate", tmp_path / "log.csv", "--discount", 0, "--randomised", "--out", path]
    assert "'nurse', 'doctor'" in run(*words, status=2)
    assert "did you mean 'nurse'" in run(*words, "--human", "nurs", status=2)
    for flags, name, value in (
        (["--human", "nurse"], "nurse", 0.75),
        (["--human", "doctor"], "doctor", 1),
        (["--pool-humans"], "human", 0.875),
    ):
        run(*words, *flags)
        solution = toc_opt.solve(toc_opt.load(path), 0.5)
        assert (solution.problem.humans, solution.margin.failure) == ((name,), None)
        assert always(solution.problem, "must_ask") == pytest.approx(value)


def test_an_episode_that_opens_with_another_human_is_still_a_start():
    frame = pd.DataFrame(
        [
            (episode, state, human, "a", "a", 1.0, then)
            for episode, first in enumerate(["nurse", "doctor", "doctor"])
            for state, human, then in (("s", first, "t"), ("t", "nurse", "end"))
        ]
        + [(3, "t", "nurse", "a", "a", 1.0, "end")],
        columns=["episode", "state", "human", "advice", "action", "reward", "next_state"],
    )
    assert fitted(frame, human="nurse", terminal=["end"]).initial == pytest.approx([0.75, 0.25])


@pytest.fixture(scope="module")
def by_factor():
    frame = log_of(toc_opt.load(MEDICAL), 4000, overrides=0.3)
    step = frame.pop("step").astype(int)
    frame = frame.rename(columns={"state": "Level", "next_state": "Next Level"})
    return frame.assign(shift=10 - 8 * (step % 2), next_shift=2 + 8 * (step % 2))


def test_a_column_for_each_factor_gives_the_problem_of_the_joined_labels(by_factor, tmp_path):
    labelled = by_factor.assign(
        state=by_factor["Level"] + "/" + by_factor["shift"].astype(str),
        next_state=by_factor["Next Level"] + "/" + by_factor["next_shift"].astype(str),
    )
    by_factor.to_csv(tmp_path / "log.csv", index=False)
    toc_opt.save(fitted(tmp_path / "log.csv"), tmp_path / "p.toml")
    problem, plain = toc_opt.load(tmp_path / "p.toml"), fitted(labelled)
    assert not plain.factors
    assert problem.factors.names == ("Level", "shift")
    assert problem.factors.values[1] == ("2", "10")
    solution = toc_opt.solve(problem, 0.3)
    assert solution.policy.factors == problem.factors
    assert solution.value == pytest.approx(toc_opt.solve(plain, 0.3).value)
    assert set(fitted(labelled, factors=["level"]).states) == {"low", "high"}
    with pytest.raises(toc_opt.InputError, match="no column 'next_shift'"):
        fitted(by_factor.drop(columns="next_shift"), factors=["level", "shift"])


def test_next_state_names_an_ending_that_has_no_factors(by_factor, tmp_path):
    last = ~by_factor.duplicated("episode", keep="last")
    frame = by_factor.astype(str).assign(next_state=np.where(last, "home", ""))
    frame.loc[last, ["Next Level", "next_shift"]] = ""
    toc_opt.save(fitted(frame, terminal=["home"]), tmp_path / "p.toml")
    problem = toc_opt.load(tmp_path / "p.toml")
    assert (problem.terminal, problem.factors.names) == (("home",), ("Level", "shift"))


@pytest.mark.parametrize("options", [{}, {"terminal": {"gauge": 4}}])
def test_a_simulated_log_has_the_factors_and_gives_them_back(options, tmp_path):
    truth = toc_opt.load(ROOT / "models" / "machine.toml", **options)
    frame = handed_over(truth, 5000, ask=1.0).drop(columns=["episode", "step"])
    assert {"gauge", "load", "next_gauge", "next_load"} <= set(frame)
    assert "state" not in frame
    frame["action"] = np.resize(truth.actions[:1], len(frame))
    problem = fitted(
        frame.assign(advice=frame["action"]), terminal=list(set(frame.get("next_state", [])) - {""})
    )
    assert problem.factors.names == truth.factors.names
    assert set(problem.states) <= set(truth.states)
