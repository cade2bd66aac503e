"""The planner's values, against a search of every history and against solving."""

import numpy as np
import pytest
from pomdp_cases import controller_value, random_pomdp
from shared import MEDICAL

import toc_opt


def expectimax(pomdp, depth):
    """Return the optimum over a finite depth, by searching every history."""
    steps = [
        [move.toarray() * seen for seen in observe.toarray().T]
        for move, observe in zip(pomdp.transition, pomdp.observe, strict=True)
    ]

    def best(beliefs, left):
        if not left:
            return np.zeros(len(beliefs))
        later = best(
            np.concatenate([beliefs @ step for action in steps for step in action]), left - 1
        ).reshape(2, 2, -1)
        return (beliefs @ pomdp.reward + pomdp.discount * later.sum(axis=1).T).max(axis=1)

    return best(pomdp.start[None], depth)[0]


@pytest.mark.parametrize("method", ["exact", "point-based"])
@pytest.mark.parametrize("seed", range(8))
def test_plans_match_a_search_of_every_history(method, seed):
    pomdp = random_pomdp(seed)
    found = toc_opt.plan(pomdp, gap=1e-5, method=method)
    truth = pomdp.sign * expectimax(pomdp, 10)
    assert found.status == "optimal"
    assert found.method == {"exact": "incremental pruning"}.get(method, method)
    assert [found.value, found.bound] == pytest.approx([truth, truth], abs=1e-4)
    assert found.value == pytest.approx(controller_value(pomdp, found.policy), abs=1e-10)
    early = toc_opt.plan(pomdp, 0, method=method)
    assert pomdp.sign * early.value - 1e-4 <= pomdp.sign * truth <= pomdp.sign * early.bound + 1e-4


def test_memory_adds_nothing_to_the_medical_example(run):
    agents = run("plan", MEDICAL, "--json")["agents"]
    assert [round(agents[name]["value"], 4) for name in ("never", "always")] == [53.8457, 82.3023]
    assert run("plan", MEDICAL, "--ask-cost", 0.1, "--json")["value"] == pytest.approx(
        72.3023, abs=1e-4
    )


@pytest.mark.parametrize(
    "rules",
    [
        {"obey": True},
        {"forbidden": {"low": ["wait"]}},
        {"must_ask": ["high"], "ask_cost": 0.4},
        {"horizon": 3, "ask_cost": 0.29},
    ],
)
def test_on_a_fresh_problem_planning_keeps_the_same_rules_as_solving(medical, rules):
    problem = toc_opt.with_rules(medical, **rules)
    assert toc_opt.plan(problem, gap=1e-6).value == pytest.approx(
        toc_opt.solve(problem, 1).value, rel=1e-6
    )
