"""The short cuts that large tables take give what the plain ways do."""

import gc

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import toc_opt
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table
from toc_opt.tables.write import write_table

SCHEMA = Schema("table", ("state",), ("value",), blank=("state",))


def test_cells_that_are_equal_but_spelled_apart_are_different_labels():
    assert Labels.of([1, 1.0, True, "1", " 1"]).tolist() == ["1", "1.0", "true", "1", "1"]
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


@pytest.mark.parametrize("columns", [[1, 0, 1, 1, 0, 0], [0, 1, 2, 0, 1, 2]])
def test_a_sparse_matrix_is_neither_changed_nor_shared(columns):
    chances = [0.5, 0.25, 0.25] * 2 + [1]
    given = sparse.csr_array((chances, [*columns, 2], [0, 3, 6, 7]), shape=(3, 3))
    problem = toc_opt.from_arrays(
        discount=0.9,
        start=[1, 0, 0],
        transition=given,
        reward=np.ones((3, 1)),
        axes={"transition": "state action next_state", "reward": "state action"},
    )
    assert given.indices.tolist() == [*columns, 2]
    expected = given.toarray()
    given.data[:] = 0
    assert problem.transition.toarray() == pytest.approx(expected)


def test_the_garbage_collector_resumes_after_a_refused_policy(tmp_path):
    path = tmp_path / "policy.json"
    path.write_text('{"policy": {"low": []}}')
    with pytest.raises(toc_opt.InputError, match="not of the form"):
        toc_opt.load_policy(path)
    assert gc.isenabled()
