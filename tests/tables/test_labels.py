"""Values as pandas and NumPy hold them give what their plain forms give."""

import datetime
import enum
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import toc_opt
from toc_opt import InputError
from toc_opt.tables.labels import label
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Schema

Colour = enum.Enum("Colour", "RED GREEN BLUE GREY")
Level = enum.IntEnum("Level", "LOW MID HIGH TOP")
Word = enum.Enum("Word", {name.upper(): name for name in "abcd"}, type=str)
DAYS = pd.date_range("2026-01-01", periods=4)
UUIDS = [uuid.UUID(int=number) for number in range(4)]

KINDS = {
    "bins": pd.cut([1, 2, 3, 4], [0, 1.5, 2.5, 3.5, 4.5]),
    "intervals": pd.interval_range(0, 4),
    "categories": pd.Categorical([4, 3, 2, 1]),
    "uuids": UUIDS,
    "periods": DAYS.to_period("D"),
    "timestamps": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "numpy days": DAYS.to_numpy().astype("M8[D]"),
    "dates": DAYS.date,
    "durations": DAYS - DAYS[0],
    "decimals": [Decimal(text) for text in ("1", "1.5", "1.25", "100")],
    "enums": list(Colour),
    "int enums": list(Level),
    "str enums": list(Word),
    "bytes": [b"a", b"b", b"\xff", b"d"],
    "tuples": [(0, 0), (0, 1.5), (1, 0), (1, 1)],
    "mixed tuples": [("a", 0), ("a,b", 1), ("a", (0, 1)), ("b", True)],
    "multi-index": pd.MultiIndex.from_product([["a", "b"], [0, 1]]),
    "single precision": np.array([0.1, 0.2, 1, 2], dtype=np.float32),
    "nullable": pd.array([1, 2, 3, 4], dtype="Int64"),
    "arrow": pd.array([1, 2, 3, 4], dtype="int8[pyarrow]"),
    "huge": [10**30 + number for number in range(4)],
    "mixed": [True, 2, 2.5, "x"],
}
NOT_IN_PARQUET = ("bins", "enums", "mixed tuples", "multi-index", "huge", "mixed", "uuids")
COLUMN = Schema("column", ("state",), ())


@pytest.mark.parametrize("kind", KINDS)
def test_a_value_has_one_label_however_it_is_held(kind, tmp_path):
    values = KINDS[kind]
    expected = [label(value) for value in values]
    assert len(set(expected)) == 4
    frame = pd.DataFrame({"state": values})
    sources = [frame, {"state": values}, frame.to_dict("records"), frame.set_index("state")]
    if kind not in NOT_IN_PARQUET:
        frame.to_parquet(tmp_path / "column.parquet")
        sources.append(tmp_path / "column.parquet")
    for source in sources:
        assert read_table(source, COLUMN).labels["state"].tolist() == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_values_name_states_actions_and_advice_everywhere(kind, tmp_path):
    """Three steps earn 1 each with advice, and a half without. The first may not ask."""
    values = list(KINDS[kind])
    column = pd.Series(list(values) if kind == "multi-index" else KINDS[kind])

    def table(number, **columns):
        *labels, numbers = columns.values()
        cells = {name: column.take(at).array for name, at in zip(columns, labels, strict=False)}
        return pd.DataFrame(cells | {number: numbers})

    state, hidden, action = np.indices((3, 2, 2)).reshape(3, -1)
    rows = {"state": state, "hidden": hidden, "action": action}
    once = action == 0
    pairs = {"state": state[once], "hidden": hidden[once]}
    problem = toc_opt.from_frames(
        discount=1,
        start=table("probability", state=[0], numbers=1),
        hidden=table("probability", **pairs, numbers=0.5),
        human=table("probability", **pairs, advice=hidden[once], numbers=1),
        transition=table("probability", **rows, next_state=state + 1, numbers=1),
        reward=table("reward", **rows, numbers=1.0 * (hidden == action)),
        terminal=values[3],
    )
    toc_opt.save(problem, tmp_path / "problem.toml")
    problem = toc_opt.load(
        tmp_path / "problem.toml",
        never_ask=values[0],
        forbidden={values[0]: values[1]},
        ask_cost={values[1]: 0.125},
        groups={"late": {"states": column[2:3], "budget": 0.5}},
    )
    solution = toc_opt.solve(problem)
    assert solution.value == pytest.approx(0.5 + 0.875 + 0.75)

    toc_opt.save_policy(solution.policy, tmp_path / "policy.csv")
    agent = toc_opt.Agent(tmp_path / "policy.csv")
    assert not agent.ask(values[0])
    assert agent.ask(values[1])
    assert agent.act(values[1], values[1]).choice == label(values[1])


@pytest.mark.parametrize(
    ("expected", "values"),
    [
        ("3", [3, 3.0, np.int8(3), np.float32(3), Decimal("3.00"), Level.HIGH, np.array(3)]),
        ("0,3", [(0, 3), [0, 3.0], np.array([0, 3]), (np.int64(0), np.int64(3))]),
        ("2026-01-01", [DAYS[0], datetime.date(2026, 1, 1), DAYS.to_numpy()[0]]),
        ("2026-01-01 00:00:00+00:00", [pd.Timestamp("2026-01-01 09:00", tz="Asia/Tokyo")]),
        ("0 days 01:00:00", [datetime.timedelta(hours=1), np.timedelta64(60, "m")]),
        ("", [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")]),
    ],
)
def test_equal_values_have_one_label(expected, values):
    assert set(map(label, values)) == {expected}


def test_arrow_uuids_have_the_labels_of_uuids():
    table = pa.table({"state": pa.array([each.bytes for each in UUIDS], pa.uuid())})
    assert read_table(table, COLUMN).labels["state"].tolist() == list(map(str, UUIDS))


def test_different_tuples_have_different_labels():
    tuples = [("a,b", "c"), ("a", "b,c"), ("a", "b", "c"), (("a", "b"), "c"), ("a", ("b", "c"))]
    assert len(set(map(label, tuples))) == len(tuples)


@pytest.mark.parametrize("values", [[False, True], [0.0, 1.0], [(0, 0), (0, 1)]])
def test_a_value_finds_its_text_in_a_csv_file(values, tmp_path):
    first, last = values
    step = {"state": [first], "action": ["go"]}
    tables = {
        "start": {"state": [first], "probability": 1},
        "transition": step | {"next_state": [last], "probability": 1},
        "reward": step | {"reward": 2},
    }
    paths = {name: tmp_path / f"{name}.csv" for name in tables}
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(paths[name], index=False)
    problem = toc_opt.from_frames(discount=1, terminal=last, never_ask=first, **paths)
    solution = toc_opt.solve(problem)
    assert solution.value == pytest.approx(2)
    assert toc_opt.Agent(solution.policy).act(first).choice == "go"


@pytest.mark.parametrize(
    "states", ["low", ("low",), {"low"}, pd.Index(["low"]), {"low": 1}.keys(), np.array("low")]
)
def test_any_collection_or_a_bare_value_is_a_list(medical, states):
    picked = toc_opt.with_rules(medical, never_ask=states).rules.never_ask
    assert picked.tolist() == [state == "low" for state in medical.states]


def test_a_bare_value_that_is_no_state_is_refused(medical):
    with pytest.raises(InputError, match="unknown state 'lo'"):
        toc_opt.with_rules(medical, never_ask="lo")


def test_a_series_gives_the_cost_of_an_ask_by_state(medical):
    costs = toc_opt.with_rules(medical, ask_cost=pd.Series({"high": 2, "low": 1})).rules.ask_cost
    assert dict(zip(medical.states, costs, strict=True)) == {"low": 1, "high": 2}


@pytest.mark.parametrize("terminal", [(0, 2), [(0, 2)]])
def test_a_causal_model_takes_a_tuple_as_its_terminal_state(terminal):
    model = toc_opt.CausalModel(
        discount=0.5,
        actions="go",
        first_state=lambda: (0, 0),
        human=lambda: "go",
        reward=lambda: 1,
        next_hidden=lambda: 0,
        next_state=lambda state: (0, min(state[1] + 1, 2)),
        terminal=terminal,
    )
    solution = toc_opt.solve(model.to_problem())
    assert solution.value == pytest.approx(1.5)
    assert toc_opt.Agent(solution.policy).act((0, 1)).choice == "go"
