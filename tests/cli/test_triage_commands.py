"""The commands triage and decide."""

import subprocess
import sys

import pandas as pd
import pytest
from triage_cases import quick, synthetic, team

from toc_opt import triage

CASES = synthetic(200).round(4)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_decide_needs_no_scikit_learn_and_keeps_its_input(run):
    quick(CASES).save("rule.json")
    CASES.to_csv("new.csv", index=False)
    code = "import sys; sys.modules['sklearn'] = None; from toc_opt.cli import main; main()"
    words = ["decide", "rule.json", "new.csv", "--out"]
    subprocess.run([sys.executable, "-c", code, *words, "out.parquet"], check=True)
    assert len(pd.read_parquet("out.parquet")) == 200
    assert "would replace the input" in run(*words, "new.csv", status=2)


def test_the_command_reports_a_team_and_keeps_labels_as_text(run, tmp_path):
    name = "<script>$x$"
    cases = team(150).replace("fox", name).rename(columns={"p_fox": f"p_{name}"})
    cases["advice_junior"] = cases["truth"].replace({"cat": name, name: "cat"})
    cases.to_csv("cases.csv", index=False)
    flags = ["--budget", 0.5, "--ask-cost", "senior=0.3", "--problem", "batch.toml"]
    result = run("triage", "cases.csv", *flags, "--report", "page.html", "--json")
    methods = [row["method"] for row in result["methods"]]
    assert methods[4:] == ["model alone", "reviewer junior alone", "reviewer senior alone"]
    assert run("solve", "batch.toml", "--json")["price"] == pytest.approx(
        result["prices"]["budget"], abs=0.01
    )
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script" not in page and "<td>&lt;script&gt;$x$</td>" in page and "<style>" in page
    drawing = page[page.index("<svg") : page.index("</svg>")]
    assert all(method in drawing for method in methods)


def test_a_rule_that_is_no_better_says_so(run):
    CASES[:60].to_csv("cases.csv", index=False)
    said = run("triage", "cases.csv", "--budget", 0.1)
    assert "It is no better than the" in said and "within the noise" in said


def test_the_example_is_written_with_its_credit_and_replaces_nothing(run, tmp_path):
    run("triage", "--example", "posts")
    assert pd.read_csv("posts/cases.csv").equals(triage.example("cases"))
    assert "Davidson" in (tmp_path / "posts" / "SOURCE.md").read_text()
    assert "exists already" in run("triage", "--example", "posts", status=2)
