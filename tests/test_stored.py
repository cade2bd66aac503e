"""Stored files, of every format so far, still give the figures that they gave when written."""

import csv
import json
from functools import reduce
from operator import getitem

import pytest
from shared import ROOT

import toc_opt

STORED = ROOT / "tests" / "stored"
with (STORED / "values.tsv").open() as file:
    FIGURES = list(csv.reader(file, delimiter="\t"))[1:]


@pytest.mark.parametrize(("command", "key", "value"), FIGURES)
def test_a_stored_file_gives_its_figure(run, monkeypatch, command, key, value):
    monkeypatch.chdir(STORED)
    answer = run(*command.split(), "--json")
    assert reduce(getitem, key.split("."), answer) == pytest.approx(float(value), abs=1e-7)


def test_a_stored_plan_dispatches_from_a_stored_snapshot():
    """The plan is for three of the pumps of `dispatcher_cases`, and the second has just asked."""
    dispatcher = toc_opt.Dispatcher(STORED / "fleet-plan.json")
    dispatcher.restore(json.loads((STORED / "fleet-snapshot.json").read_text()))
    assert dispatcher.act([None, "fine", None]) == ["fix", "run", "fix"]
    assert dispatcher.ask(["high", "low", "low"]) == [None, "human", None]  # the others are as new
    assert dispatcher.belief(1)["good"] == pytest.approx(0.9 * 0.8)
