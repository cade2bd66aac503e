"""Every way of writing that Pyomo or CVXPY accepts has the optimum that their own solvers find."""

import copy
import pickle
import sys

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo import gdp

import toc_opt
from toc_opt.models.views.pyomo_model import variables_of
from toc_opt.models.views.reading import load_point, read_model

STATES = ["low", "high"]


@pytest.fixture
def formulation(medical):
    return toc_opt.formulate(medical, 0.5)


@pytest.fixture
def m(formulation):
    return toc_opt.to_pyomo(formulation)


@pytest.fixture
def view(formulation):
    return toc_opt.to_cvxpy(formulation)


def optimum(model):
    solution = toc_opt.solve(model, gap=1e-7)
    assert solution.status == "optimal"
    return solution.objective


def fixed_factor(m):
    m.asks["low"].fix(5)
    m.both = pyo.Constraint(expr=m.asks["low"] * m.asks["high"] <= 30)


def fixed_variable_of_the_users(m):
    m.rate = pyo.Var(initialize=2)
    m.rate.fix()
    m.spare = pyo.Var(bounds=(0, 1))
    m.mine = pyo.Constraint(expr=m.rate * m.asks["low"] <= m.rate**2 + m.spare)


def mutable_parameters(m):
    m.most = pyo.Param(STATES, initialize=9, mutable=True)
    m.mine = pyo.Constraint(STATES, rule=lambda m, s: m.asks[s] / m.most[s] <= pyo.sqrt(m.most[s]))
    m.most["low"] = 2


def infinite_and_ranged_sides(m):
    m.mine = pyo.ConstraintList()
    m.mine.add(m.asks["low"] <= np.inf)
    m.mine.add((-np.inf, m.asks["low"], 7))
    m.mine.add(pyo.inequality(1, m.asks["low"] - m.asks["high"] + 3, 2))


def nested_blocks(m):
    def site(block, state):
        block.desk = pyo.Block()
        block.desk.open = pyo.Var(domain=pyo.Binary)
        block.load = pyo.Expression(expr=m.asks[state] / 20)
        block.link = pyo.Constraint(expr=block.load <= block.desk.open)

    m.site = pyo.Block(STATES, rule=site)
    m.opened = pyo.Reference(m.site[:].desk.open)
    m.one = pyo.Constraint(expr=sum(m.opened.values()) <= 1)


def deactivated_parts(m):
    m.off = pyo.Block()
    m.off.shared = pyo.Var(bounds=(0, 3))
    m.off.never = pyo.Constraint(expr=m.asks["low"] <= 0)
    m.off.goal = pyo.Objective(expr=m.asks["low"])
    m.off.deactivate()
    m.mine = pyo.Constraint(STATES, rule=lambda m, s: m.asks[s] <= m.off.shared)
    m.mine["high"].deactivate()


def constant_rows(m):
    m.tenth = pyo.Var()
    m.tenth.fix(0.1)
    m.rounded = pyo.Constraint(expr=3 * m.tenth == 0.3)
    m.empty = pyo.Constraint(expr=0 * m.asks["low"] <= 1)
    m.true = pyo.Constraint(rule=lambda _: pyo.Constraint.Feasible)


def domains(m):
    kinds = [pyo.Binary, pyo.Integers, pyo.NonPositiveReals, pyo.UnitInterval, pyo.RangeSet(2, 4)]
    m.z = pyo.Var(range(5), domain=lambda _, k: kinds[k])
    m.z[1].setub(2.5)
    m.mine = pyo.Constraint(expr=sum(m.asks.values()) <= sum(m.z.values()))


def awkward_keys(m):
    m.keys_ = pyo.Set(initialize=[1, "1", (2, "a b"), (0.5, 1, 2)], dimen=None)
    m.z = pyo.Var(m.keys_, bounds=(-1, 1))
    m.grid = pyo.Var([1, 2], STATES, bounds=(0, 1))
    m.mine = pyo.Constraint(expr=m.asks["low"] <= sum(m.z.values()) + m.grid[2, "low"])


def unused_variables(m):
    m.idle = pyo.Var(range(3))
    m.mine = pyo.Constraint(expr=m.asks["low"] <= 5)


def objective_in_place(m):
    m.asks["high"].fix(2)
    m.objective.expr += 7 - 0.3 * sum(m.asks.values())


def least_of_minus_the_reward(m):
    m.objective.expr = -m.objective.expr
    m.objective.sense = pyo.minimize


def no_budget(m):
    m.budget.deactivate()


def whole_asks(m):
    m.asks["low"].domain = pyo.NonNegativeIntegers
    m.mine = pyo.Constraint(expr=m.asks["low"] <= 5.5)


def piecewise(m):
    m.wage = pyo.Var()
    m.asks["low"].setub(30)
    m.scale = pyo.Piecewise(
        m.wage, m.asks["low"], pw_pts=[0, 5, 30], f_rule=[0, 3, 4], pw_constr_type="EQ",
        pw_repn="INC",
    )  # fmt: skip
    m.objective.expr -= m.wage


def either_state(m):
    m.asks.setub(50)
    m.either = gdp.Disjunction(expr=[[m.asks[s] <= 1] for s in STATES])


def transformed_disjunction(m):
    either_state(m)
    pyo.TransformationFactory("gdp.bigm").apply_to(m)


@pytest.mark.parametrize(
    "change",
    [
        fixed_factor,
        fixed_variable_of_the_users,
        mutable_parameters,
        infinite_and_ranged_sides,
        nested_blocks,
        deactivated_parts,
        constant_rows,
        domains,
        awkward_keys,
        unused_variables,
        objective_in_place,
        least_of_minus_the_reward,
        no_budget,
        whole_asks,
        piecewise,
        transformed_disjunction,
    ],
)
def test_a_pyomo_spelling_has_the_optimum_that_pyomo_finds(m, change):
    change(m)
    theirs = m.clone()
    pyo.SolverFactory("highs").solve(theirs, options={"mip_rel_gap": 0})
    assert optimum(m) == pytest.approx(pyo.value(theirs.objective), rel=1e-6)
    assert pyo.value(m.objective) == pytest.approx(pyo.value(theirs.objective), rel=1e-6)


def with_rows(view, *rows, goal=None):
    return cp.Problem(goal or view.problem.objective, [*view.problem.constraints, *rows])


def summing(**attributes):
    def rows(asks):
        z = cp.Variable((2, 2), **attributes)
        weights = np.array([[1, 2], [-1, 0.5]])
        return [asks[0] <= 3 + cp.sum(cp.multiply(weights, z)), z <= 1.5, z >= -2.5]

    return rows


def same_names(asks):
    first = cp.Variable(name="asks", bounds=[0, 1])
    second = cp.Variable(name="asks", bounds=[0, 2])
    return [asks[0] <= first + 2 * second]


CVXPY_ROWS = {
    "infinite side": lambda asks: [asks <= np.array([5, np.inf]), asks >= -np.inf],
    "parameter": lambda asks: [cp.Parameter(value=2.0) * asks[0] <= cp.Parameter(value=9.0)],
    "running sum": lambda asks: [cp.cumsum(asks) <= np.array([4, 9])],
    "running sums": lambda asks: [cp.cumsum(cp.vstack([asks, 2 * asks]), axis=1) <= 9],
    "constant": lambda asks: [cp.Constant(1) <= 2, 0 * asks <= 1],
    "classes": lambda asks: [cp.constraints.NonNeg(9 - asks), cp.constraints.Zero(asks[0] - 2)],
    "broadcast": lambda asks: [cp.vstack([asks, 2 * asks]) <= np.array([[3, 9], [8, 7]])],
    "empty": lambda asks: [asks[:0] <= 1],
    "negation": lambda asks: [asks <= 4 * ~cp.Variable(2, boolean=True)],
    "same names": same_names,
    "free": summing(),
    "boolean": summing(boolean=True),
    "some boolean": summing(boolean=[(0, 1), (1, 0)]),
    "integer": summing(integer=True),
    "nonneg": summing(nonneg=True),
    "nonpos": summing(nonpos=True),
    "bounds": summing(bounds=[-1, np.array([[1, 0], [0.5, 1]])]),
    "parameter bounds": summing(bounds=[None, cp.Parameter(value=0.5)]),
    "symmetric": summing(symmetric=True),
    "diagonal": summing(diag=True),
    "sparse": summing(sparsity=[(0, 1), (1, 1)]),
}


@pytest.mark.filterwarnings("ignore:.*(sparse|CVXPY expression)")
@pytest.mark.parametrize("name", CVXPY_ROWS)
def test_a_cvxpy_spelling_has_the_optimum_that_cvxpy_finds(view, name):
    problem = with_rows(view, *CVXPY_ROWS[name](view.variables["asks"]))
    ours = optimum(problem)
    assert problem.objective.value == pytest.approx(ours)
    assert all(
        np.all(row.violation() <= 1e-6) for row in problem.constraints if name != "infinite side"
    )
    assert ours == pytest.approx(problem.solve(cp.HIGHS, mip_rel_gap=0), rel=1e-6)


def test_names_are_as_each_library_prints_them(m, view):
    nested_blocks(m)
    extension = read_model(m).extension
    assert extension.variable_names == ("site[low].desk.open", "site[high].desk.open")
    assert {name for block in extension.rows for name in block.names} == {
        "site[low].link",
        "site[high].link",
        "one",
    }
    z = cp.Variable((2, 2), name="z")
    extension = read_model(with_rows(view, (z[0] <= 1).set_label("top"), z[1, 0] >= 2)).extension
    assert extension.variable_names == tuple(str(z[i, j]) for j in (0, 1) for i in (0, 1))
    assert [block.names for block in extension.rows] == [("top[0]", "top[1]"), ("added_2",)]


def test_a_dual_is_of_the_right_side_as_written(m, view):
    m.floor = pyo.Constraint(expr=m.asks["high"] >= 45)
    view.add(view.variable("asks", "high") >= 45, "floor")
    before = view.problem.solve(cp.HIGHS)
    slope = (with_rows(view, view.variable("asks", "high") >= 45.1).solve(cp.HIGHS) - before) / 0.1
    assert slope < -0.01
    for model in (m, view):
        assert toc_opt.solve(model).duals["floor"] == pytest.approx(slope, rel=1e-4)


def test_a_cvxpy_problem_without_the_budget_has_none(view, medical):
    rows = [row for row in view.problem.constraints if row is not view.constraints["budget"]]
    free = toc_opt.solve(medical, 1).value
    assert optimum(cp.Problem(view.problem.objective, rows)) == pytest.approx(free)


def test_a_model_with_no_objective_asks_only_for_a_feasible_policy(m):
    m.objective.deactivate()
    m.mine = pyo.Constraint(expr=m.asks["low"] == 3)
    solution = toc_opt.solve(m)
    assert (solution.status, solution.objective) == ("optimal", 0)
    assert solution.evaluation.state_asks[0] == pytest.approx(3)


@pytest.mark.parametrize("bounds", [(2, 1), (0.2, 0.8)])
def test_a_variable_with_no_value_within_its_bounds_is_infeasible(m, bounds):
    m.z = pyo.Var(domain=pyo.Integers, bounds=bounds)
    m.mine = pyo.Constraint(expr=m.asks["low"] <= m.z)
    assert toc_opt.solve(m).status == "infeasible"


def test_a_row_that_nothing_meets_is_infeasible(view):
    asks = view.variables["asks"]
    for row in (asks <= -np.inf, 0 * asks[0] >= 1):
        assert toc_opt.solve(with_rows(view, row)).status == "infeasible"


def test_reading_leaves_a_model_as_it_was(m, view):
    fixed_factor(m)
    domains(m)
    state = [(x.value, x.fixed, x.stale) for x in m.component_data_objects(pyo.Var)]
    read_model(m)
    assert state == [(x.value, x.fixed, x.stale) for x in m.component_data_objects(pyo.Var)]
    z = cp.Variable(2, value=[1.0, 2.0])
    read_model(with_rows(view, cp.square(view.variables["asks"]) <= z))
    assert (view.variables["asks"].value, z.value.tolist()) == (None, [1, 2])


def test_a_point_is_loaded_into_all_but_fixed_variables(m, formulation):
    fixed_variable_of_the_users(m)
    x = np.arange(len(formulation.program.objective), dtype=float)
    load_point(m, x, {"rate": 9.0, "spare": 0.5})
    assert [each.value for each in variables_of(m, formulation.program)] == x.tolist()
    assert (m.rate.value, m.spare.value) == (2, 0.5)


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_copies_keep_the_users_variables(m, view, copier):
    nested = pyo.Block()
    m.nested = nested
    nested.z = pyo.Var(domain=pyo.Binary)
    m.mine = pyo.Constraint(expr=m.asks["low"] <= 4 * nested.z)
    view.add(view.variable("asks", "low") <= 4 * cp.Variable(boolean=True))
    expected = pytest.approx(view.problem.solve(cp.HIGHS))
    assert optimum(copier(m)) == optimum(copier(view)) == expected


def test_a_linear_pyomo_model_is_read_without_cvxpy(m, monkeypatch):
    for module in ("cvxpy", "toc_opt.models.views.convex"):
        monkeypatch.setitem(sys.modules, module, None)
    domains(m)
    assert len(read_model(m).extension.variable_names) == 5


def adding(**components):
    def change(m):
        for name, make in components.items():
            m.add_component(name, make(m))

    return change


def limited_by(make):
    return adding(z=make, mine=lambda m: pyo.Constraint(expr=m.asks["low"] <= m.z))


def another_models_variable(m):
    other = m.clone()
    m.mine = pyo.Constraint(expr=other.asks["low"] <= 1)


PYOMO_REFUSALS = {
    "'objective' and 'few'": adding(few=lambda m: pyo.Objective(expr=m.asks["low"])),
    "'one'.*binary": adding(one=lambda m: pyo.SOSConstraint(var=m.asks, sos=1)),
    "'either.*gdp.bigm": either_state,
    "domain of the variable 'z'": limited_by(lambda _: pyo.Var(domain=pyo.RangeSet(0, 9, 3))),
    "'mine' cannot be evaluated": limited_by(lambda _: pyo.Param(mutable=True)),
    "'mine'.*NaN": limited_by(lambda _: pyo.Param(mutable=True, initialize=np.nan)),
    "'mine'.*not part of this model": another_models_variable,
    "'budget'.*another name": lambda m: m.budget.set_value(m.budget.body <= 3),
    r"'flow\[low\]'.*must not change": lambda m: m.flow["low"].set_value(m.asks["low"] == 1),
    "without 'flow'": lambda m: m.flow["low"].deactivate(),
    "without 'hears'": lambda m: m.del_component("hears"),
    r"asks\[low\].*domain": lambda m: setattr(m.asks["low"], "domain", pyo.Reals),
}


@pytest.mark.parametrize("message", PYOMO_REFUSALS)
def test_what_pyomo_holds_and_cannot_be_solved_is_refused_by_name(m, message):
    PYOMO_REFUSALS[message](m)
    with pytest.raises(toc_opt.UnsuitableError, match=message):
        toc_opt.solve(m)


CVXPY_REFUSALS = {
    "'most' in the constraint 'mine'": lambda asks: asks <= cp.Parameter(name="most"),
    "'z'.*complex": lambda asks: asks <= cp.real(cp.Variable(name="z", complex=True)),
    "'z'.*PSD": lambda asks: asks[0] <= cp.trace(cp.Variable((2, 2), name="z", PSD=True)),
    "'mine'.*FiniteSet": lambda asks: cp.FiniteSet(asks[0], [1, 2]),
}


@pytest.mark.parametrize("message", CVXPY_REFUSALS)
def test_what_cvxpy_holds_and_cannot_be_solved_is_refused_by_name(view, message):
    view.add(CVXPY_REFUSALS[message](view.variables["asks"]), "mine")
    with pytest.raises(toc_opt.UnsuitableError, match=message):
        toc_opt.solve(view)


def test_the_variables_of_two_views_are_not_mixed(view, formulation):
    view.add(toc_opt.to_cvxpy(formulation).variables["asks"] <= 1)
    with pytest.raises(toc_opt.UnsuitableError, match="several views"):
        toc_opt.solve(view)


@pytest.mark.parametrize(
    "change, message",
    [
        (domains, "new variable, 'z'"),
        (objective_in_place, "objective 'objective' is not the reward"),
        (
            adding(mine=lambda m: pyo.Constraint(expr=m.asks["low"] ** 2 <= 4)),
            "'mine' is not linear",
        ),
    ],
)
def test_what_is_more_than_a_problem_is_refused_as_one(m, change, message):
    change(m)
    with pytest.raises(toc_opt.UnsuitableError, match=message):
        toc_opt.problem_from(m)


def test_many_rows_stay_rows_but_can_still_be_a_problem(m):
    least_of_minus_the_reward(m)
    m.mine = pyo.Constraint(range(500), rule=lambda m, k: m.asks["low"] <= 5 + k)
    assert read_model(m).extension is not None
    assert len(toc_opt.problem_from(m).rules.limits) == 500
