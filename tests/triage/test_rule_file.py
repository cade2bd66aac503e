"""The rule as a file."""

import json

import numpy as np
import pandas as pd
import pytest
from shared import ROOT
from triage_cases import quick, team

import toc_opt
from toc_opt import InputError, triage


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_option_survives_the_rule_file():
    cases = team(300).assign(size=np.arange(300.0))
    cases["advice_senior"] = cases["advice_senior"].where(cases["size"] < 100)
    rule = quick(
        cases,
        features=["size", "group"],
        humans={"senior": {"budget": 0.05, "ask_cost": 0.1}},
        groups={"north": 0.1},
        limits={"cats": {"table": {"action": ["cat"], "cost": [1]}, "at_most": 0.2}},
        confidence=0.5,
    )
    rule.save("rule.json")
    loaded = triage.load("rule.json")
    assert [str(region) for region in loaded.unreviewed] == ["size is above 99.5"]
    assert loaded.decide(cases).equals(rule.decide(cases))
    toc_opt.save(rule.problem(cases), "batch.toml")
    assert toc_opt.solve(toc_opt.load("batch.toml")).prices == pytest.approx(rule.prices, abs=0.05)
    assert (rule.decide(cases)["action"] == "cat").mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("suffix", ["", "-2"], ids=["format 1", "format 2"])
def test_the_stored_rule_decides_as_it_did(suffix, run):
    stored = ROOT / "tests" / "stored"
    then = pd.read_csv(stored / f"triage-cases{suffix}.csv")
    then.drop(columns=["ask", "action"]).to_csv("new.csv", index=False)
    run("decide", stored / f"triage-rule{suffix}.json", "new.csv", "--out", "out.csv")
    out = pd.read_csv("out.csv")
    assert out[["id", "ask", "action"]].equals(then[["id", "ask", "action"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "upgrade toc-opt"),
        ({"kind": "policy"}, "not a triage rule"),
        ({"truth": {}}, "damaged: 'temperature' is missing"),
        ({"advice": []}, "damaged"),
        ({"regression": [[1]]}, "damaged"),
        ({"prices": {"budget": "high"}}, "damaged: budget is 'high'"),
    ],
)
def test_a_damaged_rule_is_refused(change, message, tmp_path):
    document = json.loads((ROOT / "tests" / "stored" / "triage-rule.json").read_text())
    (tmp_path / "rule.json").write_text(json.dumps(document | change))
    with pytest.raises(InputError, match=message):
        triage.load("rule.json")
