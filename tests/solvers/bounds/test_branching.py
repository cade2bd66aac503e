"""Branching on belief ranges finds and proves the optimum, from a poor first policy."""

from itertools import islice

import pytest
from oracle import dense

from toc_opt import synthetic
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.bounds import branching
from toc_opt.solvers.bounds.branching import BranchAndBound
from toc_opt.solvers.bounds.proof import Proof
from toc_opt.solvers.bounds.range_relaxation import RangeRelaxation
from toc_opt.solvers.interface import Task
from toc_opt.solvers.local.starts import starting_table
from toc_opt.solvers.settings import Settings


class Counting(BranchAndBound):
    branches = 0

    def _branch(self, node, solution):
        self.branches += 1
        super()._branch(node, solution)


class OnlyBranching(Counting):
    """Ranges are never tightened, so that the whole proof is in the tree."""

    def _raise_floors(self, node, point, shares, deadline):
        return iter(())


def started(kind, problem, budget, gap):
    proof = Proof(Task(budgeted(problem.reduced.core, budget), Settings(Deadline(), gap)))
    proof.offer(starting_table(proof.core))
    return kind(RangeRelaxation.of(proof.core), proof, threads=None)


def assert_proves(search, optimum):
    seen = [bound.value for bound in search.bounds(Deadline())]
    assert not search.open
    assert min(seen) >= optimum * (1 - 1e-9)
    proof = search.search
    assert search.bound <= optimum * (1 + proof.gap)
    assert proof.best.reward == pytest.approx(optimum, rel=proof.gap)


# SCIP proved these optima on the product form, to a gap of 1e-6.
BY_SCIP = [
    (synthetic.latent(3, 2, 3, seed=4), 0, 14.51554201),
    (synthetic.latent(3, 2, 3, seed=9), 0.1, 13.44247885),
    (synthetic.sticky(3, 3, 2, 0.95, seed=3), 0.1, 13.80499708),
]


@pytest.mark.parametrize(("problem", "budget", "optimum"), BY_SCIP)
def test_branching_finishes_where_tightening_stalls(problem, budget, optimum):
    search = started(Counting, problem, budget, 1e-5)
    assert_proves(search, optimum)
    assert search.branches


def test_pauses_in_tightening_change_nothing(monkeypatch):
    problem, budget, optimum = BY_SCIP[0]
    unpaused = started(Counting, problem, budget, 1e-3)
    assert_proves(unpaused, optimum)
    monkeypatch.setattr(branching, "_WORK_BETWEEN_PAUSES", 0)
    paused = started(Counting, problem, budget, 1e-3)
    assert_proves(paused, optimum)
    assert (paused.bound, paused.nodes) == (unpaused.bound, unpaused.nodes)


@pytest.mark.parametrize(("problem", "budget", "optimum"), BY_SCIP)
def test_branching_alone_agrees_with_scip_however_often_it_is_stopped(problem, budget, optimum):
    search = started(OnlyBranching, problem, budget, 1e-3)
    for deadline, steps in ((Deadline(0), 1), (Deadline(), 4), (Deadline(0), 3)):
        for bound in islice(search.bounds(deadline), steps):
            assert bound.value >= optimum * (1 - 1e-9)
    assert_proves(search, optimum)
    assert search.branches >= 5


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("seed", "kind"), [(1, "advice"), (2, "advice"), (2, "hidden"), (9, "hidden")]
)
def test_branching_alone_agrees_with_enumeration(seed, kind):
    made = dense(seed, kind, sparse=True)
    search = started(OnlyBranching, made.problem(), 0.2, 1e-4)
    assert_proves(search, made.best_found(0.2))
    assert search.branches >= 2
