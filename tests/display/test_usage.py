"""What the summary says of budgets, limits and caps."""

from shared import MEDICAL, MODELS

import toc_opt
from toc_opt.display.usage import on_averages

TEAM = MODELS / "team.toml"


def test_the_summary_says_what_is_only_an_average(run):
    text = run("solve", MEDICAL, "--max-asks", 30)
    assert "The budget is an average, exceeded in " in text
    assert "max_asks is an average, exceeded in " in text
    assert "For a hard limit on asks, set cap" in text
    text = run("solve", TEAM)
    assert "Only cap[auditor] is hard" in text
    assert "clerk 30%" in text
    assert "shadow price 0.2375" in text


def test_a_floor_is_missed_and_a_ceiling_is_exceeded():
    drug = {"table": {"action": ["drug"], "cost": [1]}, "at_least": 10, "at_most": 90}
    problem = toc_opt.load(MEDICAL, limits={"drug": drug})
    overruns = {"at_least[drug]": 0.25, "at_most[drug]": 0.5, "budget": None}
    assert on_averages(problem, overruns, "8 runs")[:3] == [
        "at_least[drug] is an average, missed in 25% of 8 runs.",
        "at_most[drug] is an average, exceeded in 50% of them.",
        "The budget is an average.",
    ]


def test_the_long_run_share_stands_beside_the_discounted_one(run, tmp_path):
    """A policy that asks only at its first step has a discounted share of 1 - gamma."""
    solved = run("solve", MEDICAL, "--cap", 1, "--out", policy := tmp_path / "p.json", "--json")
    assert (solved["ask_share"] > 0.009, solved["long_run_share"]) == (True, 0)
    assert "0% in the long run" in run("evaluate", MEDICAL, "--cap", 1, policy)
    assert "cap is 0" in run("evaluate", MEDICAL, "--cap", 0, policy)
    assert run("solve", MEDICAL, "--horizon", 3, "--json")["long_run_share"] is None
