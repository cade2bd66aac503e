"""Planning at discount 1, at awkward scales and in a hurry, against enumeration of beliefs."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from pomdp_cases import controller_value, doors, pomdp_of
from scipy import sparse
from scipy.optimize import linprog
from shared import MODELS

import toc_opt
from toc_opt.answers.planning import plan_within
from toc_opt.deadline import Deadline
from toc_opt.solvers.planner import upper


def by_enumeration(pomdp):
    """Return the best total of a flow over beliefs that all ends, the last state being a goal.

    It is -inf if there is none, and inf if a loop gains. Beliefs are kept as fractions.
    """
    exact = np.vectorize(Fraction, otypes=[object])
    steps = [
        [exact(move.toarray() * seen)[:-1, :-1] for seen in see.toarray().T]
        for move, see in zip(pomdp.transition, pomdp.observe, strict=True)
    ]
    beliefs, flows, earned = [tuple(exact(pomdp.start[:-1]))], [], []
    for at, belief in enumerate(beliefs):
        assert at < 500
        for action, branches in enumerate(steps):
            flows.append((1, at, len(earned)))
            for following in (np.array(belief) @ branch for branch in branches):
                if mass := following.sum():
                    if (then := tuple(following / mass)) not in beliefs:
                        beliefs.append(then)
                    flows.append((-pomdp.discount * mass, beliefs.index(then), len(earned)))
            earned.append(np.array(belief, dtype=float) @ pomdp.reward[:-1, action])
    weight, row, column = np.array(flows, dtype=float).T
    rows = sparse.csr_array((weight, (row.astype(int), column.astype(int))))
    best = linprog(-np.array(earned), A_eq=rows, b_eq=np.eye(len(beliefs))[0])
    return {2: -np.inf, 3: np.inf}.get(best.status) or -best.fun


def maze(seed, discount=1.0):
    """Draw a POMDP with few beliefs, and with ties, free and losing loops, and dead ends.

    Each action moves surely and shows a fixed observation, or scatters the state afresh.
    """
    random, size = np.random.default_rng(seed), 6
    move = np.eye(size)[random.integers(size, size=(3, size))]
    if seed % 4 == 1:
        move[0] = random.multinomial(4, np.ones(size) / size) / 4
    move[:, -1], move[:, -2] = np.eye(size)[-1], move[:, -2] if seed % 2 else np.eye(size)[-2]
    reward = -random.choice([0, 0, 1, 3], size=(size, 3)) + 0.0
    reward += move[:, :, -1].T * random.integers(-5, 9, size=(size, 3))
    reward[-1], reward[-2, 0] = 0, -1
    reward[:-2, 1] -= 0.5 * ~reward[:-2].any(axis=1)
    see = np.eye(2)[random.integers(2, size=(3, size))]
    return pomdp_of(move, see, reward, [0.5, 0.25, 0.25, 0, 0, 0], discount)


def proved(pomdp, right, **how):
    found = toc_opt.plan(pomdp, gap=1e-6, **how)
    assert (found.status, found.notes) == ("optimal", ())
    assert [found.value, found.bound] == pytest.approx([right, right], rel=2e-6, abs=1e-9)
    assert found.value == pytest.approx(controller_value(pomdp, found.policy), rel=1e-10, abs=1e-10)
    return found


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(60))
def test_discount_one_matches_the_enumeration_of_beliefs(seed):
    pomdp = maze(seed)
    if (right := by_enumeration(pomdp)) == -np.inf:
        with pytest.raises(toc_opt.InputError, match="no policy is sure to end"):
            toc_opt.plan(pomdp)
    else:
        proved(pomdp, right)


def shifted(pomdp, shift):
    return replace(pomdp, reward=pomdp.reward + shift)


def with_penalty(pomdp, penalty):
    """Add an action like the first that costs a fortune, except in the goal."""
    dear = np.append(np.full(len(pomdp.states) - 1, -penalty), 0)
    return replace(
        pomdp,
        actions=("dear", *pomdp.actions),
        transition=pomdp.transition[:1] + pomdp.transition,
        observe=pomdp.observe[:1] + pomdp.observe,
        reward=np.column_stack([dear, pomdp.reward]),
    )


@pytest.mark.parametrize("method", ["exact", "point-based"])
@pytest.mark.parametrize("seed", range(6))
def test_neither_a_penalty_nor_a_shift_changes_the_policy(seed, method):
    pomdp = maze(seed, 0.75)
    right, dear = by_enumeration(pomdp), with_penalty(pomdp, 1e11)
    proved(dear, right, method=method)
    for base, shift in [(pomdp, 1e4), (pomdp, -1e9), (dear, 1e9)]:
        found = proved(shifted(base, shift), right + 4 * shift, method=method)
        assert controller_value(base, found.policy) == pytest.approx(right, abs=1e-4)


def gamblers_ruin(listen, right, wrong):
    """Return the best value of listening until one door leads by some margin."""
    lead = np.arange(1, 60)
    errs = 1 / (1 + (right / (1 - right)) ** lead)
    return (10 + (wrong - 10) * errs + listen * lead * (1 - 2 * errs) / (2 * right - 1)).max()


@pytest.mark.parametrize("method", ["auto", "exact"])
@pytest.mark.parametrize(
    ("listen", "right", "wrong"), [(-1, 0.85, -10), (-0.01, 0.7, -100), (-0.1, 0.9, -1e11)]
)
def test_noisy_listening_beside_free_loops_is_a_gamblers_ruin(listen, right, wrong, method):
    proved(doors(listen, right, wrong), gamblers_ruin(listen, right, wrong), method=method)


def test_free_listening_comes_as_near_to_certainty_as_asked():
    proved(doors(0, 0.8), 10)


def test_a_controller_that_ends_is_found_where_no_single_action_does():
    # Each of two keys opens the lock, half the time, in one of two states that look alike.
    move = [[[0.5, 0, 0.5], [0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 0.7, 0.3], [0, 0, 1]]]
    pomdp = pomdp_of(move, np.ones((2, 3, 1)), [[-1, -1], [-1, -1], [0, 0]], [0.5, 0.5, 0])
    # The best order of tries is by their chance of being the one that works.
    chances = np.sort(
        np.outer([0.25], 0.5 ** np.arange(200)).tolist()[0]
        + [0.15 * 0.7**tried for tried in range(200)]
    )[::-1]
    proved(pomdp, -chances @ np.arange(1, 401))


def test_a_rare_exit_by_missing_probability_keeps_its_digits():
    pomdp = pomdp_of([[[1 - 2.0**-30]], [[1]]], np.ones((2, 1, 1)), [[-1, 0]], [1])
    proved(pomdp, -(2.0**30))


def test_a_long_dark_corridor_is_walked():
    size = 150
    left, right = (np.eye(size)[np.clip(np.arange(size) + by, 0, size - 1)] for by in (-1, 1))
    leave = np.eye(size)[np.where(np.arange(size) == size - 2, size - 1, np.arange(size))]
    left[-1], right[-2] = np.eye(size)[-1], np.eye(size)[-2]
    reward = np.append(-np.ones((size - 1, 3)), np.zeros((1, 3)), axis=0)
    proved(pomdp_of([left, right, leave], np.ones((3, size, 1)), reward, np.eye(size)[0]), 1 - size)


def betting(win):
    """Bet again and again on a coin that is never seen, or leave with 2."""
    move = [np.eye(3), np.eye(3), np.eye(3)[[2, 2, 2]]]
    return pomdp_of(
        move, np.ones((3, 3, 1)), [[win, -3, 2], [-3, win, 2], [0, 0, 0]], [0.5, 0.5, 0]
    )


def test_only_a_loop_that_a_policy_can_reach_and_gain_from_is_refused():
    proved(betting(1), 2)
    with pytest.raises(toc_opt.InputError, match=r"loop of .*a0 in s0.* gains"):
        toc_opt.plan(betting(4))
    apart = pomdp_of([np.eye(3)[[2, 1, 2]]], np.ones((1, 3, 1)), [[5], [1], [0]], [1, 0, 0])
    proved(apart, 5)


def test_a_shift_over_a_fixed_horizon_hides_no_gap():
    problem = toc_opt.with_rules(toc_opt.load(MODELS / "pump.toml"), horizon=5, ask_cost=0.5)
    pomdp = replace(toc_opt.to_pomdp(problem), discount=1.0)
    higher = replace(pomdp, reward=pomdp.reward + 1e9 * ~pomdp.is_query)
    plain, found = toc_opt.plan(pomdp, gap=1e-9), toc_opt.plan(higher)
    assert (plain.status, found.status) == ("optimal", "optimal")
    assert found.value - 5e9 == pytest.approx(plain.value, abs=1e-2)


def test_a_bound_that_the_value_beats_is_dropped_and_said_so(monkeypatch):
    monkeypatch.setattr(upper.UpperBound, "at_start", lambda _: -100.0)
    pomdp = maze(1, 0.75)
    found = toc_opt.plan(pomdp, method="point-based")
    assert (found.status, found.stop) == ("feasible", "limit")
    assert "dropped" in found.notes[0]
    assert found.bound > by_enumeration(pomdp)


def test_with_no_time_to_build_the_controller_is_still_worth_its_value():
    random, size = np.random.default_rng(0), 300
    move = np.eye(size)[random.integers(size, size=(2, size))]
    see = np.eye(2)[random.integers(2, size=(2, size))]
    pomdp = pomdp_of(move, see, random.random((size, 2)), np.eye(size)[0], 0.5)
    (deadline := Deadline()).interrupt()
    found, best = plan_within(pomdp, deadline, 1e-4), toc_opt.plan(pomdp)
    assert (found.status, found.stop) == ("feasible", "interrupted")
    assert found.value == pytest.approx(controller_value(pomdp, found.policy))
    assert found.value <= best.value <= found.bound


def test_with_no_time_to_build_the_controller_still_ends():
    size = 250
    steps = np.arange(size)
    move = [np.eye(size)[np.minimum(steps + (steps % 2 == a), size - 1)] for a in (0, 1)]
    reward = np.append(-np.ones((size - 1, 2)), np.zeros((1, 2)), axis=0)
    pomdp = pomdp_of(move, [np.eye(2)[steps % 2]] * 2, reward, np.eye(size)[0])
    found = toc_opt.plan(pomdp, 0)
    assert found.value == pytest.approx(1 - size) == controller_value(pomdp, found.policy)


def test_with_no_time_to_build_a_problem_keeps_its_rules(medical):
    problem = toc_opt.with_rules(
        medical, horizon=150, must_ask=["high"], forbidden={"low": ["wait"]}, ask_cost=0.1
    )
    found = toc_opt.plan(problem, 0)
    assert found.method == "a rule for each observation"
    assert found.value <= toc_opt.solve(problem, 1).value <= found.bound
    value, _ = toc_opt.simulate_controller(found.pomdp, found.policy, 500)
    assert value.low <= found.value <= value.high
