"""Branching on belief ranges finds and proves the optimum, from a poor first policy."""

import pytest
from oracle import dense

from toc_opt import synthetic
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.bounds.branching import BranchAndBound
from toc_opt.solvers.bounds.range_lp import RangeRelaxation
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.starts import starting_table


class Counting(BranchAndBound):
    branches = 0

    def _branch(self, node, solved):
        self.branches += 1
        super()._branch(node, solved)


class OnlyBranching(Counting):
    """Ranges are never tightened, so that the whole proof is in the tree."""

    def _raise(self, node, point, wanted, deadline):
        pass


def started(kind, problem, budget, gap):
    best, seen = Incumbent(budgeted(problem.reduced.core, budget)), []
    best.offer(starting_table(best.core))
    return kind(RangeRelaxation(best.core), best, gap, None, seen.append), seen


def assert_proved(search, seen, optimum):
    assert not search.open
    assert min(seen) >= optimum * (1 - 1e-9)
    assert search.bound <= optimum * (1 + search.gap)
    assert search.best.reward == pytest.approx(optimum, rel=search.gap)


# SCIP proved these optima on the product form, to a gap of 1e-6.
BY_SCIP = [
    (synthetic.latent(3, 2, 3, seed=4), 0, 14.51554201),
    (synthetic.latent(3, 2, 3, seed=9), 0.1, 13.44247885),
    (synthetic.sticky(3, 3, 2, 0.95, seed=3), 0.1, 13.80499708),
]


@pytest.mark.parametrize(("problem", "budget", "optimum"), BY_SCIP)
def test_branching_finishes_where_tightening_stalls(problem, budget, optimum):
    search, seen = started(Counting, problem, budget, 1e-5)
    search.run(Deadline(60), lambda: False)
    assert search.branches
    assert_proved(search, seen, optimum)


@pytest.mark.parametrize(("problem", "budget", "optimum"), BY_SCIP)
def test_branching_alone_agrees_with_scip_however_often_it_is_stopped(problem, budget, optimum):
    search, seen = started(OnlyBranching, problem, budget, 1e-3)
    search.run(Deadline(0), lambda: False)
    search.run(Deadline(0.002), lambda: False)
    search.run(Deadline(60), lambda: False)
    assert search.branches >= 5
    assert_proved(search, seen, optimum)


@pytest.mark.parametrize(
    ("seed", "kind"), [(1, "advice"), (2, "advice"), (2, "hidden"), (9, "hidden")]
)
def test_branching_alone_agrees_with_enumeration(seed, kind):
    made = dense(seed, kind, sparse=True)
    search, seen = started(OnlyBranching, made.problem(), 0.2, 1e-4)
    search.run(Deadline(60), lambda: False)
    assert search.branches >= 2
    assert_proved(search, seen, made.best_found(0.2))
