"""The rule's asks and actions, and the problem of a batch."""

import highspy
import numpy as np
import pandas as pd
import pytest
from triage_cases import LABELS, SCORES, quick, synthetic, team

import toc_opt


@pytest.fixture(scope="module")
def rule():
    return quick(synthetic(4000))


def expected_cost(rule, cases):
    """Return the mean cost of `decide` under the numbers of the batch's own problem."""
    problem = rule.problem(cases)
    count = len(cases)
    belief = problem.draw.reshape(count, -1)
    cost = -problem.reward[: len(problem.hidden)]
    says = problem.says.reshape(count, len(problem.hidden), -1)
    blank = cases[SCORES].assign(group=cases.get("group"))

    def paid(decisions):
        return belief * cost[:, pd.Index(problem.actions).get_indexer(decisions["action"])].T

    first = rule.decide(blank)
    total = paid(first)[first["ask"].isna()].sum()
    for signal, (human, word) in enumerate(problem.queries.signals()[1:]):
        told = rule.decide(blank.assign(**{f"advice_{human}": word}))
        total += (paid(told) * says[:, :, signal])[first["ask"] == human].sum()
    return total / count


@pytest.mark.parametrize(
    "options",
    [{}, {"obey": True}, {"groups": {"north": 0.1}}, {"budget": 1, "ask_cost": 0.15}],
    ids=str,
)
def test_decisions_attain_the_optimum_of_the_batchs_problem(options):
    fitted = quick(synthetic(600).assign(group=["north", "south"] * 300), **options)
    new = synthetic(200, 1).assign(group=["north", "south"] * 100)
    problem = fitted.problem(new)
    solution = toc_opt.solve(problem, backend="highs")
    assert (toc_opt.problem_class(problem), solution.status) == ("fresh", "optimal")
    fees = options.get("ask_cost", 0) * fitted.decide(new)["ask"].notna().mean()
    assert expected_cost(fitted, new) + fees == pytest.approx(solution.value, abs=1e-7)


def test_the_price_is_that_of_the_past_cases_problem():
    cases = synthetic(301)
    fitted = quick(cases)
    assert fitted.prices["budget"] == pytest.approx(toc_opt.solve(fitted.problem(cases)).price)


def test_the_problem_has_a_frontier_and_exports(rule, tmp_path):
    problem = rule.problem(synthetic(40, 1).assign(id=[f"case {n}" for n in range(40)]))
    assert (problem.states[7], problem.hidden) == ("case 7", tuple(LABELS))
    values = [point.value for point in toc_opt.frontier(problem, [0, 0.2, 1]).points]
    assert values[0] > values[1] > values[2]
    toc_opt.export(problem, tmp_path / "batch.mps")
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / "batch.mps"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(values[1], abs=1e-6)


def test_several_reviewers_keep_their_budgets_at_about_the_optimal_cost():
    cases = team(1000)
    humans = {"senior": {"budget": 0.05}, "junior": {"budget": 0.2}}
    fitted = quick(cases, None, humans=humans, groups={"north": 0.2})
    optimum = toc_opt.solve(fitted.problem(cases)).value
    assert optimum - 1e-4 <= expected_cost(fitted, cases) <= optimum + 5e-4
    for count in (1, 19, 20, 333):
        new = team(count, count)
        asked = fitted.decide(new)["ask"]
        assert (asked == "senior").sum() == count // 20
        assert (asked == "junior").sum() <= count // 5
        assert asked[new["group"] == "north"].count() <= (new["group"] == "north").sum() // 5


def test_asks_ignore_advice_and_truth_and_actions_wait_for_advice(rule):
    new = synthetic(505, 1).set_axis(range(1000, 495, -1))
    before = rule.decide(new[SCORES])
    after = rule.decide(new.assign(truth="anything"))
    assert before["ask"].equals(after["ask"]) and before.index.equals(new.index)
    assert before["ask"].count() == 101
    assert (before["action"].isna() == before["ask"].notna()).all()
    assert after["action"].notna().all()
    unasked = before["ask"].isna()
    assert before["action"][unasked].equals(after["action"][unasked])


def test_tied_cases_keep_the_budget_and_sure_ones_are_not_asked_about(rule):
    tied = pd.DataFrame([[0.4, 0.2, 0.4]] * 50, columns=SCORES)
    assert rule.decide(tied)["ask"].notna().tolist() == [True] * 10 + [False] * 40
    sure = rule.decide(pd.DataFrame(np.tile(np.eye(3), (10, 1)), columns=SCORES))
    assert sure["action"].tolist() == list(LABELS) * 10
