"""Models remember their margin, and a policy that needs a wider one gets it."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from shared import MEDICAL, case, fitted, log_of

import toc_opt
from toc_opt.answers import overuse
from toc_opt.answers.backend_runs import BackendRun, Contest
from toc_opt.answers.refitting import Resampler
from toc_opt.deadline import Deadline
from toc_opt.problems.margins import Margin

DRUG = {"action": ["drug"], "cost": [1]}


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(Resampler, "usual_count", 20)
    monkeypatch.setattr(overuse, "_RESAMPLES_SOLVED", 2)


@pytest.fixture(scope="module")
def problem():
    return fitted(log_of(toc_opt.load(MEDICAL), 2000))


def solved(model):
    pyo.SolverFactory("highs").solve(model)
    return model


@pytest.mark.parametrize("confidence", [0.5, 0.99])
def test_a_model_is_tightened_once_and_at_its_own_confidence(problem, confidence, tmp_path):
    direct = toc_opt.solve(problem, 0.3, confidence=confidence)
    formulation = toc_opt.formulate(problem, 0.3, confidence=confidence)
    assert (formulation.budget, formulation.margin) == (0.3, direct.margin)
    model = pickle.loads(pickle.dumps(toc_opt.to_pyomo(formulation)))
    for solution in (toc_opt.solve(model), toc_opt.solution_from(formulation, solved(model))):
        assert (solution.budget, solution.margin) == (0.3, direct.margin)
        assert solution.value == pytest.approx(direct.value)
    assert toc_opt.export(model, tmp_path / "m.lp").formulation.margin == direct.margin


def test_export_takes_a_confidence_and_reports_its_margin(run, problem, tmp_path):
    toc_opt.save(problem, tmp_path / "p.toml")
    words = ["export", tmp_path / "p.toml", tmp_path / "m.mps", "--budget", 0.3, "--json"]
    written = run(*words, "--confidence", 0.5)
    assert written["budget"] == 0.3
    assert written["margin"] == {"confidence": 0.5, "amounts": {}, "failure": None}


def test_there_is_no_model_of_limits_that_leave_no_room_for_a_margin(problem):
    narrow = {"drug": {"table": DRUG, "at_least": 50, "at_most": 50.01}}
    with pytest.raises(toc_opt.UnsuitableError, match="95% confidence"):
        toc_opt.formulate(toc_opt.with_rules(problem, limits=narrow))


def test_a_users_own_optimum_gets_the_margin_that_the_best_policy_did_not_need(problem):
    """The best policy gives the drug less often than the limit allows. The user wants more."""
    limited = toc_opt.with_rules(problem, limits={"drug": {"table": DRUG, "at_most": 95}})
    formulation = toc_opt.formulate(limited, 0.3)
    assert formulation.margin.amounts.keys() == {"budget"}
    model = toc_opt.to_pyomo(formulation)
    model.objective.expr = sum(
        variable
        for block in (model.alone, model.advised)
        for labels, variable in block.items()
        if labels[-1] == "drug"
    )
    solution = toc_opt.solution_from(formulation, solved(model))
    used, stated = solution.usage["at_most[drug]"]
    assert used <= stated - solution.margin.amounts["at_most[drug]"] + 1e-9


def test_a_backend_in_a_comparison_widens_a_margin_that_is_too_narrow_for_its_policy(problem):
    too_narrow = Margin(0.95, {"budget": 1e-4})
    contest = Contest(problem, 0.3, too_narrow, ["dp"], 60, 1e-4, None, {})
    row = contest._solve("dp", 60, Deadline())
    assert row.ask_share == pytest.approx(0.3 - row.margin.amounts["budget"])
    assert row.ask_share == pytest.approx(toc_opt.solve(problem, 0.3).ask_share, abs=1e-3)
    rival = BackendRun("highs", margin=too_narrow, covers_all_policies=True)
    assert rival.covers(row)
    assert not row.covers(rival)


def test_plain_rules_get_a_margin_on_a_limit_that_is_slack_for_the_table():
    truth = case("fresh-6x3")
    evenly = np.full(truth.shape, 1 / 3)
    watcher = toc_opt.Policy(
        truth.states, truth.advice, truth.actions, np.ones(6), evenly[:, 0], evenly
    )
    log = toc_opt.simulate(truth, watcher, episodes=60, steps=40, log=True, seed=2).log.to_frame()
    limit = {"table": {"action": ["a2"], "cost": [1]}, "at_most": 16}
    problem = toc_opt.with_rules(fitted(log, truth.discount), limits={"use": limit})
    table = toc_opt.solve(problem, 0.3)
    in_rules = toc_opt.solve(problem, 0.3, rules=2)
    assert "at_most[use]" not in table.margin.amounts
    assert len(in_rules.rules) == 2
    used, stated = in_rules.usage["at_most[use]"]
    assert used <= stated - in_rules.margin.amounts["at_most[use]"] + 1e-9
    assert in_rules.given_up == pytest.approx(table.value - in_rules.value)
    resampler = Resampler(problem, seed=99)
    worlds = [resampler.fitted(resampler.times(number)) for number in range(20)]
    uses = [overuse.signed_use(world, in_rules.policy, 1)[0] for world in worlds]
    assert np.count_nonzero(np.array(uses) > 16) <= 3
