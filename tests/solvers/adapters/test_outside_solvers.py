"""Outside solvers: their claims on awkward numbers, their statuses and their options."""

from dataclasses import replace

import numpy as np
import pytest
from awkward_numbers import strained
from oracle import dense
from scipy import sparse
from shared import PUMP, case, tool

import toc_opt
from toc_opt.deadline import Deadline
from toc_opt.models.blocks import Columns, Rows
from toc_opt.models.program import Program
from toc_opt.solvers.adapters import Result, entry, solve_program, statuses
from toc_opt.solvers.adapters.dialects import DIALECTS
from toc_opt.solvers.settings import Settings
from toc_opt.tables.table import Labels

COMMERCIAL = [
    "pyomo:gurobi_direct",
    "pyomo:cplex_direct",
    "pyomo:xpress",
    "cvxpy:GUROBI",
    "cvxpy:CPLEX",
    "cvxpy:XPRESS",
]
OTHERS = [
    "pyomo:highs",
    "pyomo:scip_direct",
    "pyomo:glpk",
    "pyomo:cbc",
    "cvxpy:HIGHS",
    "cvxpy:SCIP",
]
TRAP_VALUE = 14.0467416


def require(backend):
    for word, module in {"gurobi": "gurobipy", "cplex": "cplex", "xpress": "xpress"}.items():
        if word in backend.lower():
            pytest.importorskip(module)
    for word, program in {"glpk": "glpsol", "cbc": "cbc"}.items():
        if word in backend:
            tool(program)


def solved(backend, program, **settings):
    """Return the result before anything compares its bound with a policy."""
    require(backend)
    family, _, solver = backend.partition(":")
    adapter = f"through_{family}" if solver else family
    return solve_program(adapter, program, Settings(Deadline(20), solver=solver, **settings))


def program_of(made, budget):
    return toc_opt.formulate(made.problem(), budget).program


def assert_covers(result, known):
    assert result.bound is None or result.bound >= known - 1e-10 * abs(known)


@pytest.mark.parametrize("backend", ["highs", "scip"])
@pytest.mark.parametrize("rare", [1e-5, 1e-9, 1e-11])
def test_rare_events_give_no_false_bound(backend, rare):
    for seed in (12, 22, 27, 28, 32, 89):  # the solvers' own bounds are false on each, at some size
        made, budget = strained(seed, rare=rare, deterministic=True)
        result = solved(backend, program_of(made, budget))
        assert result.bound is not None
        assert_covers(result, made.best_deterministic(budget))


@pytest.mark.parametrize("backend", ["scip", "pyomo:gurobi_direct"])
@pytest.mark.parametrize("strain", [{"rare": 1e-9}, {"penalty": 1e18}, {"shift": 1e4}], ids=str)
def test_nonconvex_bounds_cover_every_deterministic_policy(backend, strain):
    for seed in (1, 2, 4):
        made, budget = strained(seed, **strain)
        result = solved(backend, program_of(made, budget))
        assert result.bound is not None
        assert_covers(result, made.best_deterministic(budget))


def test_a_claim_that_is_no_proof_says_why():
    made, budget = strained(22, rare=1e-9, deterministic=True)
    result = solved("highs", program_of(made, budget))
    assert "no proof: the data hold numbers as small as" in result.message
    assert result.bound_source.startswith("the linear relaxation")


@pytest.mark.parametrize("backend", ["highs", "scip", *OTHERS, *COMMERCIAL])
def test_integer_programs_are_proved_under_penalties_and_shifts(backend):
    for seed, strain in ((1, {"penalty": 1e18}), (3, {"penalty": 1e9}), (5, {"shift": 1e4})):
        made, budget = strained(seed, deterministic=True, **strain)
        best = made.best_deterministic(budget)
        result = solved(backend, program_of(made, budget))
        assert_covers(result, best)
        scale = 1 / (1 - made.discount) if "shift" in strain else abs(best)
        assert result.bound <= best + 1e-4 * scale
        assert result.stop == "converged"


@pytest.mark.parametrize("backend", ["highs", "scip", "cvxpy:CLARABEL", *COMMERCIAL])
@pytest.mark.parametrize("penalised", [1, 5])
def test_an_unused_penalty_leaves_the_policy_and_its_proof(backend, penalised):
    require(backend)
    reward = np.array([[3, 1] + [-1e18] * penalised, [0, 2] + [-1e18] * penalised])
    problem = toc_opt.from_arrays(
        discount=0.9,
        start=np.ones(1),
        human=np.full((1, 2), 0.5),
        transition=np.ones((1, 2 + penalised, 1)),
        reward=reward[None],
        axes={
            "start": "state",
            "human": "state advice",
            "transition": "state action next_state",
            "reward": "state advice action",
        },
    )
    solution = toc_opt.solve(problem, 1, backend)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx((3 + 2) / 2 / (1 - 0.9))


@pytest.mark.parametrize("backend", COMMERCIAL)
def test_commercial_solvers_prove_the_lp_and_its_infeasibility(medical, backend):
    require(backend)
    solution = toc_opt.solve(medical, 0.5, backend, time_limit=20)
    assert (solution.status, round(solution.value, 4)) == ("optimal", 68.2963)
    always = toc_opt.with_rules(medical, must_ask=["low", "high"])
    assert solved(backend, toc_opt.formulate(always, 0.5).program).bound == -np.inf
    with pytest.raises(toc_opt.InputError, match="no_such_option"):
        toc_opt.solve(medical, backend=backend, options={"no_such_option": 1})


@pytest.mark.parametrize("options", [{"MIPGap": 0.5}, {"NodeLimit": 0}, {"Cutoff": 1e6}], ids=str)
def test_gurobi_stopped_early_claims_no_more_than_it_proved(options):
    program = toc_opt.formulate(case("trap-3x3"), 0.2).program
    assert_covers(solved("pyomo:gurobi_direct", program, options=options), TRAP_VALUE)


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("highs", {"time_limit": 1e-9}),
        ("scip", {"limits/time": 1e-9}),
        ("pyomo:gurobi_direct", {"timelimit": 1e-9}),
        ("pyomo:cplex_direct", {"timelimit": 1e-9}),
        ("cvxpy:GUROBI", {"TimeLimit": 1e-9}),
        ("cvxpy:CPLEX", {"cplex_params": {"timelimit": 1e-9}}),
    ],
    ids=str,
)
def test_a_users_shorter_time_option_holds_and_is_not_infeasibility(backend, options):
    made = dense(0, "hidden", states=4, deterministic=True)
    result = solved(backend, program_of(made, 0.3), options=options)
    assert result.stop == "time_limit"
    assert result.bound != -np.inf


@pytest.mark.parametrize("backend", [*COMMERCIAL, "pyomo:highs", "cvxpy:HIGHS"])
def test_the_gap_reaches_the_solver(backend):
    program = program_of(dense(0, "hidden", states=4, deterministic=True), 0.3)
    loose, tight = (solved(backend, program, gap=gap) for gap in (1.0, 1e-5))
    assert loose.bound - program.objective @ loose.point > 1e-3 * loose.bound
    assert tight.bound - program.objective @ tight.point < 1e-5 * tight.bound


def test_a_users_longer_time_option_does_not_lift_the_limit(medical):
    program = toc_opt.formulate(medical).program
    options = DIALECTS["gurobi"].options({"timelimit": 100}, Settings(Deadline(5)), program)
    assert options["timelimit"] <= 5
    assert "TimeLimit" not in options


@pytest.mark.ipopt
def test_ipopt_takes_a_whole_number_of_seconds(medical):
    options = {"max_wall_time": 10, "max_iter": 300, "mu_init": 1}
    assert toc_opt.solve(medical, 0.5, "ipopt", options=options).status == "optimal"


def test_sdp_passes_over_an_unlicensed_mosek(monkeypatch):
    from toc_opt.solvers import relaxed

    def run(adapter, program, settings, real=entry.run):
        if settings.solver == "MOSEK":
            statuses.failure("MOSEK", Exception("rescode.err_missing_license_file(1008)"), settings)
        return real(adapter, program, settings)

    monkeypatch.setattr(relaxed, "find_spec", lambda name: name)
    monkeypatch.setattr(entry, "run", run)
    assert toc_opt.solve(toc_opt.load(PUMP), backend="sdp").details["solver"] == "CLARABEL"
    with pytest.raises(toc_opt.NotInstalledError, match="no licence"):
        toc_opt.solve(toc_opt.load(PUMP), backend="sdp", options={"solver": "MOSEK"})


def test_unbounded_variables_give_an_infinite_bound_and_no_nan(medical):
    program = toc_opt.formulate(medical, 0.5).program
    columns = [replace(block, each=np.inf, total=np.inf) for block in program.columns]
    program = replace(program, columns=columns)
    assert program.most(np.arange(len(program.objective)) % 2 * 1.0) == np.inf
    assert program.most(-np.ones(len(program.objective))) == 0
    for backend in ("highs", "scip"):
        result = solved(backend, program)
        assert program.objective @ result.point == pytest.approx(68.2963, abs=1e-4)
        assert result.bound is None or 68.2962 < result.bound < np.inf


@pytest.mark.parametrize("stop", ["time_limit", "interrupted"])
def test_a_relaxation_that_the_clock_cuts_short_shows_in_the_stop(stop, monkeypatch):
    made, budget = strained(22, rare=1e-9, deterministic=True)
    program = program_of(made, budget)
    assert solved("highs", program).stop == "converged"

    def run(adapter, program, settings, real=entry.run):
        return Result(stop, "") if program.linear else real(adapter, program, settings)

    monkeypatch.setattr(entry, "run", run)
    result = solved("highs", program)
    assert (result.stop, result.bound) == (stop, None)
    assert result.point is not None


def test_a_solve_in_better_units_that_is_left_out_shows_in_the_stop(monkeypatch):
    """Only the variable with a huge penalty can be positive, so the first unit is too small."""
    columns = [Columns("x", {"at": Labels.of(range(3))})]
    forced = Rows("forced", {}, sparse.csr_array([[0, 0, -1.0]]), limit=-1.0, equal=False)
    unused = Rows("unused", {}, sparse.csr_array([[1.0, 1.0, 0]]), limit=0.0, equal=False)
    program = Program(np.array([1, 1, -1e12]), columns, [forced, unused])
    assert solved("highs", program).bound == pytest.approx(-1e12)
    deadline = Deadline()

    def run_and_interrupt(*arguments, real=entry.run):
        result = real(*arguments)
        deadline.interrupt()
        return result

    monkeypatch.setattr(entry, "run", run_and_interrupt)
    assert solve_program("highs", program, Settings(deadline)).stop == "interrupted"


def test_gurobis_statuses_have_its_own_numbers():
    gurobipy = pytest.importorskip("gurobipy")
    for number, status in statuses.GUROBI_STATUSES.items():
        assert getattr(gurobipy.GRB.Status, status.name) == number


def test_cplexs_statuses_have_its_own_numbers():
    own_names = pytest.importorskip("cplex").Cplex().solution.status
    for number, status in statuses.CPLEX_STATUSES.items():
        assert own_names[number] == status.name


def test_xpresss_statuses_have_its_own_numbers():
    xpress = pytest.importorskip("xpress")
    for number, status in statuses.XPRESS_STOP_STATUSES.items():
        assert xpress.StopType(number).name == status.name
    for number, status in statuses.XPRESS_SOLUTION_STATUSES.items():
        assert xpress.SolStatus(number).name == status.name
    for number, name in statuses.XPRESS_MIP_STATUSES_WITH_BOUND.items():
        assert xpress.MIPStatus(number).name == name
