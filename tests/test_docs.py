"""The manual's code runs, and its links lead somewhere."""

import inspect
import re
import shlex
import shutil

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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), (name, anchor)


def test_the_api_page_is_complete():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
    assert set(dir(toc_opt)) <= set(listed)
