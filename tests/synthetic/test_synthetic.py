"""The structured families, against their descriptions written out one state at a time."""

import itertools

import numpy as np
import pytest
from shared import FAMILIES

import toc_opt
from toc_opt import InputError, synthetic

every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def moves_of(problem):
    """Return a fresh problem's chances by state, hidden value, action and next state."""
    moves = np.hstack([problem.transition.toarray(), problem.ending.toarray()])
    return moves.reshape(len(problem.states), 2, len(problem.actions), -1)


def costs_of(problem):
    return -problem.reward.reshape(len(problem.states), 2, -1)


@pytest.mark.parametrize("discount", [0.9, 1])
def test_the_grid_moves_as_chosen_with_the_wind_or_backwards(discount):
    ways = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    expected = np.zeros((4, 4, 2, 4, 4, 4))
    for row, column, wind, action in np.ndindex(4, 4, 2, 4):
        for way, chance in [(ways[action], 0.6), (ways[wind], 0.3), (-ways[action], 0.1)]:
            to = (3, 3) if row == column == 3 else np.clip(np.add((row, column), way), 0, 3)
            expected[row, column, wind, action, to[0], to[1]] += chance
    problem = synthetic.grid(17, discount=discount)
    assert moves_of(problem) == pytest.approx(expected.reshape(16, 2, 4, 16)[: len(problem.states)])


def test_a_fifth_of_the_grid_is_rough_and_the_goal_is_free():
    cost = costs_of(synthetic.grid(10_000))
    assert np.unique(cost[:-1]).tolist() == [1, 10]
    assert (cost == 10).mean() == pytest.approx(0.2, abs=0.015)
    assert not cost[-1].any()


def test_jobs_pass_through_both_queues():
    expected = np.zeros((3, 3, 2, 2, 3, 3))
    for first, second, hidden, action in np.ndindex(3, 3, 2, 2):
        rate = 0.7 if hidden == action else 0.3
        served = (first, max(second - 1, 0))
        if action == 0:
            served = (first - 1, second + 1) if first > 0 and second < 2 else (first, second)
        chances = expected[first, second, hidden, action]
        chances[min(first + 1, 2), second] += 0.2
        chances[served] += rate
        chances[first, second] += 0.8 - rate
    problem = synthetic.queue(9)
    assert moves_of(problem) == pytest.approx(expected.reshape(9, 2, 2, 9))
    cost = costs_of(problem)[:, 0, 0].reshape(3, 3)
    assert 1.2 < cost[0, 1] < 2
    assert cost == pytest.approx(np.arange(3)[:, None] + cost[0, 1] * np.arange(3))


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_parts_wear_independently_and_the_worst_is_replaced(parts):
    problem = synthetic.maintenance(3**parts, parts=parts, seed=4)
    wear = np.random.default_rng(4).uniform(0.1, 0.4, parts)
    machines = list(itertools.product(range(3), repeat=parts))
    expected = np.zeros((len(machines), 2, 2, len(machines)))
    for state, levels in enumerate(machines):
        for wears in itertools.product((0, 1), repeat=parts):
            worn = tuple(np.minimum(np.add(levels, wears), 2))
            expected[state, :, 0, machines.index(worn)] += np.where(wears, wear, 1 - wear).prod()
        replaced = list(levels)
        replaced[levels.index(max(levels))] = 0
        expected[state, :, 1, machines.index(tuple(replaced))] = 1
        loss = sum(level**2 for level in levels) / 9
        assert costs_of(problem)[state] == pytest.approx(loss + np.array([[0, 0.3], [0, 1.5]]))
    assert moves_of(problem) == pytest.approx(expected)


def test_the_chain_ages_and_is_renewed():
    problem = synthetic.chain(4)
    run = np.array([[0.1, 0.6, 0.3, 0], [0.1, 0, 0.6, 0.3], [0, 0.1, 0, 0.9], [0, 0, 0.1, 0.9]])
    for hidden, renewal in enumerate([0.04, 0.2]):
        assert moves_of(problem)[:, hidden, 0] == pytest.approx(run)
        assert moves_of(problem)[:, hidden, 1, 0] == pytest.approx(1)
        assert np.diff(costs_of(problem)[:, hidden]) == pytest.approx(renewal)


def test_each_family_carries_its_criterion_and_its_limit():
    problems = {name: family(64) for name, family in FAMILIES.items()}
    budgets = [problem.rules.budget for problem in problems.values()]
    assert budgets == [0.05, None, 0.2, 0.02, 1 / 64]
    assert [problem.discount for problem in problems.values()] == [0.999, 1, 1, 0.999, 0.9999]
    assert problems["goal"].rules.max_asks == 4
    assert problems["goal"].terminal == ("63",)
    assert problems["queue"].rules.average


@every_family
def test_shuffling_changes_the_order_and_keeps_the_optimum(family):
    plain = family(27, seed=1)
    shuffled = family(27, seed=1, shuffle=True)
    assert not np.allclose(moves_of(plain), moves_of(shuffled))
    assert toc_opt.solve(shuffled).value == pytest.approx(toc_opt.solve(plain).value, rel=1e-6)


@every_family
@pytest.mark.parametrize("persistence", [0.6, 1])
def test_the_hidden_value_carries_over_or_is_drawn_afresh(family, persistence):
    fresh = family(9, shuffle=True)
    persistent = family(9, shuffle=True, persistence=persistence)
    assert toc_opt.problem_class(fresh) == "fresh"
    assert toc_opt.problem_class(persistent) == "persistent hidden"
    same = (1 + persistence) / 2
    carry_over = np.array([[same, 1 - same], [1 - same, same]])
    moves = moves_of(fresh)[..., : len(fresh.states)]
    expected = np.einsum("shat,hk->shatk", moves, carry_over)
    assert persistent.transition.toarray().reshape(expected.shape) == pytest.approx(expected)
    assert persistent.ending.toarray() == pytest.approx(fresh.ending.toarray())
    assert persistent.initial == pytest.approx(fresh.initial)


@every_family
def test_the_seed_decides_the_problem(family):
    assert np.array_equal(moves_of(family(27, shuffle=True)), moves_of(family(27, shuffle=True)))
    assert np.array_equal(family(27, seed=1).reward, family(27, seed=1).reward)
    first = family(27, seed=1)
    second = family(27, seed=2)
    same_moves = np.array_equal(moves_of(first), moves_of(second))
    assert not (same_moves and np.array_equal(first.reward, second.reward))


@pytest.mark.parametrize("bad", [{"states": 1}, {"states": -8}, {"parts": 0}, {"persistence": 1.5}])
def test_bad_arguments_are_refused_by_name(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        synthetic.maintenance(**{"states": 27} | bad)
