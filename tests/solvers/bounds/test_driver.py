"""The driver keeps the least bound, and shares out work by counts."""

import math
from itertools import count, repeat

from toc_opt.deadline import Deadline
from toc_opt.solvers.bounds.driver import Bound, BoundDriver, Turn


def logged(name, values, log):
    for value in values:
        log.append(name)
        yield Bound(value, name, work=1.0)


def test_the_least_bound_is_kept_with_its_source():
    seen = []
    driver = BoundDriver(Deadline(), report=seen.append)
    assert not driver.run(logged("first", [5, 3, 4], []))
    assert not driver.run(logged("second", [math.inf, math.nan, 3.5], []))
    assert [bound.value for bound in seen] == [5, 3, 3, 3, 3, 3]
    assert (driver.least.source, driver.work) == ("first", 6)


def test_a_paused_method_goes_on_where_it_was_until_its_bound_suffices():
    driver = BoundDriver(Deadline(), suffices=lambda value: value <= 4)
    bounds = logged("falling", count(10, -1), [])
    assert driver.run(bounds, work=2)
    assert driver.least.value == 9
    assert not driver.run(bounds)
    assert (driver.least.value, driver.work, driver.proved) == (4, 7, True)


def test_with_no_time_only_a_step_is_taken():
    driver = BoundDriver(Deadline(0))
    bounds = logged("falling", count(10, -1), [])
    driver.run(bounds)
    assert driver.least.value == math.inf
    driver.step(bounds)
    assert driver.least.value == 10


def test_turns_double_for_methods_that_help_or_are_patient():
    log = []
    turns = [
        Turn(logged("helps", count(0, -1), log), 1),
        Turn(logged("idle", repeat(math.inf), log), 1),
        Turn(logged("patient", repeat(math.inf), log), 1, patient=True),
        Turn(logged("dear", repeat(math.inf), log), 1, debt=7),
        Turn(logged("brief", [math.inf], log), 1),
    ]
    BoundDriver(Deadline()).take_turns(turns, until_work=30)  # four passes
    counts = [log.count(name) for name in ("helps", "idle", "patient", "dear", "brief")]
    assert counts == [1 + 2 + 4 + 8, 4, 1 + 2 + 4 + 8, 8, 1]
    assert len(turns) == 4
