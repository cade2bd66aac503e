"""A plan's file."""

import json

import pytest
from dispatcher_cases import plan_of, play, pump, pumps, ward
from shared import MEDICAL, ROOT

from toc_opt import Dispatcher, InputError
from toc_opt.fleets.packing import sealed
from toc_opt.fleets.plan_file import save_plan


@pytest.fixture
def path(tmp_path):
    save_plan(ward(), tmp_path / "plan.json", about={"value": 1.5})
    return tmp_path / "plan.json"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document, sort_keys=True))


def test_a_plan_from_its_file_dispatches_alike_in_any_order_of_keys(path):
    edit(path, lambda document: None)
    assert play(Dispatcher(path), 5, 1) == play(Dispatcher(ward()), 5, 1)
    assert Dispatcher(path).snapshot() == Dispatcher(ward()).snapshot()


def test_the_size_of_the_file_does_not_grow_with_the_counts(tmp_path):
    few, many = tmp_path / "few.json", tmp_path / "many.json"
    save_plan(pumps(), few)
    save_plan(plan_of(1, pump=(pump(), 100_000)), many)
    assert many.stat().st_size == few.stat().st_size + len("100000") - len("3")


def test_the_counts_and_the_capacity_may_be_edited(path):
    edit(path, lambda document: document["units"].update(bed=0))
    edit(path, lambda document: document["capacity"].update(human=2))
    assert Dispatcher(str(path)).ask(["low", "high"]) == ["human", "human"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format=2), "has format 2, newer than 1; upgrade"),
        (lambda d: d.pop("dispatch"), "holds no fleet's plan"),
        (lambda d: d["dispatch"]["kinds"].pop(), "has changed since the plan was written"),
        (lambda d: d["dispatch"]["prices"].update(data="AAAA"), "has changed since"),
        (lambda d: d.update(dispatch=sealed({"kinds": [{}]})), "is not of format 1"),
        (lambda d: d.update(units=6), "units: expected a whole number for each of 'bed', 'pump'"),
        (lambda d: d["units"].update(bed=-1), "units.bed is -1"),
        (lambda d: d["units"].update(bed=10**12), "units come to over the limit"),
        (lambda d: d["units"].update(beds=1), "unknown kind 'beds'; did you mean 'bed'"),
        (lambda d: d["capacity"].pop("senior"), "capacity: there is no number for 'senior'"),
    ],
)
def test_a_damaged_plan_is_refused_by_name(path, change, message):
    edit(path, change)
    with pytest.raises(InputError, match=f"plan.json.*{message}"):
        Dispatcher(path)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (MEDICAL, "is not a fleet's plan; write one with: toc-opt fleet"),
        (ROOT / "tests" / "stored" / "policy-1.json", "holds no fleet's plan"),
        (ROOT / "README.md", "is not valid JSON"),
        (ROOT / "no-such-plan.json", "cannot read"),
    ],
)
def test_another_file_is_refused(other, message):
    with pytest.raises(InputError, match=message):
        Dispatcher(other)
