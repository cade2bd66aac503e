"""Margins under caps, the average, and limits by human or by advice."""

import pytest
from shared import MEDICAL, fitted, log_of

import toc_opt
from toc_opt.policies.breaches import breaches
from toc_opt.problems.margins import tightened
from toc_opt.problems.problem import budgeted

OVERRIDES = {"human": ["human"] * 2, "advice": ["wait", "drug"], "action": ["drug", "wait"]}
OVERRIDING = {"table": OVERRIDES | {"cost": [1, 1]}, "at_most": 0.1, "per_step": True}


@pytest.fixture(scope="module")
def estimated():
    return fitted(log_of(toc_opt.load(MEDICAL), 5000, overrides=0.3))


def test_every_kind_of_constraint_can_be_tightened(estimated):
    problem = toc_opt.with_rules(
        estimated,
        max_asks=30,
        humans={"human": {"budget": 0.4}},
        groups={"low": {"states": ["low"], "budget": 0.6}},
        limits={"overrides": OVERRIDING | {"at_least": 0.02}},
    )
    before = budgeted(problem.core, 0.5).constraints
    tight, budget = tightened(problem, 0.5, {constraint.name: 0.01 for constraint in before})
    after = budgeted(tight.core, budget).constraints
    assert len(before) == 6
    assert [c.limit for c in after] == pytest.approx([c.limit - c.side * 0.01 for c in before])


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [
        {"cap": 2, "cap_every": 4, "average": True},
        {"cap": 2, "horizon": 5},
        {"limits": {"overrides": OVERRIDING}, "humans": {"human": {"budget": 0.2}}},
    ],
    ids=lambda options: ", ".join(options),
)
def test_an_estimated_problem_has_margins_under_the_new_rules(estimated, options):
    problem = toc_opt.with_rules(estimated, **options)
    solution = toc_opt.solve(problem, 0.3)
    assert (solution.status, solution.margin.failure) == ("optimal", None)
    assert not breaches(problem, solution.evaluation, 0.3)
    assert solution.margin.amounts
    for name, amount in solution.margin.amounts.items():
        used, limit = solution.usage[name]
        assert 0 < amount <= limit - used + 1e-9
    assert toc_opt.uncertainty(solution, 10).resamples == 10


def test_a_capped_policy_follows_and_counts_advice_that_the_log_never_showed():
    log = log_of(toc_opt.load(MEDICAL), 5000, overrides=0.3)
    log = log[(log["state"] == "low") | (log["advice"] == "wait")].drop(columns=["episode", "step"])
    agent = toc_opt.Agent(toc_opt.solve(toc_opt.with_rules(fitted(log), cap=1)).policy)
    assert agent.act("high", "drug").choice == "drug"
    assert agent.memory == "asks=1"
    assert not agent.ask("low")
