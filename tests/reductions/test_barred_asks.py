"""Closing the asks that a limit of zero rules out."""

import pytest
from wide_oracle import wide

import toc_opt
from toc_opt.problems.problem import budgeted
from toc_opt.reductions.barred_asks import without_barred_asks, without_limits_of_zero


def core_at(budget, discount=0.9, **options):
    made, _ = wide(0, "hidden", discount)
    return budgeted(toc_opt.with_rules(made.problem(), **options).reduced.core, budget)


def asking_states(core):
    return core.open_query[:, 1:].any(axis=1).tolist()


@pytest.mark.parametrize(
    ("reduce", "rows"), [(without_barred_asks, 1), (without_limits_of_zero, 0)]
)
def test_a_budget_of_zero_closes_every_ask(reduce, rows):
    reduced = reduce(core_at(0))
    assert asking_states(reduced) == [False, False]
    assert len(reduced.rows) == rows


@pytest.mark.parametrize("reduce", [without_barred_asks, without_limits_of_zero])
def test_a_state_that_must_ask_keeps_its_ask_and_the_limit(reduce):
    reduced = reduce(core_at(0, must_ask=[1]))
    assert asking_states(reduced) == [False, True]
    assert len(reduced.rows) == 1


def test_an_ask_on_the_way_to_the_long_run_is_not_barred():
    assert asking_states(without_barred_asks(core_at(0, discount=None))) == [True, True]
