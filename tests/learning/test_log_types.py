"""A log's columns, in the types that pandas gives them."""

import uuid

import numpy as np
import pandas as pd
import pytest
from shared import MEDICAL, following

import toc_opt
from toc_opt import InputError
from toc_opt.learning.log import read_log

NEW_YEAR = pd.Timestamp("2026-01-01")
STEPS = 20
TIMES = {
    "hours": pd.date_range(NEW_YEAR, periods=STEPS, freq="h"),
    "days over a change of clocks": pd.date_range("2026-03-20", periods=STEPS, tz="Europe/Paris"),
    "dates": pd.Index(pd.date_range(NEW_YEAR, periods=STEPS).date),
    "weeks": pd.period_range(NEW_YEAR, periods=STEPS, freq="W"),
    "months": pd.period_range(NEW_YEAR, periods=STEPS, freq="M"),
    "quarters": pd.period_range(NEW_YEAR, periods=STEPS, freq="Q"),
    "years": pd.period_range(NEW_YEAR, periods=STEPS, freq="Y"),
    "durations": pd.timedelta_range(0, periods=STEPS, freq="1500ms"),
    "day first": pd.date_range(NEW_YEAR, periods=STEPS).strftime("%d.%m.%Y"),
    "month first": pd.date_range(NEW_YEAR, periods=STEPS).strftime("%m/%d/%Y %H:%M"),
}


@pytest.fixture(scope="module")
def plain():
    truth = toc_opt.load(MEDICAL)
    run = toc_opt.simulate(truth, following(truth, 0.5), episodes=30, steps=STEPS, log=True)
    return run.log.to_frame().astype({"step": int, "episode": int}).sample(frac=1, random_state=0)


def counts_of(source):
    return read_log(source).counts.to_table().to_frame()


def timed(frame, times):
    return frame.assign(step=times[frame.step])


@pytest.mark.parametrize("kind", TIMES)
@pytest.mark.parametrize("missing", [(), (5, 11, 12)])
def test_times_give_what_counted_steps_give(plain, kind, missing, tmp_path):
    counted = plain[~plain.step.isin(missing)]
    frame = timed(counted, TIMES[kind])
    frame.to_csv(tmp_path / "log.csv", index=False, sep=";", decimal=",")
    frame.to_parquet(tmp_path / "log.parquet")
    expected = counts_of(counted)
    for source in (frame, tmp_path / "log.csv", tmp_path / "log.parquet"):
        assert counts_of(source).equals(expected)


def test_a_weekend_is_no_gap_in_a_log_whose_states_follow_on(plain):
    working_days = pd.bdate_range(NEW_YEAR, periods=STEPS)
    assert counts_of(timed(plain, working_days)).equals(counts_of(plain))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([f"{1 + n % 10:02}/{1 + n // 10:02}/2026" for n in range(STEPS)], "day or the month"),
        ([f"2026-02-{11 + n}" for n in range(STEPS)], r"'2026-02-(29|30)' is not a number, a date"),
        (["soon"] * STEPS, "'soon' is not a number"),
    ],
)
def test_times_that_cannot_be_read_for_sure_are_refused(plain, texts, message):
    with pytest.raises(InputError, match=message):
        read_log(timed(plain, pd.Index(texts)))


@pytest.mark.parametrize(
    "name", [lambda n: uuid.UUID(int=n), lambda n: pd.Period("2026-01", "M") + n, lambda n: (n, 0)]
)
def test_episodes_may_have_any_labels_and_be_in_the_index(plain, name):
    frame = plain.assign(episode=plain.episode.map(name)).set_index(["episode", "step"])
    got, expected = (toc_opt.estimate(log, 0.9).problem for log in (frame, plain))
    assert toc_opt.solve(got, 1).value == pytest.approx(toc_opt.solve(expected, 1).value)


def test_advice_that_pandas_widened_to_floats_still_names_actions(plain):
    numbers = {"wait": 0, "drug": 1}
    advice = plain.advice.map(numbers).where(plain.step > 0)
    counts = read_log(plain.assign(action=plain.action.map(numbers), advice=advice)).counts
    assert set(counts.advice_labels) == set(counts.actions) == {"0", "1"}


def test_bins_give_a_factor_its_order(plain):
    def binned(column):
        return pd.cut(np.where(column == plain.state.iloc[0], 12, 7), [0, 5, 10, 20])

    frame = plain.assign(level=binned(plain.state), next_level=binned(plain.next_state))
    counts = read_log(frame.drop(columns=["state", "next_state"])).counts
    assert counts.factors.to_dict() == {"level": ["(5, 10]", "(10, 20]"]}
