"""Queues, grids, chains and products, at sizes that mix slowly, against an LP and closed forms."""

from dataclasses import replace
from itertools import product

import cvxpy
import numpy as np
import pytest
from hypothesis import Phase, given, settings, strategies as st
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import spsolve
from shared import FAMILIES

import toc_opt
from toc_opt import synthetic
from toc_opt.chains.copies import CopiedMoves


def plans(problem):
    """Return the moves, reward and asks of each plan: an action for each piece of advice."""
    _, advice, actions = problem.shape
    to_states = sparse.csr_array((problem.draw, (problem.pair_state, np.arange(problem.pairs))))
    found = []
    for plan in product(range(actions), repeat=advice):
        weights = [
            (to_states @ sparse.diags_array(problem.says[:, h]), a) for h, a in enumerate(plan)
        ]
        moves = sum(w @ problem.transition[a::actions] for w, a in weights)
        reward = sum(w @ problem.reward[:, a] for w, a in weights)
        found.append((moves, reward, float(len(set(plan)) > 1)))
    return found


def start_of(problem):
    return np.bincount(problem.pair_state, problem.initial)


def lp_optimum(problem):
    """Solve the LP over the occupation of each state and plan."""
    rules = problem.rules
    states = len(problem.states)
    moves, rewards, asks = zip(*plans(problem), strict=True)
    discount = 1 if rules.average else problem.discount
    flow = sparse.hstack([sparse.eye_array(states) - discount * move.T for move in moves])
    start = start_of(problem)
    if not problem.terminal:  # the total takes the place of one row, so that errors cannot add up
        flow = sparse.vstack([flow, np.ones((1, flow.shape[1]))], format="csr")[1:]
        inflow = 0 * start if rules.average else start
        start = np.append(inflow[1:], 1 if rules.average else 1 / (1 - discount))
    use = np.repeat(asks, states) - (rules.budget or 0)
    occupation = cvxpy.Variable(len(use), nonneg=True)
    rows = [flow @ occupation == start, use @ occupation <= (rules.max_asks or 0)]
    program = cvxpy.Problem(cvxpy.Maximize(np.concatenate(rewards) @ occupation), rows)
    # The older HiGHS within SciPy stalls on occupations that span so many orders of magnitude.
    return program.solve("HIGHS", highs_options={"solver": "ipm"})


def dual_optimum(problem):
    """Solve that LP's dual: the least, over prices, of the priced optimum and the limit's worth.

    LP solvers are 1e-5 off, or fail, on some of these. Textbook iterations are not.
    """
    rules = problem.rules
    states = len(problem.states)
    moves, rewards, asks = zip(*plans(problem), strict=True)
    moves = (1 if rules.average else problem.discount) * sparse.vstack(moves, format="csr")
    values = np.zeros(states)

    def worth(earned):
        return (earned + moves @ values).reshape(-1, states)

    def by_relative_value_iteration(earned):
        while np.ptp(change := worth(earned).max(axis=0) - values) > 1e-9:
            values[:] += change - change[0]
        return change.mean()

    def by_policy_iteration(earned):
        for _ in range(500 * (not values.any())):  # so that the first policy ends
            values[:] = worth(earned).max(axis=0)
        while True:
            rows = worth(earned).argmax(axis=0) * states + np.arange(states)
            values[:] = spsolve(sparse.eye_array(states, format="csr") - moves[rows], earned[rows])
            if (worth(earned).max(axis=0) - values).max() < 1e-13 * np.abs(values).max():
                return start_of(problem) @ values

    def dual(price):
        use = np.repeat(asks, states) - (rules.budget or 0)
        optimum = by_relative_value_iteration if rules.average else by_policy_iteration
        return optimum(np.concatenate(rewards) - price * use) + price * (rules.max_asks or 0)

    return minimize_scalar(dual, bounds=(0, 20), options={"xatol": 1e-10}).fun


def assert_proves(solution, right, gap=1e-4):
    slack = 1e-7 * abs(right)
    assert solution.status == "optimal"
    assert right - gap * abs(right) - slack <= solution.value <= right + slack
    assert solution.bound >= right - slack


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(0, 1000), st.integers(350, 700), st.booleans(), st.sampled_from([1e-4, 1e-7]))
def test_each_family_has_the_optimum_of_its_lp(family, seed, states, shuffle, gap):
    problem = FAMILIES[family](states, seed=seed, shuffle=shuffle)
    assert_proves(toc_opt.solve(problem, gap=gap), dual_optimum(problem), gap)


@pytest.mark.parametrize("family", ["queue", "maintenance", "chain"])
def test_the_numbering_of_states_changes_nothing(family):
    plain, shuffled = (toc_opt.solve(FAMILIES[family](5000, shuffle=x)) for x in (False, True))
    assert (plain.status, shuffled.status) == ("optimal", "optimal")
    assert shuffled.value == pytest.approx(plain.value, rel=1e-4)


@pytest.mark.parametrize("family", ["queue", "maintenance"])
def test_the_price_is_the_slope_of_the_lp(family):
    problem = FAMILIES[family](500)
    solution = toc_opt.solve(problem)
    budget = problem.rules.budget
    less, more = (lp_optimum(toc_opt.with_rules(problem, budget=x * budget)) for x in (0.99, 1.01))
    assert solution.marginal_value == pytest.approx((more - less) / (0.02 * budget), rel=0.03)


def test_a_frontier_under_the_average_has_the_optimum_at_each_budget():
    problem = synthetic.queue(400)
    for point in toc_opt.frontier(problem, [0.1, 0.3, 0.9]).points:
        assert_proves(point, lp_optimum(toc_opt.with_rules(problem, budget=point.budget)))


def river(states, up, down):
    """RiverSwim: drift left for a trifle, or swim right for 1 a step at the far bank."""
    at = np.arange(states)
    left = sparse.eye_array(states, format="csr")[np.maximum(at - 1, 0)]
    right = sparse.eye_array(states, format="csr")[np.minimum(at + 1, states - 1)]
    swim = up * right + down * left + (1 - up - down) * sparse.eye_array(states)
    reward = np.column_stack([0.005 * (at == 0), at == states - 1])
    return toc_opt.from_mdptoolbox([left, swim], reward, average=True, start=0)


@pytest.mark.parametrize("backend", ["dp", "highs"])
@pytest.mark.parametrize(
    ("states", "up", "down"), [(10, 0.9, 0.01), (50, 0.35, 0.05), (2000, 0.3, 0.2)]
)
def test_the_river_is_swum(states, up, down, backend):
    share_at_far_bank = (1 - down / up) / (1 - (down / up) ** states)
    assert_proves(toc_opt.solve(river(states, up, down), backend=backend), share_at_far_bank)


@pytest.mark.parametrize("backend", ["dp", "highs"])
@pytest.mark.parametrize(("cells", "slip"), [(40, 0.1), (400, 0.3), (41, 0.0)])
def test_a_corridor_is_walked_past_its_nearer_end(cells, slip, backend):
    at = np.arange(cells)
    left, right = (np.eye(cells)[np.clip(at + way, 0, cells - 1)] for way in (-1, 1))
    moves = np.array([(1 - slip) * left + slip * right, (1 - slip) * right + slip * left])
    reward = (at == 0) + 2.0 * (at == cells - 1)
    odds = slip / (1 - slip)
    problem = toc_opt.from_mdptoolbox(moves, reward, average=True, start=0)
    assert_proves(toc_opt.solve(problem, backend=backend), 2 * (1 - odds) / (1 - odds**cells))


@pytest.mark.parametrize("backend", ["dp", "highs"])
def test_the_better_of_two_periodic_rings_is_entered_by_chance(backend):
    """From the hub, one action enters the poor ring, and the other the rich one or a dead end."""
    ring = np.roll(np.eye(200), 1, axis=1)
    moves = np.tile(sparse.block_diag([[[0]], ring, ring, [[1]]]).toarray(), (2, 1, 1))
    moves[0, 0, 1] = 1
    moves[1, 0, [201, 401]] = 0.7, 0.3
    reward = np.zeros(402)
    reward[[100, 300]] = 200, 400
    problem = toc_opt.from_mdptoolbox(moves, reward, average=True, start=0)
    assert_proves(toc_opt.solve(problem, backend=backend), 0.7 * 2)


def test_a_product_of_chains_has_the_value_that_iteration_gives():
    problem = replace(synthetic.maintenance(6**5, parts=5), discount=0.95)
    alone = [(moves, reward) for moves, reward, asks in plans(problem) if not asks]
    values = np.zeros(len(problem.states))
    for _ in range(500):
        values = np.max([reward + 0.95 * (moves @ values) for moves, reward in alone], axis=0)
    assert_proves(toc_opt.solve(problem, budget=0), start_of(problem) @ values)


def induction(problem, steps, price=0.0, cap=None):
    """Return the best total by backward induction, with a price or a cap on asks."""
    choices = plans(problem)
    values = np.zeros(((cap or 0) + 1, len(problem.states)))  # by the asks that are left
    for _ in range(steps):
        best = np.full(values.shape, -np.inf)
        for moves, reward, asks in choices:
            worth = reward - price * asks + problem.discount * (moves @ values.T).T
            if asks and cap:
                worth = np.vstack([best[:1], worth[:-1]])
            best = np.maximum(best, worth)
        values = best
    return start_of(problem) @ values[-1]


@pytest.fixture
def transitions_held_once(monkeypatch):
    monkeypatch.delattr(CopiedMoves, "tocsr")


@pytest.mark.usefixtures("transitions_held_once")
def test_a_horizon_is_solved_evaluated_and_simulated_over_one_copy():
    problem = toc_opt.with_rules(synthetic.maintenance(1000), horizon=40)
    solution = toc_opt.solve(problem)
    allowed = problem.rules.budget * solution.evaluation.steps
    dual = minimize_scalar(
        lambda price: induction(problem, 40, price) + price * allowed,
        bounds=(0, 10),
        options={"xatol": 1e-8},
    )
    assert_proves(solution, dual.fun)
    assert solution.ask_share == pytest.approx(problem.rules.budget)
    assert toc_opt.evaluate(problem, solution.policy).value == pytest.approx(solution.value)
    assert solution.value in toc_opt.simulate(problem, solution.policy, episodes=4000).value


@pytest.mark.usefixtures("transitions_held_once")
@pytest.mark.parametrize("horizon", [30, None])
def test_a_cap_is_solved_over_one_copy(horizon):
    short_sighted = replace(synthetic.maintenance(500), discount=0.95)
    problem = toc_opt.with_rules(short_sighted, budget=1, cap=2, horizon=horizon)
    right = induction(problem, horizon or 500, cap=2)
    assert_proves(toc_opt.solve(problem), right)


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["goal", "queue", "chain"])
def test_local_does_as_well_as_a_policy_that_ignores_persistence(family):
    persistent = FAMILIES[family](700, persistence=0.7)
    cautious = toc_opt.solve(FAMILIES[family](700), budget=0)
    found = toc_opt.solve(persistent, backend="local", options={"starts": 1})
    assert found.value >= toc_opt.evaluate(persistent, cautious.policy).value


@pytest.mark.sweep
@pytest.mark.parametrize("step_cost", [0, 1e-3])
def test_a_share_of_asks_on_the_way_to_a_prize_has_the_optimum_of_the_lp(step_cost):
    walk = synthetic.grid(900, discount=1)
    prize = 100 * walk.ending.toarray().reshape(walk.reward.shape)
    problem = toc_opt.with_rules(replace(walk, reward=prize - step_cost), max_asks=None, budget=0.2)
    assert_proves(toc_opt.solve(problem), lp_optimum(problem))


@pytest.mark.filterwarnings("error")
def test_the_average_of_a_problem_that_mixes_fast_has_the_optimum_of_its_lp():
    problem = toc_opt.with_rules(synthetic.fresh(400, 2, 2), average=True, budget=0.3)
    assert_proves(toc_opt.solve(problem), lp_optimum(problem))
