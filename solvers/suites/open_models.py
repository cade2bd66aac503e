"""Models with the user's own variables and objectives, against the solver that they would call.

Our times include reading the model and checking the answer. Nobody's include building it.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cvxpy as cp
import pyomo.environ as pyo
from pyomo.contrib.solver.common.factory import SolverFactory

import toc_opt
from toc_opt import synthetic

from suites.measure import table, timed

SECONDS = 30.0
GAP = 1e-4
STAFFING_HEADER = ["ours", "direct", "ratio", "our objective", "direct objective"]


class Staffing(NamedTuple):
    """The states are dealt out among `sites`, of which `most` may open at a `cost` each."""

    sites: int
    most: int
    cost: float = 0.0


def staffed(problem: toc_opt.Problem, staffing: Staffing) -> pyo.ConcreteModel:
    """Return the model in which a state may ask only if its site is open."""
    model = toc_opt.to_pyomo(toc_opt.formulate(problem, 0.5))
    totals = toc_opt.totals(model)
    model.staffed = pyo.Var(range(staffing.sites), domain=pyo.Binary)
    model.link = pyo.ConstraintList()
    for at, state in enumerate(problem.states):
        model.link.add(totals.asks(state=state) <= 10 * model.staffed[at % staffing.sites])
    opened = sum(model.staffed.values())
    model.staff = pyo.Constraint(expr=opened <= staffing.most)
    if staffing.cost:
        model.objective.deactivate()
        model.net = pyo.Objective(expr=totals.reward - staffing.cost * opened, sense=pyo.maximize)
    return model


def _staffing_race(problem: toc_opt.Problem, staffing: Staffing, solver: str) -> list[Any]:
    """Return each side's seconds to the gap, or else the gap that is left, and its objective."""
    model = staffed(problem, staffing)
    ours, solution = timed(lambda: toc_opt.solve(model, time_limit=SECONDS, gap=GAP))
    directly = partial(
        SolverFactory(solver).solve,
        staffed(problem, staffing),
        time_limit=SECONDS,
        rel_gap=GAP,
        load_solutions=False,
        raise_exception_on_nonoptimal_result=False,
    )
    theirs, results = timed(directly)
    found = results.incumbent_objective
    their_gap = float("inf") if found is None else results.objective_bound / found - 1
    we_proved = solution.status == "optimal"
    they_proved = results.termination_condition.name == "convergenceCriteriaSatisfied"
    ratio = f"{'' if they_proved else 'under '}{ours / theirs:.2g}"
    return [
        f"{ours:.2g} s" if we_proved else f"{solution.gap:.2%} left",
        f"{theirs:.2g} s" if they_proved else f"{their_gap:.2%} left",
        ratio if we_proved else "",
        f"{solution.objective:.4f}",
        "none" if found is None else f"{found:.4f}",
    ]


def capped(problem: toc_opt.Problem) -> cp.Problem:
    """Return the model with a bound on every state's asks."""
    view = toc_opt.to_cvxpy(toc_opt.formulate(problem, 0.3))
    view.add(view.variables["asks"] <= 60 / len(problem.states))
    return view.problem


def spread(problem: toc_opt.Problem) -> cp.Problem:
    """Return the model that pays for the square of each state's asks."""
    view = toc_opt.to_cvxpy(toc_opt.formulate(problem, 0.3))
    goal = view.problem.objective.expr - 0.05 * cp.sum_squares(view.variables["asks"])
    return cp.Problem(cp.Maximize(goal), view.problem.constraints)


def _convex_races(sizes: list[int], repeats: int) -> Iterator[list[Any]]:
    races = [("a bound in every state", capped, "HIGHS"), ("squared asks", spread, "CLARABEL")]
    for name, build, solver in races:
        for states in sizes:
            problem = synthetic.fresh(states)
            # CVXPY keeps what it compiled, so each run has a model of its own.
            models = [build(problem) for _ in range(2 * repeats)]
            ours, solution = timed(lambda m=models: toc_opt.solve(m.pop()), repeats)
            theirs, value = timed(lambda m=models, s=solver: m.pop().solve(solver=s), repeats)
            apart = f"{abs(solution.objective / value - 1):.0e}"
            yield [name, states, ours, solver, theirs, ours / theirs, solution.status, apart]


def run(quick: bool, plots: Path) -> None:
    fresh = synthetic.fresh(4 if quick else 200)
    staffings = [Staffing(200, most) for most in (1, 2, 3, 20, 100, 150)]
    staffings += [Staffing(10, 3), Staffing(10, 10, 0.6), Staffing(200, 200, 0.1)]
    table(
        f"Staffing {len(fresh.states)} fresh states, against Pyomo and HiGHS for {SECONDS:g} s",
        ["sites", "at most", "cost", *STAFFING_HEADER],
        (
            [*staffing, *_staffing_race(fresh, staffing, "highs")]
            for staffing in ([Staffing(2, 1)] if quick else staffings)
        ),
    )
    table(
        "Convex models, against CVXPY",
        ["model", "states", "ours s", "solver", "direct s", "ratio", "status", "apart"],
        _convex_races([4], 1) if quick else _convex_races([300, 600], 3),
    )
    if quick:  # SCIP takes seconds on even the smallest
        return
    table(
        f"Staffing one state where advice persists, against Pyomo and SCIP for {SECONDS:g} s",
        ["problem", *STAFFING_HEADER],
        (
            [problem.name, *_staffing_race(problem, Staffing(8, 1), "scip_direct")]
            for problem in [synthetic.sticky(8, 3)]
        ),
    )
