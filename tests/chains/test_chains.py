"""Linear solves on chains of each shape, against dense algebra and closed forms."""

import numpy as np
import pytest
from scipy import sparse

from toc_opt.chains import layout, resolvent
from toc_opt.chains.copies import OVER, CopiedMoves, StagedChain
from toc_opt.chains.layout import layout_of
from toc_opt.chains.long_run import LongRun
from toc_opt.chains.resolvent import Resolvent
from toc_opt.chains.sweeps import flow_order
from toc_opt.errors import LostDigitsError


def chain_of(targets, chances):
    size = len(targets[0])
    data = np.concatenate([np.broadcast_to(chance, size) for chance in chances])
    cells = np.tile(np.arange(size), len(targets)), np.concatenate(targets)
    return sparse.csr_array((data, cells), shape=(size, size))


def lattice(side, dimensions, forward):
    """A walk that moves along one axis at a time: up with chance `forward`, and else down."""
    place = np.indices([side] * dimensions).reshape(dimensions, -1)
    steps = [sign * axis[:, None] for sign in (1, -1) for axis in np.eye(dimensions, dtype=int)]
    targets = [np.ravel_multi_index(place + step, [side] * dimensions, "clip") for step in steps]
    return chain_of(targets, np.repeat([forward, 1 - forward], dimensions) / dimensions)


def renewals(size):
    age = np.arange(size)
    targets = [np.minimum(age + 1, size - 1), np.maximum(age - 1, 0), 0 * age]
    return chain_of(targets, [0.7, 0.299, 0.001])


def layers(size):
    onward = np.arange(size) + np.random.default_rng(0).integers(1, 90, (2, size))
    return chain_of(np.minimum(onward, size - 1), [0.5, 0.5])


def shuffled(chain):
    order = np.random.default_rng(1).permutation(chain.shape[0])
    return chain[order][:, order]


SHAPES = {
    "random": chain_of(np.random.default_rng(0).integers(0, 900, (3, 900)), [0.5, 0.3, 0.2]),
    "two clusters": sparse.block_diag([lattice(21, 2, 0.5), lattice(8, 3, 0.6)], format="csr"),
    "line": lattice(900, 1, 0.5),
    "cycle": chain_of([(np.arange(900) + 1) % 900], [1.0]),
    "renewals": renewals(900),
    "layers": layers(900),
    "drifting grid": lattice(34, 2, 0.9),
    "diffusing grid": lattice(34, 2, 0.5),
    "cube": lattice(11, 3, 0.4),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("discount", [0.9, 0.999999])
@pytest.mark.parametrize("sweeping", [False, True])
def test_solves_agree_with_dense_ones_in_any_numbering(shape, discount, sweeping, monkeypatch):
    if sweeping:  # as a large chain would, whose factors cost far more
        monkeypatch.setattr(layout, "_WORK_PER_POINT", 1e6)
    chain = shuffled(SHAPES[shape])
    right = np.random.default_rng(1).random(chain.shape[0])
    inverse = np.linalg.inv(np.eye(len(right)) - discount * chain.toarray())
    solver = Resolvent(chain, discount)
    assert np.abs(solver.values(right) - inverse @ right).sum() <= 1e-8 * (inverse @ right).sum()
    assert np.abs(solver.visits(right) - right @ inverse).sum() <= 1e-8 * (right @ inverse).sum()


@pytest.mark.parametrize("shape", ["line", "cycle", "renewals"])
def test_a_line_is_found_in_any_numbering(shape):
    found = layout_of(shuffled(SHAPES[shape]))
    assert (found.width <= 2, found.hubs) == (True, int(shape == "renewals"))


def test_a_cube_is_known_to_fill_in_far_more_than_a_grid():
    grid, cube = (layout_of(shuffled(lattice(*shape, 0.5))) for shape in ((216, 2), (36, 3)))
    assert cube.factor_work > 20 * grid.factor_work


def test_sweeps_follow_a_chain_without_cycles_in_any_numbering():
    chain = shuffled(layers(900))
    order = flow_order(chain, 0.999, ranks=[]).points
    assert sparse.triu(chain[order][:, order], k=1).nnz == 0


def test_factors_serve_a_chain_that_differs_in_a_few_rows(monkeypatch):
    chain = lattice(100, 2, 0.5)
    right = np.random.default_rng(0).random(10_000)
    first = Resolvent(chain, 0.99999)
    first.values(right)
    changed = sparse.vstack([lattice(100, 2, 0.9)[:3], chain[3:]], format="csr")
    monkeypatch.delattr(resolvent, "factors_for")
    values = Resolvent(changed, 0.99999, like=first).values(right)
    assert values - 0.99999 * (changed @ values) == pytest.approx(right, abs=1e-8)


def birth_and_death(up):
    """Return the chain with these chances of a step up, and its shares by detailed balance."""
    at = np.arange(len(up))
    chain = chain_of([np.minimum(at + 1, at[-1]), np.maximum(at - 1, 0)], [up, 1 - up])
    logs = np.append(0, np.cumsum(np.log(up[:-1] / (1 - up[1:]))))
    shares = np.exp(logs - logs.max())
    return chain, shares / shares.sum()


def test_the_long_run_is_anchored_where_the_chain_goes_and_not_where_it_first_gathers():
    up = np.full(5000, 0.55)
    up[100:104] = 0.99, 0.99, 0.01, 0.01
    chain, shares = birth_and_death(up)
    assert LongRun(chain).stationary == pytest.approx(shares, abs=1e-12)


def test_the_long_run_is_exact_between_wells_that_take_1e40_steps_to_leave():
    chain, shares = birth_and_death(np.repeat([0.1, 0.89], [45, 47]))
    assert 0.01 < shares[:45].sum() < 0.99
    assert LongRun(chain).stationary == pytest.approx(shares, rel=1e-9)


def test_a_large_chain_with_such_wells_is_refused():
    chain, _ = birth_and_death(np.repeat([0.45, 0.55], 2000))
    with pytest.raises(LostDigitsError):
        LongRun(chain)


def test_copied_moves_act_as_the_matrix_that_they_stand_for():
    base = lattice(30, 2, 0.7)
    steps = 4
    then = np.repeat([1, 2, 3, OVER], 900)
    moves = CopiedMoves(base, np.tile(np.arange(900), steps), then, steps)
    whole = sparse.kron(sparse.eye_array(steps, k=1), base, format="csr")
    vector = np.random.default_rng(0).random(3600)
    assert abs(moves.tocsr() - whole).max() == 0
    assert moves @ vector == pytest.approx(whole @ vector)
    assert moves.T @ vector == pytest.approx(whole.T @ vector)
    chain = StagedChain(sparse.eye_array(3600, format="csr"), moves, 0.9)
    values = chain.values(vector)
    visits = chain.visits(vector)
    assert values - 0.9 * (whole @ values) == pytest.approx(vector)
    assert visits - 0.9 * (whole.T @ visits) == pytest.approx(vector)


@pytest.mark.parametrize("solve", [Resolvent.values, Resolvent.visits])
def test_a_right_side_of_zero_gives_zeros_at_no_cost_whatever_the_guess(solve):
    solver = Resolvent(lattice(40, 2, 0.5), 0.999)
    stale_guess = np.random.default_rng(0).random(solver.size)
    assert not solve(solver, np.zeros(solver.size), stale_guess, 1e-6).any()
    assert solver.work == 0
    assert not solver.factorised
