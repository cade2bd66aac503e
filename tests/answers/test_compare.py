from dataclasses import replace

import pandas as pd
import pytest
from shared import MEDICAL, PUMP

import toc_opt
from toc_opt.answers import backend_runs
from toc_opt.answers.backend_runs import BackendRun
from toc_opt.answers.comparison import disproved, suitable
from toc_opt.deadline import Deadline


def test_every_backend_asked_for_gets_a_row(run, tmp_path):
    names = ["global", "local", "highs", "pyomo:nothing"]
    rows = run(
        "compare",
        PUMP,
        "--backends",
        ",".join(names),
        "--out",
        tmp_path / "c.csv",
        "--plot",
        tmp_path / "c.svg",
        "--json",
    )["results"]
    assert (
        [row["backend"] for row in rows]
        == names
        == list(pd.read_csv(tmp_path / "c.csv")["backend"])
    )
    assert [row["status"] for row in rows] == ["optimal", "feasible", "unknown", "unknown"]
    assert rows[0]["value"] == pytest.approx(rows[1]["value"], rel=1e-4)
    assert rows[0]["peak_megabytes"] > 10
    assert "nonconvex" in rows[2]["message"]
    assert "no solver 'nothing'" in rows[3]["message"]
    assert not any(row["flags"] for row in rows)


@pytest.mark.parametrize(
    ("body", "stop"),
    [
        ("import os; os.abort()", "crashed"),
        ("import time\ndef Model():\n    time.sleep(1000)", "overran"),
    ],
)
def test_a_crash_or_an_overrun_is_a_row(medical, tmp_path, monkeypatch, body, stop):
    (fake := tmp_path / "pyscipopt").mkdir()
    (fake / "__init__.py").write_text(
        f"{body}\nfrom unittest.mock import Mock\n__getattr__ = Mock()"
    )
    (fake / "scip.py").write_text("Expr = Term = None")
    monkeypatch.syspath_prepend(tmp_path)
    if stop == "overran":  # the wait for the kill is all that this test takes
        monkeypatch.setattr(backend_runs, "_OVERRUN_SECONDS", 0.0)
        monkeypatch.setattr(backend_runs, "_SECONDS_BEFORE_KILL", 1.0)
    broken, sound = toc_opt.compare(medical, backends=["scip", "dp"], time_limit=1).rows
    assert (broken.status, broken.stop, sound.status) == ("unknown", stop, "optimal")


def test_claims_that_another_row_disproves_are_flagged():
    sound = BackendRun("sound", "optimal", claimed=10, value=10, bound=10.0001)
    rows = [
        sound,
        BackendRun("low", "optimal", claimed=9, value=9, bound=9),
        BackendRun("boasts", "feasible", claimed=11, value=9.5),
        BackendRun("none", "infeasible"),
    ]
    flags = [" ".join(disproved(row, rows, 1)) for row in rows]
    assert flags[0] == ""
    assert "claims the bound 9, but sound" in flags[1]
    assert "claims the objective 11, but sound" in flags[2]
    assert "infeasible" in flags[3]


def test_only_a_bound_on_all_policies_is_disproved_by_a_policy_of_another_class():
    remembering = BackendRun("memory", "feasible", value=11, scope="wide")
    table = BackendRun("global", "optimal", value=10, bound=10, scope="narrow")
    overreaching = replace(table, covers_all_policies=True)
    assert not disproved(table, [table, remembering], 1)
    assert disproved(overreaching, [overreaching, remembering], 1)


def test_a_comparison_that_names_no_backend_takes_the_suitable_ones(medical):
    clock = Deadline()
    clock.interrupt()  # so that none has to start
    rows = toc_opt.compare(medical, 0.5, clock=clock).rows
    assert [row.backend for row in rows] == list(suitable(medical))


def test_the_default_backends_suit_the_problem():
    assert {"dp", "highs", "scip"} <= set(suitable(toc_opt.load(MEDICAL)))
    assert set(suitable(toc_opt.load(PUMP))) == {
        "global",
        "local",
        "ipopt",
        "scip",
        "rlt",
        "sdp",
        "pyomo:scip_direct",
    }
