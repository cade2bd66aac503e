"""The manual's code runs, and its scripts do."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from shared import ROOT

import toc_opt

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"^```(python|sh|toml|text)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_the_code_on_each_page_runs(page, run, tmp_path, monkeypatch):
    for folder in ("models", "solvers", "toc_opt/triage/example"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                assert run(*shlex.split(line.removeprefix("toc-opt ")))
        else:  # a file, or more of one, named in its first line
            name = code.partition("\n")[0].removeprefix("# ").removeprefix("add to ")
            with (tmp_path / name).open("a", encoding="utf-8") as file:
                file.write(code)


def test_every_public_function_documents_its_parameters():
    for module in (toc_opt, toc_opt.triage):
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                section = function.__doc__.partition("Parameters")[2]
                lines = re.findall(r"^\s*([\w, *]+?)(?: :.*)?$", section, re.M)
                listed = set(re.findall(r"\w+", " ".join(lines)))
                assert set(inspect.signature(function).parameters) <= listed, name


def test_links_lead_somewhere_and_the_api_page_is_complete():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
    listed = re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
    assert set(dir(toc_opt)) <= set(listed)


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
