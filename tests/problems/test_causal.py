"""Causal models, and Table 1."""

import pytest
from shared import PUMP

import toc_opt
from toc_opt import synthetic
from toc_opt.answers import diagnosis
from toc_opt.paper.experiments import medical

COIN, BIASED = {0: 0.5, 1: 0.5}, {0: 0.6, 1: 0.4}


def model(**changes):
    parts = {
        "discount": 0.8,
        "actions": [0, 1],
        "noise": {"u": BIASED, "v": BIASED, "e": COIN, "flip": {0: 0.9, 1: 0.1}},
        "first_state": lambda e: e,
        "first_hidden": lambda u: u,
        "next_hidden": lambda u: u,
        "next_state": lambda action: action,
        "human": lambda hidden: hidden,
        "reward": lambda hidden, action: hidden == action,
    }
    return toc_opt.CausalModel(**(parts | changes))


PROPOSITION_20 = {
    "first_hidden": None,
    "next_hidden": lambda u, v: (u, v),
    "first_state": lambda hidden: hidden[1],
    "human": lambda state, hidden: hidden[0] ^ hidden[1] ^ state,
    "next_state": lambda state, hidden, action, next_hidden: (
        action ^ hidden[0] ^ next_hidden[1] ^ state
    ),
    "reward": lambda hidden, action: hidden[0] == action,
}
PERSISTS = {
    "next_hidden": lambda hidden, flip: hidden ^ flip,
    "next_state": lambda next_hidden, u: next_hidden ^ u,
}
BLIND = {"human": lambda state, flip: state ^ flip}
TABLE_1 = {
    "MDPUC-": (BLIND, True),
    "MDPUC": ({}, False),
    "MDPUC+": (PROPOSITION_20, False),
    "DSCM-": (PERSISTS | {"human": lambda state, e: state | e}, True),
    "DSCM": (PERSISTS, False),
}


@pytest.mark.sweep
@pytest.mark.parametrize("row", TABLE_1)
def test_each_row_of_table_1(row):
    changes, autonomy = TABLE_1[row]
    problem = model(**changes).to_problem()
    found = toc_opt.diagnose(problem)
    assert found.environment == row
    assert bool(found.human_dispensable) == autonomy
    assert found.experimental.holds == row.startswith("MDPUC")
    never, always = (toc_opt.plan(problem, 10, 1e-3, agent=agent) for agent in ("never", "always"))
    assert always.bound >= never.value - 1e-9
    assert (always.value <= never.bound + 1e-9) == autonomy


def test_the_counterexample_of_proposition_20_has_a_witness():
    found = toc_opt.diagnose(model(**PROPOSITION_20).to_problem())
    assert (found.experimental.holds, found.counterfactual.holds) == (True, False)
    one, other, _ = found.counterfactual.witness
    assert one != other
    assert one.rpartition(", ")[2] == other.rpartition(", ")[2]


def test_persistent_advice_is_counterfactually_markov_only():
    found = toc_opt.diagnose(synthetic.sticky(4))
    assert (found.experimental.holds, found.counterfactual.holds) == (False, True)


def test_a_search_that_runs_out_claims_no_proof(monkeypatch):
    monkeypatch.setattr(diagnosis, "_MOST_BELIEFS", 3)
    found = toc_opt.diagnose(synthetic.sticky(4)).counterfactual
    assert found.holds is None
    assert "no proof" in str(found)


@pytest.mark.parametrize(
    ("reading", "values"), [(0, [22.30, 52.30, 53.85, 82.30]), (1, [18.61, 48.61, 50.00, 78.61])]
)
def test_appendix_a_as_a_causal_model(reading, values):
    assert [b.value for b in toc_opt.baselines(medical(reading)).values()][:4] == pytest.approx(
        values, abs=0.005
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"human": lambda hiden: hiden}, "did you mean 'hidden'"),
        ({"human": lambda u: u}, "part of the hidden value"),
        ({"noise": {"u": {0: 0.5}, "e": COIN}}, "sums to 0.5"),
        ({"next_state": lambda action: "1" if action else 1}, "same label"),
    ],
)
def test_a_faulty_model_is_refused(changes, cause):
    with pytest.raises(toc_opt.InputError, match=cause):
        model(**changes).to_problem()


def test_check_prints_the_diagnosis(run):
    assert run("check", PUMP, "--json")["diagnosis"]["environment"] == "DSCM"
    assert "no: after [smooth]" in run("check", PUMP)


def test_each_function_is_called_once_for_each_case_that_can_be_reached():
    calls = []

    def walk(state, action):
        calls.append((state, action))
        return state + action

    problem = model(**PERSISTS | {"next_state": walk, "terminal": [400, "lost"]}).to_problem()
    assert sorted(calls) == [(state, action) for state in range(400) for action in (0, 1)]
    assert (problem.pairs, problem.terminal) == (800, ("400", "lost"))


def test_noise_that_two_functions_share_is_drawn_once():
    problem = model(next_hidden=lambda v: v, next_state=lambda v: v, first_state=lambda u: u)
    problem = problem.to_problem()
    assert problem.pairs == 2
    assert toc_opt.solve(problem, 0).value == pytest.approx(1 / (1 - 0.8))
