"""The benchmarks and the scripts of the models run."""

import re
import runpy
import sys
from importlib import metadata

import pytest
from shared import ROOT

import toc_opt

SUITES = sorted(
    {path.stem for path in ROOT.glob("solvers/suites/*.py")} - {"__init__", "measure", "storm"}
)


@pytest.fixture
def run_script(monkeypatch):
    """Run a script as ``python script words`` would, but in this process, which has its imports."""

    def run(script, *words):
        monkeypatch.syspath_prepend(script.parent)
        monkeypatch.setattr(sys, "argv", [str(script), *map(str, words)])
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as ended:
            assert not ended.code

    return run


@pytest.mark.parametrize("suite", SUITES)
def test_each_benchmark_suite_runs(suite, run_script, tmp_path, capsys):
    run_script(ROOT / "solvers" / "benchmark.py", suite, "--quick", "--plots", tmp_path)
    assert re.search(r"\|---\|\n\| \S", capsys.readouterr().out)


def test_icu_sepsis_matches_its_published_values(run_script, tmp_path):
    if not list(metadata.distributions(name="icu-sepsis")):
        pytest.skip("icu-sepsis is not installed")
    run_script(ROOT / "models" / "icu_sepsis.py", tmp_path / "icu.toml")
    problem = toc_opt.load(tmp_path / "icu.toml")
    assert (len(problem.states), problem.pairs) == (18, 713)
    found = toc_opt.baselines(problem, time_limit=0)
    values = [found[name].value for name in ("human alone", "random", "full information")]
    assert values == pytest.approx([0.7818, 0.7801, 0.8751], abs=5e-5)
    assert toc_opt.solve(problem, 0.3, "local", options={"starts": 3}).value >= 0.8090
    assert 0.8090 < toc_opt.solve(problem, 0.3, time_limit=0).bound < 0.8751
