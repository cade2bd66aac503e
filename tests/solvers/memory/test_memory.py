"""The best of all policies, against a linear program over every history of a short horizon."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from shared import MEDICAL_VALUES, PUMP, case, fitted, log_of
from wide_oracle import wide

import toc_opt
from toc_opt.answers import planning as planner
from toc_opt.core.informed import InformedBound
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.bounds.all_policies import bound_on_all_policies, falling_bounds
from toc_opt.solvers.bounds.delayed import delayed_bounds
from toc_opt.solvers.local.starts import starting_table


def over_histories(made, budget):
    """Return the optimum of all policies, or None. A variable is a plan's chance of its choices."""
    gains, uses, flow, totals = [], [], [], []
    clock = (0,) * (1 + len(made.caps))
    waiting = [(None, clock, s, weights) for s, weights in enumerate(made.start) if weights.any()]
    limits = [limit for _, limit in made.amounts(budget, 0, None, None, 0).values()]

    def equation(parent):
        flow.extend([] if parent is None else [(-1, len(totals), parent)])
        totals.append(float(parent is None))
        return len(totals) - 1

    def variable(row, gain, use):
        flow.append((1, row, len(gains)))
        gains.append(gain)
        uses.append(use)
        return len(gains) - 1

    for parent, clock, s, weights in waiting:
        chooses = equation(parent)
        for human in (None, *made.humans):
            if (later := made.ticked(clock, human)) is None:
                continue
            asked = variable(chooses, -made.paid(human) * weights.sum(), np.zeros(len(limits)))
            for advice in (0, 1) if human else (None,):
                if not (
                    heard := weights * (made.humans[human][s, :, advice] if human else 1)
                ).any():
                    continue
                acts = equation(asked)
                for action in (a for a in (0, 1) if made.may(s, human, advice, a)):
                    use = [x for x, _ in made.amounts(budget, s, human, advice, action).values()]
                    gain = heard @ made.reward[s, :, action]
                    taken = variable(acts, gain, heard.sum() * np.array(use))
                    arrives = made.discount * np.tensordot(heard, made.move[s, :, action], 1)
                    if later[0] < made.options["horizon"]:
                        waiting += [(taken, later, t, x) for t, x in enumerate(arrives) if x.any()]
    weight, row, column = zip(*flow, strict=True)
    equations = sparse.csr_array((weight, (row, column)), shape=(len(totals), len(gains)))
    best = linprog(-np.array(gains), np.transpose(uses), limits, equations, totals)
    return None if best.status == 2 else -best.fun


def short(seed, names=(), discount=0.9, family="plain", horizon=3):
    made = wide(seed, "hidden", discount, names, family)[0]
    stays = np.einsum("suat,uv->suatv", made.move.sum(axis=4), np.eye(2))
    made.move, made.options["horizon"] = 0.1 * made.move + 0.9 * stays, horizon
    return made


def assert_honest(made, solution):
    outcome = made.judge_policy(solution.policy, solution.budget)
    assert min(outcome.slack.values()) > -1e-9
    assert solution.value == pytest.approx(outcome.value, rel=1e-7, abs=1e-9)
    assert solution.ask_share == pytest.approx(outcome.share, abs=1e-7)


RULES = [
    (),
    ("team", "own budget"),
    ("cap", "ask_cost"),
    ("cap_every", "team"),
    ("obey",),
    ("overrides", "max_asks"),
    ("must_ask", "forbidden"),
    ("share limit", "never_ask"),
]


@pytest.mark.parametrize(("seed", "names"), list(enumerate(RULES)))
@pytest.mark.parametrize(("discount", "budget"), [(0.9, 0.2), (1, 0.6)])
def test_the_optimum_is_that_of_a_search_of_every_history(seed, names, discount, budget):
    made = short(seed, names, discount)
    right = over_histories(made, budget)
    solution = toc_opt.solve(made.problem(), budget, time_limit=20 if right else 1, memory=True)
    if right is None:
        assert solution.status == "infeasible"
        return
    assert (solution.status, solution.scope) == ("optimal", "all policies")
    assert right * (1 - 1e-4) <= solution.value <= right + 1e-8 <= solution.bound + 2e-8
    assert_honest(made, solution)


@pytest.mark.parametrize("seed", range(4))
def test_every_bound_on_the_way_covers_every_history(seed):
    made = short(seed, RULES[seed], family=("plain", "rare")[seed % 2])
    core, right = budgeted(made.problem().reduced.core, 0.3), over_histories(made, 0.3)
    prices = np.full(len(core.rows), 0.05)
    bounds = falling_bounds(core, Deadline(), lambda: prices, lambda: 1e-6)
    values = [bound.value for _, bound in zip(range(80), bounds, strict=False)]
    assert right - 1e-9 <= values[-1] <= right * (1 + 1e-3)
    assert bound_on_all_policies(core, Deadline(0)).value >= right
    (reward, constant), informed = priced(core.reward, core.rows, prices), InformedBound(core.mdp)
    *_, ceiling = informed.bounds(reward, Deadline())
    *_, late = delayed_bounds(core, informed, reward, ceiling.ahead, 1e-9)
    assert right - 1e-9 - constant <= late <= ceiling.bound + 1e-12


def test_learning_two_steps_late_is_no_help_over_two_steps():
    made = short(7, horizon=2)
    core = toc_opt.with_rules(made.problem(), never_ask=[0, 1]).reduced.core
    *_, ceiling = (informed := InformedBound(core.mdp)).bounds(core.reward, Deadline())
    *_, late = delayed_bounds(core, informed, core.reward, ceiling.ahead, 0.0)
    assert late == pytest.approx(over_histories(made, 0))


@pytest.mark.parametrize("budget", [0, 0.2])
def test_extrapolated_sweeps_stay_above_a_known_policy(budget):
    problem = case("trap-3x3")
    known = toc_opt.solve(problem, budget, "local", memory=True, options={"starts": 2})
    core = budgeted(problem.reduced.core, budget)
    reward, constant = priced(core.reward, core.rows, [0.1 if budget else 100.0])
    ceiling = next((informed := InformedBound(core.mdp)).bounds(reward, Deadline()))
    *_, late = delayed_bounds(core, informed, reward, ceiling.ahead, 1e-7)
    assert known.bound is None
    assert known.value <= late + constant < ceiling.bound + constant


def test_an_estimated_problem_keeps_its_margin_with_memory():
    problem = fitted(log_of(case("sticky-2x2"), 2000), 0.9)
    solution = toc_opt.solve(problem, 0.3, time_limit=3, gap=1e-2, memory=True)
    assert solution.scope == "all policies within the margin"
    assert solution.ask_share <= 0.3 - solution.margin.amounts.get("budget", 0) + 1e-9


def test_memory_adds_nothing_to_a_fresh_problem(medical):
    for budget, value in MEDICAL_VALUES.items():
        solution = toc_opt.solve(medical, budget, memory=True)
        assert (solution.status, solution.policy.remembers) == ("optimal", False)
        assert solution.value == pytest.approx(value, abs=1e-4)
    made = wide(1, "fresh", 0.9, ["team"])[0]
    made.options["horizon"] = 3
    assert toc_opt.solve(made.problem(), 0.3).value == pytest.approx(over_histories(made, 0.3))


@pytest.mark.parametrize(
    ("discount", "family", "names"),
    [
        (None, "plain", ()),
        (None, "loops", ("cap_every",)),
        (1, "loops", ()),
        (1, "dead end", ("ask_cost",)),
        (0.9, "penalty", ()),
        (0.9, "shifted", ()),
        (0.9, "plain", ("deterministic",)),
    ],
)
def test_awkward_problems_get_no_less_than_a_table_and_a_sound_bound(discount, family, names):
    made = wide(2, "hidden", discount, names, family)[0]
    table = toc_opt.solve(made.problem(), 0.3, time_limit=0.3)
    solution = toc_opt.solve(made.problem(), 0.3, time_limit=1.5, gap=1e-3, memory=True)
    assert_honest(made, solution)
    assert solution.bound >= solution.value >= table.value - 1e-3 * table.evaluation.gap_scale.scale


def test_the_trap_is_escaped_and_the_summary_says_that_it_can_be(run, tmp_path):
    toc_opt.save(case("trap-3x3"), path := tmp_path / "trap.toml")
    assert "Memory would add at least 3." in run(
        "solve", path, "--budget", 0.2, "--backend", "local", "--time-limit", 4
    )
    answer = run("solve", path, "--budget", 0.2, "--memory", "--json", "--time-limit", 3)
    assert (answer["status"], answer["format"], answer["scope"]) == ("optimal", 2, "all policies")
    assert 17.8796 <= answer["value"] <= 17.88172  # an independent policy, and bound
    assert "max-memory" in run("solve", path, "--memory", "--backend", "scip", status=2)


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_limit_on_memory_is_kept(most):
    made = short(0)
    del made.options["horizon"]
    solution = toc_opt.solve(made.problem(), 0.1, time_limit=2, gap=1e-3, max_memory=most)
    assert len(solution.policy.memories) <= most
    assert_honest(made, solution)
    assert solution.value >= toc_opt.solve(made.problem(), 0.1).value - 1e-6


@pytest.mark.parametrize("names", [(), ("cap",)])
def test_the_product_form_over_state_and_memory(names, tmp_path):
    made = short(3, names, horizon=2)
    problem = toc_opt.with_rules(made.problem(), max_memory=2)
    solution = toc_opt.solve(problem, 0.3, "local", options={"starts": 4})
    assert_honest(made, solution)
    assert toc_opt.solve(made.problem(), 0.3).value - 1e-6 <= solution.value
    assert solution.value <= over_histories(made, 0.3) + 1e-8
    form = toc_opt.formulate(problem, 0.3)
    assert toc_opt.to_pyomo(form).nvariables() == len(form.program.objective)
    assert (
        toc_opt.to_cvxpy(toc_opt.formulate(problem, 0.3, "belief")).problem.solve()
        >= solution.value - 1e-6
    )
    toc_opt.export(problem, tmp_path / "m.lp", 0.3)
    assert "m1" in (tmp_path / "m.lp").read_text()
    even = toc_opt.Evaluation(form.core, starting_table(form.core, 0, 0))
    again = toc_opt.solution_from(form, form.point(even))
    assert again.value >= even.value - 1e-9  # idle asks are dropped
    assert_honest(made, again)


@pytest.fixture(scope="module")
def trap():
    return toc_opt.solve(case("trap-3x3"), 0.2, time_limit=2, max_memory=3)


def test_the_report_draws_a_small_memory(trap, tmp_path):
    toc_opt.report(trap.problem, tmp_path / "r.html", time_limit=0.5, solution=trap)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2
    assert "then m1" in page


def test_no_ask_is_made_only_to_be_ignored(trap):
    for rules in trap.policy.to_dict()["rules"].values():
        for rule in (rule for rule in rules.values() if rule["ask"]["human"] == 1):
            assert len(set(map(str, rule["advised"]["human"].values()))) > 1


def test_an_agent_resumes_from_a_snapshot_and_survives_the_impossible():
    problem = toc_opt.with_rules(toc_opt.load(PUMP), cap=2, cap_every=4)
    policy, random = toc_opt.solve(problem, gap=1e-2, memory=True).policy, np.random.default_rng(0)
    agent, asks = toc_opt.Agent(policy, 0), []
    for state in random.choice(problem.states, 200):
        asks.append(agent.ask(state).choice)
        saved, agent = json.dumps(agent.snapshot()), toc_opt.Agent(policy, 0)
        agent.restore(json.loads(saved))
        advice = random.choice([None, *problem.advice]) if asks[-1] else None
        assert agent.act(state, advice).choice in problem.actions
    assert np.reshape(asks, (-1, 4)).sum(axis=1).max() == 2
    with pytest.raises(toc_opt.InputError, match="snapshot"):
        agent.restore({"memory": "m0"})


def test_frontier_and_compare_keep_the_scopes_apart():
    problem = case("trap-3x3")
    curve = toc_opt.frontier(toc_opt.with_rules(problem, memory=True), [0, 0.02, 0.2], 3, 1e-2)
    assert (np.diff([point.value for point in curve.points]) >= 0).all()
    assert curve.points[-1].value > 17.7
    table, memory = toc_opt.compare(problem, 0.2, ["rlt", "memory"], 10, 1e-2).rows
    assert memory.value > table.bound
    assert table.flags == memory.flags == ()


@pytest.mark.parametrize("names", [("ask_cost",), ("team", "cap"), ("obey",)])
@pytest.mark.parametrize("agent", ["never", "always", "choose"])
def test_plan_matches_the_histories_by_either_method(names, agent, monkeypatch):
    made = short(5, names)
    problem, first = made.problem(), planner.plan_within
    if agent != "choose":
        made.options.pop("cap", None)
        made.options["never_ask" if agent == "never" else "must_ask"] = [0, 1]
    right = over_histories(made, 1)
    assert toc_opt.plan(problem, agent=agent).value == pytest.approx(right, rel=1e-4)
    unfinished = {"status": "feasible", "value": -1.0, "bound": None}
    monkeypatch.setattr(planner, "plan_within", lambda *x: replace(first(*x), **unfinished))
    found = toc_opt.plan(problem, agent=agent)
    assert (found.status, found.value) == ("optimal", pytest.approx(right, rel=1e-4))
    value, _ = toc_opt.simulate_controller(found.pomdp, found.policy, 3000)
    assert abs(value.estimate - right) < value.high - value.low
