"""Tables as people save them."""

import openpyxl
import pandas as pd
import pytest

import toc_opt
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table
from toc_opt.tables.write import write_table

SCHEMA = Schema("moves", ("state", "next_state"), ("probability",))
CLEAN = "state,next_state,probability\n007,1.0,0.25\nNA,no,0.5\nété,a b,1e-3\n"
EXPECTED = {
    "state": ["007", "NA", "été"],
    "next_state": ["1.0", "no", "a b"],
    "probability": [0.25, 0.5, 0.001],
}
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace("0.25", "0,25").replace("0.5", "0,5"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "header case": CLEAN.replace("state,next_state,probability", "STATE,Next State,Probability"),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "\ufeffWard 3, été 2026,,\nsep=,\n\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces before quotes": CLEAN.replace(",no,", ', "no", '),
    "fractions": CLEAN.replace("0.25", "1/4").replace("0.5", "50%"),
}


def read(path):
    return read_table(path, SCHEMA).to_frame().to_dict("list")


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_read_alike(tmp_path, variant):
    (tmp_path / "t.csv").write_bytes(VARIANTS[variant].encode())
    assert read(tmp_path / "t.csv") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("latin-1"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"", "empty"),
        (b"state;next_state;probability\na;b;1,234\n", "decimals or thousands"),
        (b"state;next_state;probability\na;b;0,5\na;c;1.234\n", "mix commas"),
        (b"state,next_state,probability\na,b,0,5\n", "'a,b,0,5'"),
        (b"state,next_state,probability\na,,1\n", "next_state is blank"),
        (b"state,state,probability\na,b,1\n", "twice"),
        (b"a,b,1\n", "column"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(toc_opt.InputError, match=cause):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "absent.csv"])
def test_damaged_or_absent_files_are_clear_errors(tmp_path, name):
    for damaged in ("t.parquet", "t.xlsx"):
        (tmp_path / damaged).write_text("not this format")
    with pytest.raises(toc_opt.InputError, match=name):
        read(tmp_path / name)


def test_a_workbook_with_a_title_and_a_notes_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("data")
    for row in (
        ["Ward 3"],
        [],
        ["State", "Next state", "Probability"],
        [],
        *zip(*EXPECTED.values(), strict=True),
    ):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == EXPECTED


def test_labels_match_across_formats_as_typed(tmp_path):
    pd.DataFrame(
        {"state": [1, 2], "action": "go", "next_state": [2, 1], "probability": 1}
    ).to_parquet(tmp_path / "t.parquet")
    (tmp_path / "p.toml").write_text(
        'format = 1\ndiscount = 0.5\ntransition.file = "t.parquet"\n'
        'start = {columns = ["state", "probability"], rows = [["1", 1]]}\n'
        'human = {columns = ["state", "advice", "probability"], rows = [[1, 1.50, 1], [2, '
        '"007", 1]]}\n'
        'reward = {columns = ["state", "action", "reward"], rows = [["1", "go", 3], ["2", '
        '"go", 0]]}\n'
    )
    problem = toc_opt.load(tmp_path / "p.toml")
    assert problem.advice == ("1.50", "007")
    assert toc_opt.solve(problem).value == pytest.approx(3 / (1 - 0.25))


def test_a_signed_number_is_no_formula(tmp_path):
    labels = ["-1", "+1", "-0.5", "-2e-3"]
    write_table(Table("t", {"state": Labels.of(labels)}, {}), tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv")["state"].tolist() == [-1, 1, -0.5, -0.002]


def test_formulas_stay_text_in_csv_and_come_back_unchanged(tmp_path):
    labels = ["=1+1", "+x", "-1+A1", "@a", "'=b", "'plain", 'q"uo,te']
    write_table(
        Table(
            "t",
            {"state": Labels.of(labels), "next_state": Labels.of(labels)},
            {"probability": pd.Series([-1.0] * 7).to_numpy()},
        ),
        tmp_path / "t.csv",
    )
    assert not pd.read_csv(tmp_path / "t.csv")["state"].str.match(r"[=+\-@]").any()
    assert read(tmp_path / "t.csv") == {
        "state": labels,
        "next_state": labels,
        "probability": [-1] * 7,
    }
