"""One suite over every backend, selected by what each declares."""

import time
from functools import cache

import numpy as np
import pytest
from oracle import KINDS, assert_honest, dense
from shared import MEDICAL_VALUES, case, references
from wide_oracle import wide

import toc_opt
from toc_opt.solvers.backends import BACKENDS, backend_named

SOLVER_OF_FAMILY = {"pyomo:NAME": "pyomo:scip_direct", "cvxpy:NAME": "cvxpy:CLARABEL"}
IPOPT = pytest.param("ipopt", marks=pytest.mark.ipopt)

# The oracles here know only tables. The search with memory has its own, in memory/.
TABLE_BACKENDS = [
    IPOPT if name == "ipopt" else SOLVER_OF_FAMILY.get(name, name)
    for name, backend in BACKENDS.items()
    if not backend.remembers
]
every_backend = pytest.mark.parametrize("backend", TABLE_BACKENDS)


def few_starts(backend):
    return {"starts": 4} if backend in ("local", "ipopt") else None


def gives_bound(backend, kind):
    """A local solver from outside proves nothing, except by its multipliers on an LP."""
    declared = backend_named(backend)
    return declared.proves or (kind == "fresh" and declared.adapter is not None)


def refused_as_declared(backend, kind, made):
    """Return whether a backend declares that it refuses a kind, having checked that it does."""
    if kind == "fresh" or backend_named(backend).nonconvex:
        return False
    with pytest.raises(toc_opt.UnsuitableError, match="nonconvex"):
        toc_opt.solve(made.problem(), 0.3, backend)
    return True


@cache
def dense_case(kind, discount):
    """Return a problem, and the value of a good table for it."""
    made = dense(3, kind, discount=discount)
    return made, made.best_found(0.3)


@cache
def wide_case(kind, discount, names):
    """Return a problem, and its optimum if it is fresh, or else the value of a sampled table."""
    made, draw = wide(4, kind, discount, names)
    if kind == "fresh":
        return made, made.fresh_optimum(0.3, draw)
    sampled = made.best_deterministic(0.3, 40)
    return made, -np.inf if sampled is None else sampled.value


@pytest.mark.parametrize(
    "backend", [*TABLE_BACKENDS, "auto", "pyomo:highs", "cvxpy:HIGHS", "cvxpy:SCS"]
)
def test_the_medical_example_has_its_known_values(medical, backend):
    for budget, value in MEDICAL_VALUES.items():
        solution = toc_opt.solve(medical, budget, backend, options=few_starts(backend))
        assert solution.value == pytest.approx(value, abs=1e-4)
        assert solution.ask_share <= budget
        assert solution.status == ("feasible" if backend == "local" else "optimal")


@every_backend
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("discount", [0.9, 1])
def test_answers_are_honest_or_refused_as_declared(backend, kind, discount):
    made, known = dense_case(kind, discount)
    if refused_as_declared(backend, kind, made):
        return
    solution = toc_opt.solve(made.problem(), 0.3, backend, options=few_starts(backend))
    assert_honest(made, solution, 0.3)
    assert solution.value >= known - 1e-4 * known
    assert (solution.bound is not None) == gives_bound(backend, kind)
    assert solution.bound is None or solution.bound >= known - 1e-7
    gap_is_closed = solution.gap is not None and solution.gap <= 1e-4
    assert (solution.status == "optimal") == gap_is_closed


@pytest.mark.sweep
@every_backend
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("discount", "names"),
    [
        (0.9, ("own budget", "overrides")),
        (1, ("cap", "ask_cost")),
        (None, ("team", "share limit")),
        (None, ("cap_every",)),
    ],
)
def test_teams_caps_and_the_average_are_kept_or_refused(backend, kind, discount, names):
    made, known = wide_case(kind, discount, names)
    if refused_as_declared(backend, kind, made):
        return
    gap = 1e-4 if kind == "fresh" else 1e-2
    solution = toc_opt.solve(made.problem(), 0.3, backend, gap=gap, options=few_starts(backend))
    judged = made.judge_policy(solution.policy, 0.3)
    assert min(judged.slack.values()) >= -1e-9
    assert solution.value == pytest.approx(judged.value, rel=1e-9)
    assert solution.ask_share == pytest.approx(judged.share, rel=1e-9)
    assert solution.value >= (1 - gap) * known
    assert (solution.bound is not None) == gives_bound(backend, kind)
    assert solution.bound is None or solution.bound >= known - 1e-9


@every_backend
def test_a_rejected_option_raises(medical, backend):
    with pytest.raises(toc_opt.InputError, match="no_such_option"):
        toc_opt.solve(medical, backend=backend, options={"no_such_option": 1})


@every_backend
def test_no_time_at_all_is_an_outcome(backend):
    made = dense(1, "advice" if backend_named(backend).nonconvex else "fresh", states=3)
    solution = toc_opt.solve(made.problem(), 0.3, backend, time_limit=0)
    assert solution.status in ("optimal", "feasible", "unknown")
    if solution.policy is not None:
        assert_honest(made, solution, 0.3)
    assert solution.bound is None or solution.bound >= made.best_deterministic(0.3)


@every_backend
def test_an_infeasible_budget_is_proved_so_or_left_unknown(medical, backend):
    problem = toc_opt.with_rules(medical, must_ask=["low", "high"])
    solution = toc_opt.solve(problem, 0.5, backend, options=few_starts(backend))
    assert solution.policy is None
    assert solution.value is None
    if backend_named(backend).proves:
        assert solution.status == "infeasible"
    else:
        assert solution.status in ("infeasible", "unknown")


@every_backend
def test_solvers_print_nothing(medical, backend, capfd):
    toc_opt.solve(medical, backend=backend, options=few_starts(backend))
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("backend", ["auto", "local", IPOPT])
@pytest.mark.parametrize(("name", "budget", "lower", "upper"), references())
def test_reference_cases(backend, name, budget, lower, upper):
    solution = toc_opt.solve(case(name), budget, backend)
    assert lower * (1 - 1e-4) <= solution.value <= upper * (1 + 1e-5)
    if backend == "auto":
        assert solution.status == "optimal"
        assert solution.bound >= lower * (1 - 1e-7)


def own_solves():
    """Yield a solve that finishes for each backend of our own, and for each route through auto."""
    for name, backend in BACKENDS.items():
        if backend.adapter is None:
            problem = "latent-3x2" if backend.nonconvex else "team-6x3"
            arguments = {"backend": name, "gap": 1e-3, "options": few_starts(name)}
            yield pytest.param(problem, {}, arguments, id=name)
    local = {"backend": "local", "options": {"starts": 2}}
    yield pytest.param("sticky-2x2", {"memory": True}, local, id="local with memory")
    yield pytest.param("latent-3x2", {"deterministic": True}, {}, id="deterministic")
    yield pytest.param("wear-10x6-factors", {}, local | {"rules": 2}, id="plain rules")


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "options", "arguments"), list(own_solves()))
def test_the_speed_of_the_clock_changes_no_policy_that_finishes(
    name, options, arguments, monkeypatch
):
    real_clock = time.perf_counter

    def policy_at(clock_speed, time_limit):
        monkeypatch.setattr(time, "perf_counter", lambda: clock_speed * real_clock())
        problem = toc_opt.with_rules(case(name), **options)
        solution = toc_opt.solve(problem, 0.3, time_limit=time_limit, **arguments)
        assert solution.stop not in ("time_limit", "interrupted")
        return solution.policy.to_dict()

    # On the fastest clock, any private limit in seconds would be over almost at once.
    assert policy_at(1, 600) == policy_at(0.1, 600) == policy_at(10_000, 1e8)
