"""The benchmarks and the scripts of the models run."""

import re
import subprocess
import sys
from importlib import metadata

import pytest
from shared import ROOT

import toc_opt

SUITES = sorted(
    {path.stem for path in ROOT.glob("solvers/suites/*.py")} - {"__init__", "measure", "storm"}
)


@pytest.mark.parametrize("suite", SUITES)
def test_each_benchmark_suite_runs(suite, tmp_path):
    command = [
        sys.executable,
        ROOT / "solvers" / "benchmark.py",
        suite,
        "--quick",
        "--plots",
        tmp_path,
    ]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert re.search(r"\|---\|\n\| \S", printed)


def test_icu_sepsis_matches_its_published_values(tmp_path):
    if not list(metadata.distributions(name="icu-sepsis")):
        pytest.skip("icu-sepsis is not installed")
    subprocess.run(
        [sys.executable, ROOT / "models" / "icu_sepsis.py", tmp_path / "icu.toml"], check=True
    )
    problem = toc_opt.load(tmp_path / "icu.toml")
    assert (len(problem.states), problem.pairs) == (18, 713)
    found = toc_opt.baselines(problem, time_limit=0)
    values = [found[name].value for name in ("human alone", "random", "full information")]
    assert values == pytest.approx([0.7818, 0.7801, 0.8751], abs=5e-5)
    assert toc_opt.solve(problem, 0.3, "local", options={"starts": 3}).value >= 0.8090
    assert 0.8090 < toc_opt.solve(problem, 0.3, time_limit=0).bound < 0.8751
