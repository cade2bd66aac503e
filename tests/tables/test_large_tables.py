"""The short cuts that large tables take give what the plain ways do."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table
from toc_opt.tables.write import write_table

SCHEMA = Schema("table", ("state",), ("value",), blank=("state",))


def test_cells_that_are_equal_but_spelled_apart_are_different_labels():
    assert Labels.of([1, 1.0, True, "1", " 1"]).tolist() == ["1", "1", "true", "1", "1"]
    assert Labels.of([2, " a", "2", "a"]).names == ("2", "a")


def test_parquet_holds_plain_text_and_keeps_the_order_across_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("toc_opt.tables.write.ROWS_AT_ONCE", 2)
    states = Labels(np.array([3, 1, 1, 0, 3]), ("a", "b", "unused", "d"))
    path = tmp_path / "table.parquet"
    write_table(Table("table", {"state": states}, {"value": np.arange(5.0)}), path)
    assert pq.read_schema(path).field("state").type == "string"
    read = read_table(path, SCHEMA).labels["state"]
    assert read.tolist() == ["d", "b", "b", "a", "d"]
    assert read.names == ("d", "b", "a")


@pytest.mark.parametrize(("last", "names"), [("a", ("c", "a")), (None, ("c", "a", ""))])
def test_categories_are_labels_in_order_of_appearance(last, names):
    states = pd.Categorical(["c", "a", " c", last], categories=["a", "unused", " c", "c"])
    read = read_table(pd.DataFrame({"state": states, "value": 1.0}), SCHEMA).labels["state"]
    assert read.tolist() == ["c", "a", "c", last or ""]
    assert read.names == names
