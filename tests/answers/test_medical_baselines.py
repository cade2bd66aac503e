"""The simple policies that the medical example is compared with."""

import pytest

import toc_opt


def test_the_medical_baselines_have_their_known_values(medical):
    values = [baseline.value for baseline in toc_opt.baselines(medical).values()]
    assert values == pytest.approx([22.3023, 52.3023, 53.8457, 82.3023, 82.3023], abs=1e-4)
