"""Policies carry the factors of their states."""

from dataclasses import replace

import pytest
from shared import PUMP

import toc_opt
from toc_opt.tables.factors import Factors

FACTORS = Factors.of({"Noise Level": ["loud", "n/a", "quiet"], "shift": ["10", "2"]})


def relabelled(**options):
    pump = toc_opt.load(PUMP, **options)
    states = ("quiet/2", "n/a/10", "loud/2")[: len(pump.states)]
    return replace(pump, states=states, factors=FACTORS)


@pytest.mark.parametrize("suffix", [".json", ".csv", ".parquet"])
@pytest.mark.parametrize("options", [{}, {"horizon": 2}, {"cap": 1}])
def test_factors_and_their_order_survive_policy_files(suffix, options, tmp_path):
    problem = relabelled(**options)
    solution = toc_opt.solve(problem, 0.2, "local", options={"starts": 1})
    toc_opt.save_policy(solution.policy, tmp_path / f"policy{suffix}")
    policy = toc_opt.load_policy(tmp_path / f"policy{suffix}")
    assert policy.factors == FACTORS
    assert toc_opt.evaluate(problem, policy).value == pytest.approx(solution.value, rel=1e-12)
    assert {"Noise Level", "shift"} <= set(policy.to_frame()) - {"state"}


def test_a_mapping_names_a_state():
    problem = relabelled()
    policy = toc_opt.solve(problem, 0, "local", options={"starts": 1}).policy
    assert problem.state_columns["Noise Level"].tolist()[:2] == ["quiet", "n/a"]
    assert policy.state_columns["shift"].codes.tolist()[:2] == [1, 0]
    assert policy.state_label({"shift": 10, "Noise Level": "n/a", "id": 7}) == "n/a/10"
    for values, cause in [
        ({"shift": 2}, "no value for the factor 'Noise Level'"),
        ({"shift": 2, "Noise Level": "quite"}, "did you mean 'quiet'"),
    ]:
        with pytest.raises(toc_opt.InputError, match=cause):
            policy.state_label(values)


def test_a_label_with_two_readings_is_refused():
    with pytest.raises(toc_opt.InputError, match="two ways"):
        Factors.of({"x": ["a", "a/b"], "y": ["c", "b/c"]}).columns(["a/b/c"])


def test_factors_are_matched_by_name_whatever_the_order_of_the_columns():
    policy = toc_opt.solve(relabelled(), 0, "local", options={"starts": 1}).policy
    frame = policy.to_frame().rename(columns=str.upper)
    turned = toc_opt.load_policy(frame[frame.columns[::-1]])
    assert turned.with_factors(FACTORS).states == policy.states != turned.states
    values = [toc_opt.evaluate(relabelled(), one).value for one in (policy, turned)]
    assert values[0] == pytest.approx(values[1])
    with pytest.raises(toc_opt.InputError, match="and the problem has 'shift'"):
        turned.with_factors(Factors.of({"shift": ["2"]}))
