"""A policy carries the options of its solve, and is judged by the problem as it stands today."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from shared import MEDICAL, ROOT

import toc_opt
from toc_opt.policies.fingerprints import differing_parts, fingerprint
from toc_opt.problems.to_tables import to_tables
from toc_opt.tables.table import Table

TEAM = ROOT / "models" / "team.toml"
MACHINE = ROOT / "models" / "machine.toml"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.json"


@pytest.fixture
def saved(tmp_path):
    """Write a problem with some options in its file."""

    def write(source=MEDICAL, **options):
        toc_opt.save(toc_opt.load(source, **options), tmp_path / "today.toml")
        return tmp_path / "today.toml"

    return write


@pytest.mark.parametrize(
    ("in_file", "flags"),
    [
        ({}, "--ask-cost 0.04"),
        ({}, "--average"),
        ({}, "--horizon 3 --ask-cost 0.02"),
        ({}, "--cap 1 --cap-every 3 --max-asks 9"),
        ({"ask_cost": 0.1}, "--ask-cost 0"),
        ({"horizon": 5}, "--horizon 2"),
        ({"obey": True}, "--no-obey"),
    ],
)
def test_a_policy_is_worth_what_its_solve_said_without_the_flags(run, saved, path, in_file, flags):
    problem = saved(**in_file)
    solved = run("solve", problem, "--out", path, "--json", *flags.split())
    judged = run("evaluate", problem, path, "--json")
    assert judged["value"] == pytest.approx(solved["value"], rel=1e-10)
    assert judged["constraints"].keys() == solved["constraints"].keys()
    assert judged["feasible"]
    assert not judged["problem_differs"]
    simulated = run("simulate", problem, path, "--episodes", 2, "--steps", 2, "--json")
    assert simulated["exact_value"] == judged["value"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (MEDICAL, {"ask_cost": {"low": 0.03}}),
        (MEDICAL, {"average": True}),
        (TEAM, {"ask_cost": 0.01}),
        (TEAM, {"humans": {"auditor": {"ask_cost": 0.001}}}),
    ],
)
def test_python_keeps_the_options_in_every_form_of_a_policy(path, source, options):
    solution = toc_opt.solve(toc_opt.load(source, **options))
    toc_opt.save_policy(solution, path)
    plain = toc_opt.load(source)
    copied = pickle.loads(pickle.dumps(solution.policy))
    for policy in (solution, solution.policy, path, toc_opt.load_policy(path), copied):
        assert toc_opt.evaluate(plain, policy).value == pytest.approx(solution.value, rel=1e-10)
    assert toc_opt.simulate(plain, solution, 2, steps=2).exact_value == pytest.approx(
        solution.value
    )
    assert toc_opt.Agent(solution).policy is solution.policy


def test_a_flag_or_an_argument_stands_against_the_record(run, medical, path):
    solution = toc_opt.solve(toc_opt.with_rules(medical, ask_cost=0.04))
    toc_opt.save_policy(solution.policy, path)
    asks = solution.evaluation.asks
    dearer = run("evaluate", MEDICAL, path, "--ask-cost", 0.1, "--json")["value"]
    assert dearer == pytest.approx(solution.value - 0.06 * asks)
    free = toc_opt.evaluate(toc_opt.with_rules(medical, ask_cost=None), path).value
    assert free == pytest.approx(solution.value + 0.04 * asks)
    assert "ask_cost 0.04" in run("evaluate", MEDICAL, path)


def test_a_flag_for_another_criterion_sets_the_recorded_one_aside(run, path):
    run("solve", MEDICAL, "--average", "--out", path, "--json")
    assert run("evaluate", MEDICAL, path, "--no-average", "--json")["steps"] == pytest.approx(100)
    assert run("evaluate", MEDICAL, path, "--horizon", 2, "--json")["steps"] == pytest.approx(1.99)


def test_a_horizon_brings_its_discount_to_a_problem_that_now_has_none(saved):
    solution = toc_opt.solve(toc_opt.load(MEDICAL, horizon=2))
    today = toc_opt.load(saved(average=True))
    assert toc_opt.evaluate(today, solution).value == pytest.approx(solution.value)


def test_the_budget_is_todays_and_else_the_one_solved_for(run, saved, path):
    run("solve", MEDICAL, "--budget", 0.4, "--out", path, "--json")
    judged = run("evaluate", saved(budget=0.1), path, "--json")
    assert judged["breaches"] == ["budget is 0.4, against 0.1"]
    assert not judged["problem_differs"]
    assert "breaks" in run("simulate", saved(budget=0.1), path, "--episodes", 2, "--steps", 2)
    assert run("evaluate", saved(budget=0.1), path, "--budget", 0.4, "--json")["feasible"]
    assert run("evaluate", saved(budget=None), path, "--json")["budget"] == 0.4


def test_limits_are_todays_whatever_was_solved_for(saved):
    solution = toc_opt.solve(toc_opt.load(MEDICAL, cap=2, cap_every=4, deterministic=False), 0.3)
    today = toc_opt.load(saved(cap=1, deterministic=True))
    cap, randomised = toc_opt.evaluate(today, solution).breaches
    assert cap == "cap is 1, and the policy can ask more often in an episode"
    assert "not deterministic" in randomised


def test_a_limit_that_the_file_has_dropped_no_longer_applies(medical, saved):
    solution = toc_opt.solve(toc_opt.load(saved(max_asks=5)))
    assert toc_opt.evaluate(medical, solution).terms.problem.rules.max_asks is None


def test_a_file_that_records_nothing_is_judged_as_ever(run, saved, path):
    solved = run("solve", MEDICAL, "--ask-cost", 0.04, "--budget", 0.4, "--json")
    del solved["solved_with"]
    path.write_text(json.dumps(solved))
    judged = run("evaluate", saved(budget=0.1), path, "--json")
    assert judged["budget"] == 0.4
    assert judged["value"] == pytest.approx(solved["value"] + 0.04 * judged["asks"])


@pytest.mark.parametrize(
    ("flags", "breaches"),
    [
        ("", []),
        ("--max-memory 2", []),
        ("--max-memory 1", ["max_memory is 1, and the policy uses 2 memory values"]),
        ("--max-memory 1 --horizon 3", ["max_memory is 1, and the policy uses 2 memory values"]),
        ("--no-memory", ["memory is ruled out, and the policy uses 2 memory values"]),
        ("--deterministic", ["the policy is not deterministic: it draws its first memory"]),
    ],
)
def test_memory_that_can_be_reached_is_held_to_todays_options(run, path, flags, breaches):
    moves = {"a": "b", "b": "a", "unused": "a"}
    rules = {
        memory: {state: {"alone": [["wait", then, 1]]} for state in ("low", "high")}
        for memory, then in moves.items()
    }
    policy = {"start": {"a": 0.5, "b": 0.5}, "rules": rules}
    path.write_text(json.dumps({"format": 2, "policy": policy}))
    assert run("evaluate", MEDICAL, path, "--json", *flags.split())["breaches"] == breaches


def test_the_counts_of_a_cap_and_a_horizon_are_no_memory(run, path):
    run("solve", MEDICAL, "--cap", 2, "--horizon", 4, "--out", path, "--json")
    assert run("evaluate", MEDICAL, path, "--max-memory", 1, "--json")["feasible"]


def test_another_problem_is_named_and_the_value_is_still_given(run, medical, tmp_path, path):
    solution = toc_opt.solve(medical)
    toc_opt.save_policy(solution, path)
    other = replace(medical, reward=medical.reward + 1)
    with pytest.warns(UserWarning, match="another problem, which differs in its rewards"):
        assert toc_opt.evaluate(other, solution).value == pytest.approx(solution.value + 100)
    toc_opt.save(replace(medical, discount=0.9), tmp_path / "other.toml")
    assert "differs in its discount" in run("evaluate", tmp_path / "other.toml", path)


def shuffled(entry, random):
    if isinstance(entry, Table):
        return entry.take(random.permutation(len(entry))).to_frame().astype(object)
    if isinstance(entry, dict):
        return {key: shuffled(part, random) for key, part in entry.items()}
    return entry


@pytest.mark.parametrize("source", [MEDICAL, TEAM, MACHINE, ROOT / "tests/cases/episodic-5x2.toml"])
def test_a_fingerprint_survives_saving_and_any_order_of_rows(saved, source):
    problem = toc_opt.load(source)
    reordered = toc_opt.from_frames(**shuffled(to_tables(problem), np.random.default_rng(1)))
    for same in (toc_opt.load(saved(source, budget=0.01, ask_cost=1)), reordered):
        assert not differing_parts(fingerprint(problem), fingerprint(same))


def test_a_fingerprint_notices_a_small_edit_and_an_exchange(medical):
    moves = medical.transition.copy()
    moves.data[:2] += [1e-6, -1e-6]
    edits = {
        "transitions": {"transition": moves},
        "rewards": {"reward": medical.reward[:, ::-1]},
        "advice": {"says": medical.says[:, ::-1]},
        "start": {"initial": np.eye(medical.pairs)[0]},
    }
    for part, edit in edits.items():
        assert differing_parts(fingerprint(medical), fingerprint(replace(medical, **edit))) == [
            part
        ]


@pytest.mark.parametrize("command", ["evaluate", "simulate"])
def test_a_cap_past_the_size_limit_is_refused(run, medical, path, command):
    toc_opt.save_policy(toc_opt.solve(medical), path)
    caps = ("--cap", 100_000, "--cap-every", 1_000_000)
    assert "over the limit" in run(command, MEDICAL, path, *caps, status=2)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"options": 3}, "solved_with is not"),
        ({"fingerprint": {"start": "x"}}, "solved_with is not"),
        ({"budget": 2}, "solved_with.budget"),
        ({"options": {"ask_cots": 1}}, "did you mean 'ask_cost'"),
        ({"options": {"ask_cost": -1}}, "solved with ask_cost -1"),
        ({"options": {"humans": 1}}, "humans"),
    ],
)
def test_a_damaged_record_names_its_fault(run, medical, path, edit, cause):
    document = toc_opt.solve(medical).to_dict()
    document["solved_with"] |= edit
    path.write_text(json.dumps(document))
    assert cause in run("evaluate", MEDICAL, path, status=2)


def test_what_holds_no_policy_is_refused(medical):
    empty = toc_opt.solve(toc_opt.with_rules(medical, must_ask=["low", "high"]), 0.1)
    with pytest.raises(toc_opt.InputError, match="no policy: its status is 'infeasible'"):
        toc_opt.evaluate(medical, empty)
    with pytest.raises(toc_opt.InputError, match="not Problem"):
        toc_opt.Agent(medical)
    with pytest.raises(toc_opt.InputError, match="problem is of type Solution; expected Problem"):
        toc_opt.simulate(empty, medical)


@pytest.mark.parametrize(("exit_chance", "unfinished"), [(1e-9, True), (0.5, False)])
def test_episodes_that_never_ended_give_no_intervals(run, tmp_path, exit_chance, unfinished):
    moves = {"state": ["in", "in"], "action": ["go", "go"], "next_state": ["in", "out"]}
    problem = toc_opt.from_frames(
        discount=1,
        terminal=["out"],
        start={"state": ["in"], "probability": [1]},
        transition=moves | {"probability": [1 - exit_chance, exit_chance]},
        reward={"state": ["in"], "action": ["go"], "reward": [exit_chance]},
    )
    toc_opt.save(problem, tmp_path / "room.toml")
    words = ("simulate", tmp_path / "room.toml", "--episodes", 20, "--steps", 50)
    said = run(*words)
    assert ("20 of them cut short after 50 steps" in said) == unfinished
    assert ("interval" in said) != unfinished
    assert run(*words, "--json")["unfinished"] == unfinished


@pytest.mark.parametrize(
    ("values", "printed"),
    [([1.0, 2.0], ["1.0", "2.0"]), ([(0, 3), (1, 3)], ["(0, 3)", "(1, 3)"])],
)
def test_a_policy_whose_labels_are_printed_values_fits_their_problem(values, printed):
    problem = toc_opt.from_frames(
        discount=0.5,
        start={"state": values[:1], "probability": [1]},
        transition={
            "state": values,
            "action": ["go"] * 2,
            "next_state": values[::-1],
            "probability": [1, 1],
        },
        reward={"state": values, "action": ["go"] * 2, "reward": [3, 0]},
    )
    policy = toc_opt.solve(problem).policy.but(states=tuple(printed))
    assert toc_opt.evaluate(problem, policy).value == pytest.approx(3 / (1 - 0.25))
