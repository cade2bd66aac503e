"""The flags for caps and the average, in every command."""

import pytest
from shared import MEDICAL, MODELS, edited

TEAM = MODELS / "team.toml"


def test_the_flags_reach_every_command(run, tmp_path):
    flags = TEAM, "--average", "--cap", 2, "--cap-every", 5
    solved = run("solve", *flags, "--out", policy := tmp_path / "p.csv", "--json")
    assert solved["format"] == 2
    assert sum(solved["shares"].values()) == pytest.approx(solved["ask_share"])
    assert solved["ask_share"] <= 0.4 + 1e-9
    value = pytest.approx(solved["value"], rel=1e-6)
    assert run("evaluate", *flags, policy, "--json")["value"] == value
    simulated = run("simulate", *flags, policy, "--episodes", 200, "--json")
    assert simulated["value"]["low"] < solved["value"] < simulated["value"]["high"]
    assert (simulated["stop"], simulated["steps"]) == ("converged", 1000)
    assert simulated["ask_percentiles"]["100"] <= 400
    (point,) = run("frontier", *flags, "--budgets", 0.5, "--json")["points"]
    (row,) = run("compare", *flags, "--backends", "highs", "--json")["results"]
    assert [(x["value"], x["format"]) for x in (point, row)] == [(value, 2)] * 2
    assert run("check", *flags, "--json")["humans"] == ["clerk", "auditor"]
    texts = [
        run("solve", *flags),
        run("evaluate", *flags, policy),
        run("simulate", *flags, policy, "--episodes", 20),
        run("export", *flags, tmp_path / "team.mps"),
        run("report", *flags, tmp_path / "r.html") + (tmp_path / "r.html").read_text(),
    ]
    assert all("per step" in text and "discounted" not in text for text in texts)


def test_flags_combine_with_the_file(run, tmp_path):
    capped = edited(tmp_path, "budget = 0.5", "cap = 1")
    both = run("solve", MEDICAL, "--budget", 1, "--cap", 1, "--cap-every", 4, "--json")
    assert run("solve", capped, "--cap-every", 4, "--json")["value"] == both["value"]
    assert run("solve", TEAM, "--ask-cost", 100, "--json")["ask_share"] == 0
