"""The MDP solver, against closed forms, value iteration and enumeration."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse

from toc_opt.chains.resolvent import Resolvent
from toc_opt.core.criteria import Criterion
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError
from toc_opt.core.streams import Stream
from toc_opt.errors import LostDigitsError, NoValueError


def solved(move, reward, criterion):
    """Solve from the first place. The last column of `move` (places, actions, places + 1) ends."""
    rows, start = move.reshape(reward.size, -1), np.eye(len(reward))[0]
    moves, allowed = sparse.csr_array(rows[:, :-1]), np.ones(reward.shape, dtype=bool)
    best = optimise(Mdp.plain(criterion, start, moves, allowed, rows[:, -1]), Stream(reward))
    earned = reward[np.arange(len(reward)), best.weights.policy.action[:, 0]]
    return (best.chain.gains(earned) if criterion.average else best.values)[0], best.bound


def room(n, slip, holes=()):
    """Moves in a square room, from one corner to the other, which ends. So do the holes."""
    ways, move = [(-1, 0), (1, 0), (0, -1), (0, 1)], np.zeros((n * n, 4, n * n))
    for row, column, wanted, went in np.ndindex(n, n, 4, 4):
        down, right = np.clip(np.add(ways[went], (row, column)), 0, n - 1)
        move[row * n + column, wanted, down * n + right] += 1 - slip if wanted == went else slip / 3
    move[list(holes)] = 0
    goal = move[:-1, :, -1].copy()
    move[list(holes), :, -1] = 1
    return move[:-1], goal


def iterated(move, reward, sweeps):
    rows, values = sparse.csr_array(move.reshape(reward.size, -1)[:, :-1]), np.zeros(len(move))
    for _ in range(sweeps):
        values = (reward + (rows @ values).reshape(reward.shape)).max(axis=1)
    return values[0]


@pytest.mark.parametrize(("n", "slip"), [(10, 0.1), (13, 0), (20, 0.2), (6, 0.7)])
def test_a_room_at_a_loss_a_step_has_the_value_that_iteration_gives(n, slip):
    move, _ = room(n, slip)
    right = iterated(move, -np.ones(move.shape[:2]), 3000)
    assert solved(move, -np.ones(move.shape[:2]), Criterion(1)) == pytest.approx((right, right))


@pytest.mark.parametrize(
    ("n", "slip", "holes"),
    [(4, 0.5, [5, 7, 11, 12]), (12, 0, [5]), (15, 0.2, []), (9, 0.3, [3, 40])],
)
def test_a_room_that_pays_only_at_its_goal_is_proved(n, slip, holes):
    move, goal = room(n, slip, holes)
    right = iterated(move, goal, 20_000)
    value, bound = solved(move, goal, Criterion(1))
    assert right - 1e-9 <= value <= bound + 1e-12 <= right + 1e-4


def exactly(chain, ending, earned, discount):
    """Return the value from the first point in fractions, or None if it may never end."""
    seen = [0]
    for point in seen:
        seen += [to for to in np.flatnonzero(chain[point]) if to not in seen]
    rows = []
    for at, point in enumerate(seen):
        total = sum(map(Fraction, [*chain[point], ending[point]]))
        row = [-Fraction(discount) * Fraction(chain[point, to]) / total for to in seen]
        row[at] += 1
        rows.append([*row, Fraction(earned[point])])
    for at, pivot in enumerate(rows):
        if not pivot[at]:
            return None
        for other in (row for row in rows if row is not pivot):
            other[:] = [x - other[at] / pivot[at] * y for x, y in zip(other, pivot, strict=True)]
    return float(rows[0][-1] / rows[0][0])


@pytest.mark.sweep
@settings(max_examples=400)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0.9, 1, "average"]),
    st.sampled_from([1, 1e-9]),
    st.sampled_from([0, -1e18]),
)
def test_awkward_mdps_agree_with_enumeration(seed, discount, rare, penalty):
    random, average = np.random.default_rng(seed), discount == "average"
    move = (random.random((4, 2, 5)) < 0.2) * np.where(random.random((4, 2, 5)) < 0.5, rare, 1.0)
    move[:, :, 4] *= not average
    np.put_along_axis(move, random.integers(0, 5 - average, (4, 2, 1)), 1.0, axis=2)
    move /= move.sum(axis=2, keepdims=True)
    reward = random.choice([-1.0, -2, 0, 0, 1], (4, 2))
    reward[random.integers(4)] += penalty * random.integers(0, 2, 2) * (not average)
    near = 1 - Fraction(1, 10**60) if average else discount
    values = [
        exactly(move[range(4), plan, :4], move[range(4), plan, 4], reward[range(4), plan], near)
        for plan in product(range(2), repeat=4)
    ]
    right = max((v * (1e-60 if average else 1) for v in values if v is not None), default=None)
    try:
        value, bound = solved(move, reward, Criterion(1 if average else discount, average))
    except GainingLoopError as loop:
        plan = loop.weights.policy.action[:, 0]
        assert loop.visits @ move[range(4), plan, :4] == pytest.approx(loop.visits)
        assert loop.visits @ reward[range(4), plan] > 0
    except NoValueError as error:
        assert right is None or (rare < 1 and isinstance(error, LostDigitsError))
    else:
        slack = 1e-9 * max(abs(right), 1) * (1e3 if rare < 1 else 1)
        assert value - slack <= right <= bound + slack
        assert rare < 1 or bound - value <= 10 * slack


def test_a_rare_end_keeps_its_digits_and_a_hopeless_one_is_refused():
    def steps(leak):
        chain = sparse.csr_array([[0, 1 - leak], [1, 0]])
        return Resolvent(chain, 1, leak=np.array([leak, 0])).values(np.ones(2))[0]

    assert steps(1e-12) == pytest.approx(2e12 - 1, rel=1e-13)
    with pytest.raises(LostDigitsError):
        steps(1e-16)


def test_the_long_run_keeps_its_digits_where_two_parts_barely_meet():
    from scipy import sparse

    from toc_opt.chains.long_run import LongRun

    rare, pair = 1e-12, np.array([[0.3, 0.7], [0.7, 0.3]])
    # Each half is left at its own rate, so the first has three quarters of the steps.
    chain = np.kron([[1 - rare, rare], [3 * rare, 1 - 3 * rare]], pair)
    shares = LongRun(sparse.csr_array(chain)).stationary
    assert shares == pytest.approx([0.375, 0.375, 0.125, 0.125], rel=1e-12)
