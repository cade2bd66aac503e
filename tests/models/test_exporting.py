"""Exported files, read and solved by other solvers."""

import re
import subprocess

import pandas as pd
import pyscipopt
import pytest
from file_solvers import by_cbc, by_glpk, by_highs, by_scip
from shared import CASES, MEDICAL, case, edited, tool

import toc_opt

LONG = "x" * 400


@pytest.fixture
def awkward(tmp_path):
    """The medical problem, with labels that no model file can hold as they are."""
    states = ('"low"', '"été à b"', '"high"', '"été_à_b"')
    actions = ('"wait"', f'"{LONG}1"', '"drug"', f'"{LONG}2"')
    return toc_opt.load(edited(tmp_path, *states, *actions))


@pytest.mark.parametrize("solver", [by_highs, by_scip, by_glpk, by_cbc])
@pytest.mark.parametrize(("suffix", "sign"), [(".mps", -1), (".lp", 1)])
@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"deterministic": True},
        {
            "ask_cost": 0.1,
            "never_ask": ["été_à_b"],
            "groups": {"a b": {"states": ["été à b"], "budget": 0.2}},
        },
    ],
)
def test_exported_linear_programs_solve_to_the_same_value(
    awkward, tmp_path, solver, suffix, sign, rules
):
    problem = toc_opt.with_rules(awkward, **rules)
    path = tmp_path / f"model{suffix}"
    toc_opt.export(problem, path)
    assert sign * solver(path) == pytest.approx(
        toc_opt.solve(problem, backend="scip").value, rel=1e-6
    )


@pytest.mark.parametrize(("suffix", "sign"), [(".mps", -1), (".lp", 1), (".nl", 1)])
@pytest.mark.parametrize(
    ("name", "budget", "value"), [("sticky-2x2", 0.3, 14.5305195), ("latent-3x2", 0, 12.6693406)]
)
def test_nonconvex_exports_solve_in_scip(tmp_path, suffix, sign, name, budget, value):
    problem = toc_opt.load(
        edited(tmp_path, '"s0"', '"été b"', '"s1"', f'"{LONG}"', source=CASES / f"{name}.toml")
    )
    toc_opt.export(problem, tmp_path / f"model{suffix}", budget)
    assert sign * by_scip(tmp_path / f"model{suffix}") == pytest.approx(value, rel=1e-4)


def test_mps_is_plain_and_its_names_lead_back_to_the_labels(awkward, tmp_path):
    written = toc_opt.export(awkward, tmp_path / "m.mps")
    text = written.files[0].read_text(encoding="ascii")
    assert "OBJSENSE" not in text
    assert "RHS minus_value" not in text
    key = pd.read_csv(written.files[1]).query("axis == 'state'").set_index("token")["label"]
    assert [key[token] for token in re.findall(r" E flow\[(.*)\]", text)] == list(awkward.states)


def test_the_command_says_who_reads_a_nonconvex_file(run, tmp_path):
    assert "QCMATRIX sections: SCIP and Gurobi" in run(
        "export", MEDICAL, tmp_path / "m.mps", "--formulation", "printed"
    )
    assert "QCMATRIX eq10[low,wait,wait]" in (tmp_path / "m.mps").read_text()


def test_the_rlt_export_gives_the_rlt_bound(tmp_path):
    toc_opt.export(case("sticky-2x2"), tmp_path / "m.mps", 0.3, "rlt")
    assert -by_highs(tmp_path / "m.mps") == pytest.approx(
        toc_opt.solve(case("sticky-2x2"), 0.3, "rlt").bound, rel=1e-6
    )


def test_the_sdpa_export_solves_in_csdp(tmp_path):
    toc_opt.export(case("sticky-2x2"), tmp_path / "m.dat-s", 0.3)
    printed = subprocess.run(
        [tool("csdp"), tmp_path / "m.dat-s"], capture_output=True, text=True, check=False
    ).stdout
    assert -float(re.search(r"Dual objective value: (\S+)", printed)[1]) == pytest.approx(
        14.5305195, rel=1e-4
    )


@pytest.mark.parametrize(("name", "program"), [("glpk", "glpsol"), ("cbc", "cbc")])
def test_command_line_solvers_work_through_pyomo(awkward, name, program):
    tool(program)
    solution = toc_opt.solve(awkward, backend=f"pyomo:{name}", time_limit=20)
    assert (solution.status, round(solution.value, 4)) == ("optimal", 68.2963)


def test_values_are_taken_by_name_and_refused_out_of_order(tmp_path):
    problem = toc_opt.with_rules(toc_opt.load(MEDICAL), deterministic=True)
    for name in ("m.mps", "m.lp"):
        written = toc_opt.export(problem, tmp_path / name, 1)
        model = pyscipopt.Model()
        model.hideOutput()
        model.readProblem(str(tmp_path / name))
        model.optimize()
        values = {variable.name: model.getVal(variable) for variable in model.getVars()}
        for given in (values, pd.Series(values), {k: v for k, v in values.items() if v}):
            assert round(toc_opt.solution_from(written.formulation, given).value, 4) == 82.3023
        with pytest.raises(toc_opt.InputError, match="names to values"):
            toc_opt.solution_from(written.formulation, list(values.values()))
    with pytest.raises(toc_opt.InputError, match="no variable 'x1'"):
        toc_opt.solution_from(written.formulation, {"x1": 1})
