"""Programs that a user extended: each bound as the solver gave it, against a known optimum."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize_scalar
from shared import MEDICAL

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.models.blocks import Columns, Rows, numbered, selectors
from toc_opt.models.cones import Cones, ConicForm
from toc_opt.models.extended import extended_program
from toc_opt.models.extension import Extension, Objective, UserRows
from toc_opt.models.program import Program
from toc_opt.models.ranges import implied_ranges, with_least_big_m
from toc_opt.solvers.adapters import solve_program
from toc_opt.solvers.settings import Settings

INF = np.inf
PROBLEM = toc_opt.load(MEDICAL)
LP = toc_opt.formulate(PROBLEM, 0.5)
REWARD = LP.program.objective
ASKS = selectors(LP.program.columns)["asks"].toarray()
ALL_ASKS = ASKS.sum(axis=0)
NOTHING = np.zeros(len(REWARD))
IPOPT = pytest.param("ipopt", marks=pytest.mark.ipopt)
LINEAR = ["highs", "scip", "through_cvxpy:CLARABEL", "through_pyomo:highs"]


@dataclass
class Convex:
    form: ConicForm

    def conic_forms(self, *, quadratic=False):
        return [self.form]


def extended(rows=(), objective=None, form=None, count=0, **bounds):
    """Each row is (low, on ours, on the user's, high)."""
    blocks = tuple(
        UserRows(
            "row",
            {},
            names=("row",),
            matrix=sparse.csr_array([[*ours, *theirs]]),
            low=np.array([low], dtype=float),
            high=np.array([high], dtype=float),
        )
        for low, ours, theirs, high in rows
    )
    extension = Extension(
        formulation="lp",
        columns=(Columns("z", numbered(count), **bounds),) if count else (),
        rows=blocks,
        objective=objective,
        convex=form and Convex(form),
    )
    return extended_program(LP, extension)


def solved(backend, program):
    adapter, _, solver = backend.partition(":")
    return solve_program(adapter, program, Settings(Deadline(20), 1e-5, solver=solver))


def assert_proved(result, program, optimum, scale=None):
    scale = scale or abs(optimum)
    assert optimum - 1e-9 * scale <= result.bound <= optimum + 1e-4 * scale
    assert program.objective @ result.point == pytest.approx(optimum, abs=1e-4 * scale)


def value_at(budget, problem=PROBLEM):
    return toc_opt.solve(problem, budget, gap=1e-9).value


STEPS = LP.core.step_limit.steps


@pytest.mark.parametrize("backend", [*LINEAR, IPOPT])
@pytest.mark.parametrize("unit", [1e-7, 1, 1e7])
def test_a_free_variable_in_any_unit_is_minimised_with_a_constant(backend, unit):
    rows = [(value_at(0.2), REWARD, [0], INF), (0, unit * ALL_ASKS, [-1], 0)]
    goal = Objective("few", -1, np.append(NOTHING, 1), constant=3 * unit)
    program = extended(rows, goal, count=1, lower=-INF).program
    assert_proved(solved(backend, program), program, -(0.2 * STEPS + 3) * unit)


@pytest.mark.parametrize("backend", LINEAR)
def test_a_huge_cost_on_a_negative_variable_is_not_capped(backend):
    goal = Objective("gain", 1, np.append(REWARD, -1e9))
    program = extended([], goal, count=1, lower=-2.0, upper=5.0).program
    assert_proved(solved(backend, program), program, value_at(0.5) + 2e9)


@pytest.mark.parametrize("backend", LINEAR)
@pytest.mark.parametrize("upper", [INF, 1e9])
def test_a_penalised_slack_without_a_real_bound_keeps_the_proof(backend, upper):
    goal = Objective("gain", 1, np.append(REWARD, -1e3))
    program = extended([(-INF, ALL_ASKS, [-1], 0.2 * STEPS)], goal, count=1, upper=upper).program
    result = solved(backend, program)
    assert_proved(result, program, value_at(0.2))
    assert "among points" not in result.bound_source


@pytest.mark.parametrize("sign", [1, -1])
def test_duals_are_the_slopes_of_the_users_objective(sign):
    def optimum(low, high):
        made = extended([(low, ALL_ASKS, [], high)], Objective("goal", sign, ALL_ASKS + REWARD))
        result = solved("highs", made.program)
        return sign * result.bound, made.duals(result.duals)

    value, duals = optimum(2, 5)
    assert duals == pytest.approx([(optimum(2.01, 5.01)[0] - value) / 0.01], rel=1e-4)
    assert duals[0] != 0


@pytest.mark.parametrize("backend", ["highs", "scip", "through_cvxpy:HIGHS", "through_pyomo:highs"])
@pytest.mark.parametrize("big", [100, 1e6, 1e12])
def test_a_big_m_and_a_free_variable_keep_the_proof(backend, big):
    rows = [
        (-INF, ASKS[0], [-big, 0, 0], 0),
        (-INF, ASKS[1], [0, -big, 0], 0),
        (-INF, NOTHING, [1, 1, 0], 1),
        (0, REWARD, [0, 0, -1], 0),
    ]
    goal = Objective("gain", 1, np.append(NOTHING, [0, 0, 1]), constant=-60)
    bounds = {"lower": np.array([0, 0, -INF]), "upper": np.array([1, 1, INF])}
    program = extended(rows, goal, count=3, integer=np.array([1, 1, 0], bool), **bounds).program
    best = max(value_at(0.5, toc_opt.with_rules(PROBLEM, never_ask=[s])) for s in PROBLEM.states)
    assert_proved(solved(backend, program), program, best - 60)


@pytest.mark.parametrize("seed", range(20))
def test_implied_ranges_and_cut_coefficients_keep_exactly_the_whole_points(seed):
    random = np.random.default_rng(seed)
    matrix = random.integers(-3, 4, (2, 3)) * random.choice([1.0, 100.0], (2, 3))
    rows = Rows("row", numbered(2), sparse.csr_array(matrix), matrix @ [1, 0, -1] + 2, equal=False)
    columns = Columns("z", numbered(3), lower=-1.0, upper=1.0, integer=True)
    program = Program(np.ones(3), [columns], [rows])
    cut = with_least_big_m(program)
    least, most = implied_ranges(program)
    for point in map(np.array, itertools.product([-1, 0, 1], repeat=3)):
        feasible = (program.activity(point) <= program.limit).all()
        within = ((cut.lower <= point) & (point <= cut.upper)).all()
        assert (within and (cut.activity(point) <= cut.limit + 1e-9).all()) == feasible
        assert not feasible or ((least <= point) & (point <= most)).all()


def penalised(kind):
    """Return the form that states t >= f(asks), then f, for the objective reward - t / 50."""
    t = np.append(NOTHING, 1)
    asks = np.append(ALL_ASKS, 0)
    if kind == "second-order":
        entries, constant, cones = [t, t, 2 * asks], [1, -1, 0], {"second_order": [3]}
        penalty = np.square
    elif kind == "exponential":
        entries, constant, cones = [asks, 0 * t, t], [0, 1, 0], {"exponential": 1}
        penalty = np.exp
    else:
        entries, constant, cones = [t, 0 * t, asks], [0, 1, 0], {"powers": [1 / 3]}
        penalty = np.poly1d([1, 0, 0, 0])
    matrix = sparse.csr_array(np.array(entries))
    return ConicForm("goal", matrix, np.array(constant, float), slopes=-t / 50, **cones), penalty


@pytest.mark.parametrize("backend", ["through_cvxpy:CLARABEL", "through_cvxpy:SCS", "scip", IPOPT])
@pytest.mark.parametrize("kind", ["second-order", "exponential", "power"])
def test_each_cone_is_solved_and_bounded(backend, kind):
    form, penalty = penalised(kind)
    program = extended(objective=Objective("goal", 1, REWARD), form=form).program
    if backend == "ipopt" and kind != "second-order":
        with pytest.raises(toc_opt.UnsuitableError, match=f"has {kind} cones"):
            solved(backend, program)
        return
    best = minimize_scalar(
        lambda asks: penalty(asks) / 50 - value_at(asks / STEPS), bounds=(0, 0.5 * STEPS)
    )
    assert_proved(solved(backend, program), program, -best.fun)


@pytest.mark.parametrize("backend", ["through_cvxpy:CLARABEL", "scip"])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_square_in_any_unit_is_solved_and_bounded(backend, unit):
    """The asks can be at most half of the steps, and are to come near all of them."""
    t = np.append(NOTHING, 1)
    entries = sparse.csr_array(np.array([t, -t, np.append(2 * unit * ALL_ASKS, 0)]))
    constant = np.array([1, 1, -2 * unit * STEPS])
    form = ConicForm("miss", entries, constant, second_order=[3], slopes=-t)
    program = extended(objective=Objective("goal", 1, NOTHING), form=form).program
    assert_proved(solved(backend, program), program, -((unit * STEPS / 2) ** 2))


@pytest.mark.parametrize("backend", ["highs", "through_pyomo:highs"])
def test_a_linear_solver_refuses_cones(backend):
    with pytest.raises(toc_opt.UnsuitableError, match="second-order cones"):
        solved(backend, extended(form=penalised("second-order")[0]).program)


@pytest.mark.parametrize("kind", ["second-order", "exponential", "power"])
def test_any_multipliers_are_moved_into_the_dual_cone(kind):
    random = np.random.default_rng(0)
    a, b = random.lognormal(size=(2, 2000))
    signs = random.choice([-1, 1], 2000)
    edge = {
        "second-order": [np.hypot(a, b), signs * a, b],
        "exponential": [b * np.log(a / b), b, a],
        "power": [a, b, signs * a**0.3 * b**0.7],
    }[kind]
    cones = Cones(kind, np.arange(150).reshape(50, 3), [0.3] * 50)
    assert (cones.into_dual(random.normal(size=(50, 3))) @ np.array(edge) >= 0).all()


@pytest.mark.parametrize("backend", LINEAR)
@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize(("least_asks", "stop"), [(1, "unbounded"), (STEPS, "infeasible")])
def test_unbounded_is_told_from_infeasible(backend, integer, least_asks, stop):
    backend = backend.replace("CLARABEL", "HIGHS") if integer else backend
    rows = [(least_asks, ALL_ASKS, [0, 0], INF), (-INF, ALL_ASKS, [1, -2], 0)]
    goal = Objective("goal", 1, np.append(REWARD, [1, -1]))
    result = solved(backend, extended(rows, goal, count=2, lower=-INF, integer=integer).program)
    assert result.stop == stop
    assert result.bound == (None if stop == "unbounded" else -INF)


@pytest.mark.parametrize("backend", ["through_cvxpy:CLARABEL", "scip"])
def test_a_ray_within_a_cone_is_unbounded(backend):
    entries = sparse.csr_array([[*NOTHING, 1], [*ALL_ASKS, 0]])
    form = ConicForm("norm", entries, np.zeros(2), second_order=[2])
    goal = Objective("goal", 1, np.append(NOTHING, 1))
    assert solved(backend, extended([], goal, form, count=1).program).stop == "unbounded"


def test_an_objective_that_rises_ever_more_slowly_has_no_bound():
    entries = sparse.csr_array([[*NOTHING, 0, 1], [*NOTHING, 0, 0], [*NOTHING, 1, 0]])
    slopes = np.append(NOTHING, [0, 1])
    form = ConicForm("log", entries, np.array([0, 1.0, 0]), exponential=1, slopes=slopes)
    assert solved("through_cvxpy:CLARABEL", extended(form=form, count=1).program).bound is None
