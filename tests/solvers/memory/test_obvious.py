"""Uses of memory that anyone can see: keeping a word, and counting the steps since an ask."""

import numpy as np
import pytest
from histories import over_histories, short
from memory_cases import best_by_age, corridor, inspected

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.reductions.hidden_kept import with_hidden_kept
from toc_opt.solvers.memory.evaluation import MemoryEvaluation
from toc_opt.solvers.memory.minimising import minimised
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.memory.tracking import tracking


@pytest.mark.parametrize(("length", "sides", "stalling"), [(8, "LR", 0), (9, "ABC", 0.3)])
def test_a_corridor_needs_one_memory_value_for_each_exit(length, sides, stalling):
    solution = toc_opt.solve(corridor(length, sides, stalling), max_memory=len(sides))
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(1)
    assert len(solution.policy.memories) == len(sides)


@pytest.mark.parametrize("seed", range(8))
def test_minimising_keeps_what_a_table_earns(seed):
    core = corridor(4, "AB", stalling=0.3 * (seed % 2)).core
    states, signals, actions = core.shape
    random = np.random.default_rng(seed)
    query = random.integers(2, size=(12, states))
    choice = random.integers(12 * actions, size=(12, states, signals))
    table = MemoryTable.deterministic(core, query, choice, first_memory=3)
    smaller = minimised(core, table)
    before = MemoryEvaluation(core, table)
    after = MemoryEvaluation(core, smaller)
    assert len(smaller) < len(table)
    assert after.reward == pytest.approx(before.reward)
    assert after.visits.sum(axis=0) == pytest.approx(before.visits.sum(axis=0))


@pytest.mark.parametrize(
    ("left", "called", "reward", "budget"),
    [
        ([[0.95, 0.05], [0.1, 0.9]], [[0.5, 0.5], [0.02, 0.98]], [0, 1], 0.2),
        (
            [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0.2, 0.8]],
            [[0.3, 0.2, 0.5], [0, 0.2, 0.8], [0, 0.1, 0.9]],
            [0, 0.6, 1],
            0.08,
        ),
    ],
)
def test_calls_now_and_then_earn_what_the_lp_over_their_ages_does(left, called, reward, budget):
    solution = toc_opt.solve(inspected(left, called, reward), budget, memory=True)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(best_by_age(left, called, reward, budget), rel=1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_the_bound_of_reached_beliefs_falls_to_the_best_over_every_history(seed):
    made = short(seed, [], 0.9)
    right = over_histories(made, 1.0)
    reduced = made.problem().reduced
    core = with_hidden_kept(reduced.core).constrained(())
    turns = list(tracking(core, Deadline(), np.zeros(0), lambda: 0.0))
    least = min(turn.bound.value for turn in turns)
    assert least == pytest.approx(right, rel=1e-6)
    assert MemoryEvaluation(core, turns[-1].tables[0]).reward == pytest.approx(right, rel=1e-6)


def test_the_same_call_gives_the_same_policy():
    problem = inspected([[0.8, 0.2], [0.3, 0.7]], [[0.6, 0.4], [0.1, 0.9]], [0, 1])
    first, second = (toc_opt.solve(problem, 0.5, memory=True) for _ in range(2))
    assert (first.stop, first.value) == (second.stop, second.value)
    assert np.array_equal(first.policy.asks, second.policy.asks)
