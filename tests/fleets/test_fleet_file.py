"""Fleets from files and from Python, and the refusals that name the unit."""

import pickle
import re

import pytest
from fleet_cases import machine, robot
from shared import MEDICAL, ROOT

import toc_opt
from toc_opt import Fleet, InputError, Kind

TEAM = ROOT / "toc_opt" / "examples" / "team.toml"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "kinds").mkdir()
    problems = {
        "kinds/press": machine(0).problem(),
        "lathe": machine(1).problem(),
        "patient": machine(1).problem(0.95),
        "steady": machine(1).problem(average=True),
        "robot": robot(0).problem(),
        "limited": machine(1).problem(max_asks=3),
        "needy": machine(1).problem(must_ask=["3"]),
    }
    for name, problem in problems.items():
        toc_opt.save(problem, folder / f"{name}.toml")
    (folder / "broken.toml").write_text("format = 1\ndiscont = 0.9\n")
    return folder


def loaded(folder, second, capacity="capacity = 2"):
    first = '[[units]]\nproblem = "kinds/press.toml"\ncount = 3'
    (folder / "shop.toml").write_text(f"format = 1\n{capacity}\n{first}\n[[units]]\n{second}\n")
    return toc_opt.load_fleet(folder / "shop.toml")


def test_a_file_gives_its_kinds_in_order(folder):
    fleet = loaded(folder, 'problem = "lathe.toml"\ncount = 0\nname = "spare"')
    assert [(kind.name, kind.count) for kind in fleet.kinds] == [("press", 3), ("spare", 0)]
    assert (fleet.name, fleet.size, fleet.discount) == ("shop", 3, 0.9)
    assert fleet.capacity == {"human": 2}
    assert pickle.loads(pickle.dumps(fleet)).facts() == fleet.facts()


def test_one_problem_can_serve_two_kinds(folder):
    fleet = loaded(folder, 'problem = "kinds/press.toml"\ncount = 1')
    assert [kind.name for kind in fleet.kinds] == ["press", "press (2)"]


@pytest.mark.parametrize(
    ("file", "count", "message"),
    [
        ("patient", "1", "the discount 0.95, and 'press' has the discount 0.9"),
        ("steady", "1", "the long-run average, and 'press'"),
        ("robot", "1", "gives costs, and 'press' gives rewards"),
        ("absent", "1", "absent.toml"),
        ("broken", "1", "did you mean 'discount'"),
        ("limited", "1", "cannot keep the option max_asks"),
        ("needy", "1", "cannot keep the option must_ask"),
        ("lathe", "-1", "count is -1"),
        ("lathe", "2.5", "count is 2.5"),
        ("lathe", "true", "count is True"),
        ("lathe", '"many"', "count is 'many'"),
        ("lathe", "1_000_000_000_000", "at most 10,000,000"),
        ("lathe", "1\ncuont = 1", "did you mean 'count'"),
    ],
)
def test_a_refusal_names_the_unit(folder, file, count, message):
    with pytest.raises(InputError, match=f"^unit '{file}': .*{re.escape(message)}"):
        loaded(folder, f'problem = "{file}.toml"\ncount = {count}')


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("count = 1", "unit 'number 2': the key 'problem' is missing"),
        ("problem = 3\ncount = 1", "unit 'number 2': problem is 3"),
        ('problem = "lathe.toml"', "unit 'lathe': the key 'count' is missing"),
        ('problem = "lathe.toml"\ncount = 9_999_999', "9,999,999 of them 'lathe'"),
    ],
)
def test_a_faulty_entry_is_named(folder, second, message):
    with pytest.raises(InputError, match=message):
        loaded(folder, second)


@pytest.mark.parametrize(
    ("capacity", "message"),
    [
        ("", "'capacity' is missing"),
        ("capacity = -1", "capacity is -1"),
        ("capacity = 1.5", "capacity is 1.5"),
        ("capacity = { human = -1 }", "capacity.human is -1"),
        ("capacity = { nurse = 1 }", "unit 'press': it can ask 'human'"),
        ("capacity = { human = 1, nurse = 1 }", "'press', 'lathe': unknown human 'nurse'"),
        ("capacity = 1\nbudget = 1", "unknown key 'budget'"),
    ],
)
def test_a_faulty_capacity_is_refused(folder, capacity, message):
    with pytest.raises(InputError, match=message):
        loaded(folder, 'problem = "lathe.toml"\ncount = 1', capacity)


def test_a_problem_file_is_told_from_a_fleet_file():
    with pytest.raises(InputError, match="is one problem"):
        toc_opt.load_fleet(MEDICAL)


def test_each_of_several_humans_needs_a_capacity():
    team = toc_opt.load(TEAM)
    first, second = team.humans
    kinds = [Kind("bed", team, 4)]
    with pytest.raises(InputError, match=r"unit 'bed': .* capacity is one number"):
        Fleet(kinds, 2)
    with pytest.raises(InputError, match=f"unit 'bed': it can ask '{second}'"):
        Fleet(kinds, {first: 2})
    fleet = Fleet(kinds, {second: 1, first: 2})
    assert fleet.humans == team.humans
    assert fleet.with_capacity({second: 0}).capacity == {first: 2, second: 0}


def test_a_fleet_needs_kinds_with_units_and_names_of_their_own():
    problem = machine(0).problem()
    with pytest.raises(InputError, match="no units"):
        Fleet([Kind("press", problem, 0)], 1)
    with pytest.raises(InputError, match="unit 'press': two kinds"):
        Fleet([Kind("press", problem)] * 2, 1)
    with pytest.raises(InputError, match=r"expected Kind\(name, problem, count\)"):
        Fleet([problem], 1)
    with pytest.raises(InputError, match="expected Problem"):
        Kind("press", "press.toml")


def test_a_unit_must_be_able_to_go_without_help():
    stranded = {"state": ["3"], "human": [""], "action": ["go"]}
    with pytest.raises(InputError, match="unit 'press': every action needs a human in '3'"):
        Kind("press", machine(0).problem(forbidden=stranded))
