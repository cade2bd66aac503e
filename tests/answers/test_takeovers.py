"""What is built on a solve, where a human can take over: small problems with closed forms."""

import numpy as np
import pyomo.environ as pyo
import pytest
from wide_oracle import wide

import toc_opt
from toc_opt.answers.reconciling import reconciled
from toc_opt.deadline import Deadline
from toc_opt.learning.environment import TransferEnv


def rows(columns, *cells):
    return [dict(zip(columns.split(), row, strict=True)) for row in cells]


def crane(**options):
    """Waiting earns 1 alone and 2 with the human. Lifting earns 5, and needs the human."""
    steps = [("", "wait", 1), ("human", "wait", 2), ("human", "lift", 5)]
    return toc_opt.from_frames(
        discount=0.9,
        start=rows("state probability", ("yard", 1)),
        human=rows("state advice probability", ("yard", "wait", 1)),
        transition=rows(
            "state human action next_state probability",
            *(("yard", human, action, "yard", 1) for human, action, _ in steps),
        ),
        reward=rows("state human action reward", *(("yard", *step) for step in steps)),
        forbidden=rows("state human action", ("yard", "", "lift")),
        **options,
    )


def stuck(**options):
    """The robot is stuck, and earns nothing, until the human frees it. It then earns 1 a step."""
    moves = [("stuck", "", "stuck"), ("stuck", "human", "free")]
    if "terminal" not in options:
        moves += [("free", "", "free"), ("free", "human", "free")]
    states = sorted({state for state, _, _ in moves})
    return toc_opt.from_frames(
        start=rows("state probability", ("stuck", 1)),
        human=rows("state advice probability", *((state, "go", 1) for state in states)),
        transition=rows(
            "state human next_state action probability", *((*move, "go", 1) for move in moves)
        ),
        reward=rows("state action reward", *((at, "go", int(at == "free")) for at in states)),
        **options,
    )


def values(baselines):
    return {name: baseline.value for name, baseline in baselines.items()}


@pytest.mark.parametrize(("ask_cost", "best"), [(0, 50), (3, 20), (6, 10)])
def test_full_information_asks_where_that_pays(ask_cost, best):
    assert values(toc_opt.baselines(crane(ask_cost=ask_cost))) == pytest.approx(
        {
            "human alone": 20,
            "random": 10,
            "never ask": 10,
            "always ask": 50 - 10 * ask_cost,
            "full information": best,
        }
    )


@pytest.mark.parametrize("kind", ["fresh", "advice"])
def test_full_information_beats_always_asking_where_asks_hurt(kind):
    problem = wide(2, kind, 0.9, ("hurts",))[0].problem()
    found = values(toc_opt.baselines(problem))
    assert found["full information"] >= toc_opt.solve(problem, 1).value > found["always ask"]


def test_no_baseline_acts_alone_where_every_action_needs_a_human():
    found = values(toc_opt.baselines(wide(2, "fresh", 0.9, ("never alone",))[0].problem()))
    assert (found["random"], found["never ask"]) == (None, None)
    assert found["full information"] >= found["always ask"]


def test_the_curve_rises_by_what_a_takeover_adds():
    for point in toc_opt.frontier(crane()).points:
        assert point.value == pytest.approx(10 + 40 * point.budget)


def test_an_ask_on_the_way_to_the_long_run_is_not_credited_to_never_asking():
    problem = stuck(average=True)
    curve, found = reconciled(toc_opt.frontier(problem), toc_opt.baselines(problem), Deadline())
    assert (curve.points[0].value, found["never ask"].value) == pytest.approx((1, 0))


@pytest.mark.parametrize("backend", ["dp", "highs", "local", "memory"])
def test_an_ask_that_only_allows_an_action_is_not_tidied_away(backend):
    moves = [("yard", action, "yard", 1) for action in ("wait", "lift")]
    problem = toc_opt.from_frames(
        discount=0.9,
        start=rows("state probability", ("yard", 1)),
        human=rows("state advice probability", ("yard", "wait", 1)),
        transition=rows("state action next_state probability", *moves),
        reward=rows("state action reward", ("yard", "wait", 1), ("yard", "lift", 5)),
        forbidden=rows("state human action", ("yard", "", "lift")),
    )
    assert toc_opt.solve(problem, 1, backend).value == pytest.approx(50)


def test_a_policy_is_saved_run_and_logged_by_its_plain_actions(tmp_path):
    solution = toc_opt.solve(crane(cap=1, cap_every=2), 1)
    assert solution.value == pytest.approx((5 + 0.9) / (1 - 0.9**2))
    toc_opt.save_policy(solution, tmp_path / "policy.json")
    policy = toc_opt.load_policy(tmp_path / "policy.json")
    assert sorted(policy.actions) == ["lift", "wait"]
    agent = toc_opt.Agent(policy)
    assert agent.ask("yard").choice
    assert agent.act("yard", "wait").choice == "lift"
    log = toc_opt.simulate(crane(), policy, 2, steps=2, log=True).log.to_frame()
    assert log["action"].tolist() == ["lift", "wait"] * 2
    assert log["reward"].tolist() == [5, 1] * 2


def test_an_action_that_needs_a_human_is_a_breach_when_taken_alone():
    problem = wide(2, "fresh", 0.9, ("needs a human",))[0].problem()
    first = np.eye(2)[0]
    alone = toc_opt.Policy("01", "01", "01", [0, 0], [first] * 2, [[first] * 2] * 2)
    helped = toc_opt.Policy("01", "01", "01", [1, 1], [first] * 2, [[first] * 2] * 2)
    assert "forbidden" in toc_opt.evaluate(problem, alone).breaches[0]
    assert toc_opt.evaluate(problem, helped).breaches == []


@pytest.mark.parametrize(("agent", "value"), [("never", 10), ("always", 50), ("choose", 50)])
def test_each_agents_pomdp_has_the_steps_of_its_own_queries(agent, value):
    assert toc_opt.plan(toc_opt.to_pomdp(crane(), agent)).value == pytest.approx(value, rel=1e-4)


def test_plan_leaves_out_the_agent_that_cannot_end(run, tmp_path):
    toc_opt.save(stuck(discount=1, terminal=["free"], ask_cost=2), tmp_path / "stuck.toml")
    said = run("plan", tmp_path / "stuck.toml")
    assert "always ask" in said
    assert "never ask" not in said


def test_a_pomdp_is_refused_for_an_agent_that_cannot_act():
    problem = wide(2, "fresh", 0.9, ("never alone",))[0].problem()
    with pytest.raises(toc_opt.UnsuitableError, match="never asks has no action"):
        toc_opt.to_pomdp(problem, "never")


def test_a_total_in_a_model_counts_an_action_whoever_was_asked():
    model = toc_opt.to_pyomo(crane())
    totals = toc_opt.totals(model)
    model.rest = pyo.Constraint(expr=totals.visits(action="wait") >= 6)
    model.few = pyo.Constraint(expr=totals.asks() <= 5)
    assert toc_opt.solve(model).value == pytest.approx(4 * 5 + 1 * 2 + 5 * 1)


def test_the_environment_masks_and_pays_by_who_was_asked():
    problem = crane()
    lift = problem.actions.index("lift")
    environment = TransferEnv(problem)
    _, info = environment.reset(seed=0)
    assert [mask[lift] for mask in info["mask"][1:]] == [0, 1]
    for ask, earned, taken in [(0, 1, "wait"), (1, 5, "lift")]:
        _, reward, _, _, info = environment.step([ask, lift, lift])
        assert (reward, info["action"]) == (earned, taken)


@pytest.mark.parametrize(("agent", "earned"), [("experimental", 0), ("counterfactual", 0.5 + 0.25)])
def test_a_learner_meets_the_moves_of_its_own_query(agent, earned):
    learning = toc_opt.learn(stuck(discount=0.5), agent, episodes=1, steps=3)
    assert learning.returns == pytest.approx([earned])
