"""The parts of a memory value, as a solver gives them and as a file does."""

import pytest

import toc_opt
from toc_opt.policies.memory_names import parts_of_names


@pytest.mark.parametrize(
    ("names", "horizon", "parts"),
    [
        (("m0", "m1"), None, (("m0", ""), ("m1", ""))),
        (("m0,asks=0", "m1,asks[ann]=1"), None, (("m0", "asks=0"), ("m1", "asks[ann]=1"))),
        (("m0,0", "m1,0", "end"), 1, (("m0", "0"), ("m1", "0"), ("m0", "end"))),
        (("calm", "spent"), None, (("calm", "calm"), ("spent", "spent"))),
    ],
)
def test_names_are_read_as_own_memory_and_counts(names, horizon, parts):
    assert parts_of_names(names, horizon) == parts


@pytest.mark.parametrize("options", [{"horizon": 3}, {"cap": 1}, {"horizon": 3, "cap": 1}])
def test_a_file_gives_the_parts_that_the_solver_gave(medical, options):
    policy = toc_opt.solve(toc_opt.with_rules(medical, **options), 1.0).policy
    assert parts_of_names(policy.memories, policy.horizon) == policy.memory_parts
