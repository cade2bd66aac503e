"""Stored files, of every format so far, still give the figures that they gave when written."""

import csv
import json
from functools import reduce
from operator import getitem

import pytest
from shared import ROOT

import toc_opt

STORED = ROOT / "tests" / "stored"
SECOND = STORED / "format-2"


def rows_of(path, delimiter=","):
    return list(csv.reader(path.read_text().splitlines(), delimiter=delimiter))


FIGURES = [
    pytest.param(folder, *row, id=f"{folder.name}: {row[0]}")
    for folder in (STORED, SECOND)
    for row in rows_of(folder / "values.tsv", "\t")[1:]
]


@pytest.mark.parametrize(("folder", "command", "key", "value"), FIGURES)
def test_a_stored_file_gives_its_figure(run, monkeypatch, folder, command, key, value):
    monkeypatch.chdir(folder)
    answer = run(*command.split(), "--json")
    assert reduce(getitem, key.split("."), answer) == pytest.approx(float(value), abs=1e-7)


def test_a_stored_rule_decides_as_it_did(run, tmp_path):
    run("decide", SECOND / "rule.json", SECOND / "new.csv", "--out", tmp_path / "now.csv")
    without_gain = [row[:-1] for row in rows_of(tmp_path / "now.csv")]
    assert without_gain == rows_of(SECOND / "decisions.csv")


def test_an_agent_resumes_from_a_stored_snapshot():
    stored = json.loads((SECOND / "team-snapshot.json").read_text())
    agent = toc_opt.Agent(SECOND / "team-policy.json")
    agent.restore(stored)
    assert {key: agent.snapshot()[key] for key in stored} == stored


def test_a_stored_plan_dispatches_from_a_stored_snapshot():
    """The plan is for three of the pumps of `dispatcher_cases`, and the second has just asked."""
    dispatcher = toc_opt.Dispatcher(STORED / "fleet-plan.json")
    dispatcher.restore(json.loads((STORED / "fleet-snapshot.json").read_text()))
    assert dispatcher.act([None, "fine", None]) == ["fix", "run", "fix"]
    assert dispatcher.ask(["high", "low", "low"]) == [None, "human", None]  # the others are as new
    assert dispatcher.belief(1)["good"] == pytest.approx(0.9 * 0.8)
