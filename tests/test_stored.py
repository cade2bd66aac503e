"""Stored files, of every format so far, still give the figures that they gave when written."""

import csv
from functools import reduce
from operator import getitem

import pytest
from shared import ROOT

STORED = ROOT / "tests" / "stored"
with (STORED / "values.tsv").open() as file:
    FIGURES = list(csv.reader(file, delimiter="\t"))[1:]


@pytest.mark.parametrize(("command", "key", "value"), FIGURES)
def test_a_stored_file_gives_its_figure(run, monkeypatch, command, key, value):
    monkeypatch.chdir(STORED)
    answer = run(*command.split(), "--json")
    assert reduce(getitem, key.split("."), answer) == pytest.approx(float(value), abs=1e-7)
