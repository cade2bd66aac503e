"""Schedules and lotteries, on synthetic inspection problems."""

import re

import numpy as np
import pytest
from inspections import inspected
from shared import MODELS

import toc_opt

WEAR = np.array([[0.92, 0.08, 0], [0, 0.88, 0.12], [0, 0, 1]])


@pytest.fixture(scope="module")
def lottery():
    """Only a first look at units of unknown condition is worth its price, so no draw can recur."""
    return toc_opt.solve(inspected(start=(0.5, 0.3, 0.2)), 0.02)


@pytest.mark.parametrize("options", [{}, {"average": True}])
def test_units_are_treated_alike_at_no_loss(options):
    solution = toc_opt.solve(inspected(**options), 0.05)
    assert np.count_nonzero(solution.policy.start) == 1
    assert solution.lottery == ()
    assert solution.value == pytest.approx(solution.bound, rel=1e-8)
    assert solution.ask_share == pytest.approx(0.05)
    assert "draw again" in solution.schedule[0]


def test_the_schedule_as_written_has_the_policys_value():
    solution = toc_opt.solve(inspected(ask_cost=10), 1.0)
    form = r"After an ask shows '\w+': (repair, then )?wait for (\d+) steps, then ask\."
    flow = np.eye(3)
    costs = np.full(3, 10.0)
    for shown, sentence in enumerate(solution.schedule[1:]):
        repairs, waits = re.fullmatch(form, sentence).groups()
        belief = np.eye(3)[0 if repairs else shown]
        discount = 0.97 if repairs else 1.0
        costs[shown] += 200 * bool(repairs)
        for _ in range(int(waits)):
            costs[shown] += discount * belief @ [0, 2, 60]
            belief = belief @ WEAR
            discount *= 0.97
        flow[shown] -= discount * belief
    at_an_ask = np.linalg.solve(flow, costs)
    assert solution.value == pytest.approx(at_an_ask[0] - 10)  # a new unit needs no first ask


def test_a_failure_that_all_can_see_has_a_rule_of_its_own():
    schedule = toc_opt.solve(inspected(fails=0.3, ask_cost=10), 1.0).schedule
    assert schedule[1].startswith("Whenever the state is 'down', start afresh: repair, then wait")


def test_a_policy_that_goes_by_the_state_has_no_schedule():
    pump = toc_opt.load(MODELS / "pump.toml")
    assert toc_opt.solve(pump, 0.1, gap=0.1).schedule == ()


def test_the_groups_of_a_lottery_add_up_to_the_policy(lottery):
    asking, never = lottery.lottery
    assert lottery.schedule == ()
    assert asking.share + never.share == pytest.approx(1)
    assert asking.share * asking.value + never.share * never.value == pytest.approx(lottery.value)
    assert asking.ask_share == pytest.approx(0.03 * 0.97**3)
    assert asking.schedule[0] == "At the start: wait for 3 steps, then ask."
    assert never.ask_share == 0
    assert never.schedule[0].endswith("(wait for 14 steps, then repair) with no more asks.")


def test_rounding_is_no_draw():
    bridge = toc_opt.with_rules(toc_opt.load(MODELS / "bridge.toml"), horizon=12)
    never, _ = toc_opt.solve(bridge, 0.03).lottery
    assert never.schedule == ("At the start: wait for 12 steps.",)


def test_the_terminal_says_what_a_lottery_means(run, tmp_path, lottery):
    toc_opt.save(lottery.problem, tmp_path / "p.toml")
    said = run("solve", tmp_path / "p.toml", "--budget", 0.02)
    assert "draws lots once, at the start" in said
    assert re.search(r"27% of units start in memory m\d+\. Each never asks, and costs 767", said)


def test_the_report_has_the_schedule(tmp_path):
    bridge = toc_opt.load(MODELS / "bridge.toml")
    toc_opt.report(bridge, tmp_path / "r.html", solution=toc_opt.solve(bridge), time_limit=0.1)
    assert "wait for 3 steps, then ask.</li>" in (tmp_path / "r.html").read_text()
