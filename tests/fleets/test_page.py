"""A fleet's figures as a person reads them."""

import math
from dataclasses import replace

import pytest
from shared import MODELS

import toc_opt
from toc_opt.fleets import text
from toc_opt.fleets.priorities import priority_rows
from toc_opt.fleets.results import Simulated


@pytest.fixture(scope="module")
def plan():
    robot = toc_opt.load(MODELS / "robot.toml", horizon=4)
    kinds = [toc_opt.Kind("<b>robot", robot, 2), toc_opt.Kind("absent", robot, 0)]
    return toc_opt.plan_fleet(toc_opt.Fleet(kinds, 1, name="<b>"))


@pytest.mark.parametrize(
    ("value", "interval", "written"),
    [
        (301.94, (301.12, 302.71), "301.9 (301.1 to 302.7)"),
        (123456.7, (123000.1, 124000.2), "123,457 (123,000 to 124,000)"),
        (-0.0001, (-0.1, 0.1), "0.00 (-0.10 to 0.10)"),
        (187785.2, (187785.2, 187785.2), "187,785"),
        (2.5, (-math.inf, 3.0), "2.5 (no interval)"),
    ],
)
def test_a_simulated_figure_has_the_digits_that_its_interval_supports(value, interval, written):
    assert str(Simulated(value, interval)) == written


def test_the_gain_runs_from_never_asking_to_the_bound(plan):
    shares = {name: share for name, _, share in plan.listing().rows}
    assert (shares["never ask"], shares["bound on every way"]) == ("0%", "100%")


def test_a_value_at_the_bound_is_not_passed_off_as_proved(plan):
    lucky = replace(plan, value=10.0, interval=(9.0, 10.0), bound=10.0)
    assert text.answer(lucky)[1].endswith("than 10, which is within the plan's interval.")
    rough = dict.fromkeys(plan.baselines, Simulated(5.0, (0.0, 10.0)))
    stopped = replace(lucky, interval=(1.0, 10.0), baselines=rough, stop="interrupted")
    assert "earns between 1 and 10" in text.answer(stopped)[0]


def test_a_stuck_robot_is_listed_first_and_the_rest_are_counted(plan):
    listed = priority_rows(plan, most=1)
    assert [row[:2] for row in listed.rows] == [["<b>robot", "stuck"]]
    assert "in 1 more of the states" in listed.note


def test_names_stay_text_on_the_card_and_on_a_page_with_no_curve(plan, tmp_path):
    toc_opt.report_fleet(plan, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "How many people" not in page
    for html in (page, plan._repr_html_()):
        assert "2 &lt;b&gt;robot" in html
        assert "<b>robot" not in html
