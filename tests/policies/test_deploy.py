"""Policy files, the runtime, simulation and the report."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from oracle import KINDS, dense
from shared import MEDICAL, PUMP, ROOT, edited, tool

import toc_opt


@pytest.mark.parametrize("suffix", [".json", ".csv", ".parquet"])
@pytest.mark.parametrize("horizon", [[], ["--horizon", 3]])
def test_a_written_policy_has_the_same_worth(run, tmp_path, suffix, horizon):
    problem, path = (
        edited(tmp_path, '"low"', '"=1+1"', '"drug"', '"007"'),
        tmp_path / f"policy{suffix}",
    )
    solved = run("solve", problem, "--out", path, "--json", *horizon)
    judged = run("evaluate", problem, path, "--json", *horizon)
    assert judged["value"] == pytest.approx(solved["value"], rel=1e-12)
    assert judged["feasible"]


def test_stored_files_of_format_1_still_open(medical):
    stored = ROOT / "tests" / "stored"
    assert toc_opt.evaluate(
        medical, toc_opt.load_policy(stored / "policy-1.json")
    ).value == pytest.approx(68.2963, abs=1e-4)
    assert (
        toc_opt.Runner(
            toc_opt.Controller.load(stored / "controller-1.json"), ("low", "wait")
        ).action
        == "drug"
    )


def test_a_hand_edited_policy_is_judged(run, tmp_path):
    follow = {"ask": 1, "advised": {"drug": {"drug": 1}, "wait": {"wait": 1}}}
    (path := tmp_path / "p.json").write_text(
        json.dumps({"format": 1, "policy": {"high": follow, "low": follow}})
    )
    judged = run("evaluate", MEDICAL, path, "--json")
    assert judged["value"] == pytest.approx(22.3023, abs=1e-4)
    assert judged["breaches"] == ["budget is 1, against 0.5"]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ('{"low": {"ask": 0, "alone": {"wait": 1}}}', "no rule for state 'high'"),
        ('{"low": {"ask": 2, "alone": {"wait": 1}}}', "outside"),
        ('{"low": {"ask": 0, "alone": {"wait": 0.7}}}', "0.7"),
        ('{"low": {"aks": 0}}', "did you mean 'ask'"),
        ('{"low": 3}', "not of the form"),
        ('{"low": {"ask": 0, "ask": 1}}', "twice"),
        (
            '{"low": {"ask": 0, "alone": {"wiat": 1}}, "high": {"ask": 0, "alone": {"wiat": 1}}}',
            "did you mean 'wait'",
        ),
        (
            '{"low": {"ask": 0.5, "alone": {"wait": 1}}, "high": {"ask": 0, "alone": {"wait": 1}}}',
            "no rule for the advice",
        ),
        ('{}, "format": 3', "newer"),
    ],
)
def test_a_broken_policy_names_its_fault(run, tmp_path, rules, cause):
    (tmp_path / "p.json").write_text(f'{{"policy": {rules}}}')
    assert cause in run("evaluate", MEDICAL, tmp_path / "p.json", status=2)


def test_the_agent_is_seeded_and_reports_its_probabilities(medical):
    policy = toc_opt.solve(medical).policy
    first, second = (
        [agent.ask("low") for _ in range(4000)]
        for agent in (toc_opt.Agent(policy, 1), toc_opt.Agent(policy, 1))
    )
    assert first == second
    assert np.mean([d.choice for d in first]) == pytest.approx(policy.ask[0], abs=0.03)
    assert {d.probability for d in first} == {policy.ask[0], 1 - policy.ask[0]}
    agent = toc_opt.Agent(policy)
    assert (agent.act("low", "wait").choice, agent.act("low").choice) == ("drug", "wait")
    with pytest.raises(toc_opt.InputError, match="did you mean 'low'"):
        agent.ask("lwo")


def test_the_runtime_imports_no_solver():
    code = (
        "import sys, toc_opt; "
        f"toc_opt.Agent({str(ROOT / 'tests/stored/policy-1.json')!r}).ask('low');"
        "assert not {'highspy', 'pyomo', 'cvxpy', 'pyscipopt', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("discount", "options"), [(0.8, {"ask_cost": 0.02}), (1, {}), (0.8, {"horizon": 3})]
)
def test_simulation_agrees_with_the_exact_value_as_often_as_it_claims(kind, discount, options):
    made = dense(1, kind, 3, discount, **options)
    made.reward[:, [0, 1], [0, 1]] += 0.5
    problem = made.problem()
    solution = toc_opt.solve(problem, 0.3, "local", options={"starts": 1})
    runs = [toc_opt.simulate(problem, solution.policy, 1000, seed=seed) for seed in range(20)]
    assert sum(solution.value in one.value for one in runs) >= 16
    assert sum(solution.ask_share in one.ask_share for one in runs) >= 16


def test_the_log_adds_up_to_the_summary(run, tmp_path):
    summary = run(
        "simulate", PUMP, "--episodes", 50, "--steps", 20, "--log", tmp_path / "log.csv", "--json"
    )
    log = pd.read_csv(tmp_path / "log.csv")
    assert len(log) == 1000
    assert (log.reward * 0.95**log.step).sum() / 50 == pytest.approx(summary["value"]["estimate"])
    asked = log.advice.notna()
    assert asked.mean() == pytest.approx(summary["undiscounted_share"]["estimate"])
    assert (asked.groupby(log.episode).mean() > 0.2).mean() == summary["over_budget"]


@pytest.fixture
def page(run, tmp_path):
    problem = edited(
        tmp_path, '"low"', '"<b>low</b>"', '"high"', '"=1+1"', '"medical"', '"</title><script>$x$"'
    )
    run("report", problem, tmp_path / "r.html")
    return tmp_path / "r.html"


def test_the_report_opens_with_the_answer_and_needs_no_network(page):
    html = page.read_text(encoding="utf-8")
    assert html.index("earns 68.2963") < html.index("<svg") < html.index("After 100% of its asks")
    assert "&lt;b&gt;low&lt;/b&gt;" in html
    assert not any(text in html for text in ("<script", "<b>", "src=", 'href="http'))


def test_the_report_opens_in_chromium(page, tmp_path):
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        tool("chromium"),
        *flags.split(),
        *root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<td>&lt;b&gt;low&lt;/b&gt;</td>" in shown
    assert "<td>=1+1</td>" in shown
    assert "<svg" in shown


def test_notebook_displays_keep_labels_as_text(tmp_path):
    problem = toc_opt.load(edited(tmp_path, '"low"', '"<i>low</i>"', '"medical"', '"<i>"'))
    for thing in (problem, toc_opt.solve(problem), toc_opt.frontier(problem)):
        assert "&lt;i&gt;" in thing._repr_html_()
        assert "<i>" not in thing._repr_html_()
