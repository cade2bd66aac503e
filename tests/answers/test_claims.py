"""Claims do not depend on the scale of the numbers, and go no further than the proof."""

from dataclasses import replace

import numpy as np
import pytest
from oracle import dense
from shared import case

import toc_opt
from toc_opt import synthetic
from toc_opt.answers import infeasibility
from toc_opt.answers.checking import check_answer
from toc_opt.answers.pipeline import solve_auto
from toc_opt.deadline import Deadline
from toc_opt.solvers.interface import Answer


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_huge_penalty_hides_nothing(deterministic):
    solution = toc_opt.solve(toc_opt.with_rules(case("penalty"), deterministic=deterministic))
    assert (solution.status, solution.value) == ("optimal", pytest.approx(2.5 / 0.1))


def test_a_huge_penalty_in_a_large_problem_costs_no_digits():
    plain = synthetic.fresh(2500, actions=2)
    avoided = toc_opt.solve(
        toc_opt.with_rules(plain, forbidden={s: [1] for s in plain.states[::7]}), 0.3
    )
    penalised = np.where((plain.pair_state % 7 == 0)[:, None] & [False, True], -1e18, plain.reward)
    solution = toc_opt.solve(replace(plain, reward=penalised), 0.3)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(avoided.value, rel=1e-8))


@pytest.mark.parametrize("shift", [1e4, -1e8])
@pytest.mark.parametrize("name", ["unshifted", "fresh-6x3", "sticky-4x2"])
def test_adding_to_every_reward_changes_no_policy(name, shift):
    plain = case(name)
    solution = toc_opt.solve(replace(plain, reward=plain.reward + shift), 0.6)
    assert solution.status == "optimal"
    assert toc_opt.evaluate(plain, solution.policy).value == pytest.approx(
        toc_opt.solve(plain, 0.6).value, rel=2e-4
    )


def test_the_gap_of_a_poor_policy_is_not_shrunk_by_a_shift_or_a_penalty(medical):
    reward = medical.reward + 1e4
    reward[0, 0] = -1e18
    problem = replace(medical, reward=reward)
    poor, best = toc_opt.solve(problem, 0), toc_opt.solve(problem, 1)
    assert poor.evaluation.gap(best.value) > 0.01


@pytest.mark.parametrize("bound", [68.296, -np.inf])
def test_a_bound_that_the_policy_beats_is_dropped(medical, bound):
    answer = Answer(
        stop="converged", formulation="lp", table=toc_opt.solve(medical).table, bound=bound
    )
    solution = check_answer(medical, 0.5, "any", answer, 1e-4, Deadline())
    assert (solution.status, solution.bound, solution.gap) == ("feasible", None, None)
    assert "dropped" in solution.message


def test_the_checker_repairs_nothing(medical):
    answer = Answer(stop="converged", formulation="lp", table=toc_opt.solve(medical, 0.6).table)
    solution = check_answer(medical, 0.5, "any", answer, 1e-4, Deadline())
    assert solution.policy is None
    assert "budget is 0.6" in solution.message


@pytest.mark.parametrize("backend", ["dp", "highs", "scip", "local", "cvxpy:CLARABEL"])
def test_no_policy_asks_for_nothing(backend):
    solution = toc_opt.solve(case("useless-asks"), backend=backend)
    assert (solution.value, solution.ask_share) == (pytest.approx(30), 0)


def test_useless_advice_is_not_asked_for_on_a_persistent_problem():
    made = dense(2, "hidden")
    made.human[:] = 0.5
    assert toc_opt.solve(made.problem(), 0.5).ask_share == 0


def test_the_least_budget_is_proved():
    solution = toc_opt.solve(case("least-budget"), 0.05)
    assert (solution.status, solution.stop) == ("infeasible", "infeasible")
    assert solution.least_budget == pytest.approx(0.156446, abs=1e-4)


@pytest.mark.parametrize("solves", [1, 3, 6])
def test_a_least_budget_that_is_not_yet_proved_is_absent(solves, monkeypatch):
    """So few bisections leave a bracket far wider than the digits that would be shown."""
    clock = Deadline()
    budgets = []

    def counted(problem, budget, deadline, gap, extension):
        budgets.append(budget)
        trial = solve_auto(problem, budget, deadline, gap, extension=extension)
        if len(budgets) == solves:
            clock.interrupt()
        return trial

    monkeypatch.setattr(infeasibility, "solve_auto", counted)
    solution = toc_opt.solve(case("least-budget"), 0.05, clock=clock)
    assert len(budgets) == solves
    assert (solution.status, solution.stop) == ("infeasible", "interrupted")
    assert solution.least_budget is None


def test_a_conflict_names_no_bystander(medical):
    limits = {"c": {"table": {"action": ["wait", "drug"], "cost": [1, 1]}, "at_most": 1}}
    rules = toc_opt.with_rules(medical, limits=limits, forbidden={"low": ["drug"]})
    assert toc_opt.solve(rules).conflict == ("limit[c]",)


def test_lifting_a_rule_gives_back_the_dynamics():
    made = dense(0, "hidden", forbidden={0: [1]})
    made.start[:] = [[0.5, 0.5], [0, 0]]
    made.move[0, :, 0] = made.start  # under the rule, the second state is never reached
    assert toc_opt.problem_class(made.problem()) == "fresh"
    lifted = toc_opt.with_rules(made.problem(), forbidden=None)
    assert toc_opt.solve(lifted, 0.3).value == pytest.approx(
        replace(made, options={}).best_found(0.3), rel=1e-4
    )


def test_a_horizon_can_make_a_problem_fresh():
    solution = toc_opt.solve(case("horizon"), backend="dp")
    assert (solution.status, solution.value) == ("optimal", pytest.approx(2.318))


def test_idle_asks_go_even_where_dropping_them_all_would_close_a_loop():
    """In a corridor, the hidden value says which action moves on. The other waits, for free."""
    rooms = [(s, u, a) for s in range(4) for u in range(2) for a in range(2)]
    pairs = [{"state": s, "hidden": u, "probability": 0.5} for s, u, a in rooms if not a]
    problem = toc_opt.from_frames(
        discount=1,
        terminal=[4],
        start={"state": [0], "probability": [1]},
        hidden=pairs,
        human=[pair | {"advice": pair["hidden"], "probability": 1} for pair in pairs],
        transition=[
            {"state": s, "hidden": u, "action": a, "next_state": s + (u == a), "probability": 1}
            for s, u, a in rooms
        ],
        reward=[
            {"state": s, "hidden": u, "action": a, "reward": int(s == 3 and u == a)}
            for s, u, a in rooms
        ],
    )
    solution = toc_opt.solve(problem)
    assert (solution.status, solution.value, solution.ask_share) == ("optimal", pytest.approx(1), 0)
