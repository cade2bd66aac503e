"""Whether a path can break a cap, against following every count that can occur."""

import numpy as np
import pytest
from scipy import sparse

from toc_opt.chains import counted_paths
from toc_opt.chains.counted_paths import some_path_exceeds


def by_enumeration(links, asking, most, every):
    seen = {(0, 0, 0)}
    waiting = [(0, 0, 0)]
    while waiting:
        point, step, count = waiting.pop()
        if asking[point] and count >= most:
            return True
        next_step = (step + 1) % every if every else 0
        for ask, part in enumerate(links):
            next_count = 0 if every and not next_step else min(count + ask, most)
            found = {(target, next_step, next_count) for target in np.flatnonzero(part[point])}
            waiting += found - seen
            seen |= found
    return False


def exceeds(links, most, every):
    asking = links[1].any(axis=1)
    starts = np.arange(len(asking)) == 0
    matrices = [sparse.csr_array(part) for part in links]
    return some_path_exceeds(matrices, asking, starts, most=most, every=every)


def counter(most, period):
    """Return the links of a policy that may ask at any step, until it has counted `most`."""
    size = (period or 1) * (most + 1)
    links = np.zeros((2, size, size), dtype=bool)
    for point in range(size):
        step, count = divmod(point, most + 1)
        for ask in range(1 + (count < most)):
            if period is None:
                links[ask, point, count + ask] = True
            elif step + 1 == period:
                links[ask, point, 0] = True
            else:
                links[ask, point, (step + 1) * (most + 1) + count + ask] = True
    return links


@pytest.mark.parametrize("every", [None, 1, 2, 3, 4])
def test_any_graph_is_judged_as_enumeration_judges_it(every):
    random = np.random.default_rng(0)
    graphs = [random.random((2, 5, 5)) < 0.15 for _ in range(30)]
    graphs += [counter(2, period) for period in (None, 2, 3, 4)]
    for links in graphs:
        for most in range(4):
            expected = by_enumeration(links, links[1].any(axis=1), most, every)
            assert exceeds(links, most, every) == expected


@pytest.mark.parametrize("every", [None, 30])
def test_a_policy_that_counts_needs_no_pass_for_each_step(every, monkeypatch):
    monkeypatch.setattr(counted_paths._Links, "one_step_on", pytest.fail)
    assert not exceeds(counter(10, every), 10, every)
    assert exceeds(counter(10, every), 9, every)
