"""The fast informed bound, against its definition written out in dense loops."""

import numpy as np
import pytest
from scipy import sparse

from toc_opt.core import informed
from toc_opt.core.criteria import Criterion
from toc_opt.core.informed import InformedBound
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError

STATE = np.array([0, 1, 0, 2, 1, 0])
QUERY = np.array([0, 1, 1])


@pytest.fixture(params=["solved", "swept"])
def route(request, monkeypatch):
    if request.param == "swept":
        monkeypatch.setattr(informed, "_MOST_SOLVED_PLACES", 0)
        monkeypatch.setattr(informed, "_CELLS_AT_ONCE", 100)


def drawn(seed, criterion):
    random = np.random.default_rng(seed)
    move = random.dirichlet(np.ones(6), 12) * (random.random((12, 6)) < 0.6) + 0.05 * np.eye(6)[0]
    move[3] = move[8]
    ending = np.full(12, 0.2 * criterion.open_ended)
    move *= ((1 - ending) / move.sum(axis=1))[:, None]
    open_action = np.ones((3, 3, 2), dtype=bool)
    open_action[0, 1, 0] = False
    full = Mdp(
        criterion=criterion,
        start=random.dirichlet(np.ones(6)),
        state=STATE,
        belief=sparse.eye_array(6, format="csr"),
        says=np.column_stack([np.ones(6), random.dirichlet([0.4, 0.4], 6)]),
        signal_query=QUERY,
        moves=sparse.csr_array(move),
        ending=ending,
        open_query=np.array([[True, True], [True, False], [False, True]])[STATE],
        open_action=open_action[STATE],
    )
    sizes = (6, 2), (3, 2), (6, 3, 2)
    return full, Stream(*(random.normal(size=size) / len(size) ** 2 for size in sizes))


def by_definition(full, reward):
    rows = np.vstack([full.moves.toarray(), full.start])
    ahead = np.zeros((6, 2))
    totals = []
    for _ in range(150):
        worth = (reward.by_action + full.criterion.discount * ahead)[:, None] + reward.by_signal
        total = np.zeros(13)
        for state in range(3):
            part = rows * (state == STATE)
            pair = list(STATE).index(state)
            cells = np.einsum("rp,ps,psa->rsa", part, full.says, worth)
            best = np.where(full.open_action[pair], cells, -np.inf).max(axis=2)
            asked = np.column_stack([best[:, 0], best[:, 1:].sum(axis=1)])
            asked += np.outer(part.sum(axis=1), reward.by_query[state])
            total += asked[:, full.open_query[pair]].max(axis=1)
        ahead = total[:-1].reshape(6, 2)
        totals.append(total[-1])
    return totals[-1] - totals[-2] if full.criterion.average else totals[-1]


@pytest.mark.parametrize("criterion", [Criterion(0.8), Criterion(1), Criterion(1, average=True)])
@pytest.mark.parametrize("seed", range(3))
def test_bounds_fall_from_full_information_to_the_definition(seed, criterion, route):
    full, reward = drawn(seed, criterion)
    bound = InformedBound(full)
    right = by_definition(full, reward)
    ceilings = list(bound.bounds(reward, Deadline()))
    found = [ceiling.bound for ceiling in ceilings]
    assert min(ceiling.work for ceiling in ceilings) >= bound.sweep_work > 0
    assert found == sorted(found, reverse=True)
    assert found[0] <= optimise(full, reward).bound
    assert found[-1] == pytest.approx(right, abs=1e-8)
    (hurried,) = bound.bounds(reward, Deadline(0))
    assert hurried.bound >= right - 1e-12


def guessing(move, ending):
    """Two pairs that look alike, and a third that is seen."""
    moves = sparse.csr_array(np.array(move, dtype=float))
    plain = Mdp.plain(
        Criterion(1), np.array([0.5, 0.5, 0]), moves, np.ones((3, 3), bool), np.array(ending, float)
    )
    return InformedBound(Mdp(**{**vars(plain), "state": np.array([0, 0, 1])}))


def last(bound, reward):
    return list(bound.bounds(Stream(np.array(reward, dtype=float)), Deadline()))[-1].bound


def test_a_guess_that_risks_a_dead_end_is_ruled_out(route):
    end = [0, 0, 0]
    trap = [0, 0, 1]
    bound = guessing([end, trap, end, trap, end, end, *[trap] * 3], [1, 0, 1, 0, 1, 1, 0, 0, 0])
    assert last(bound, [[5, 5, -2], [5, 5, -2], [0, 0, 0]]) == pytest.approx(-2)
    bound = guessing([end, trap, trap, trap, end, *[trap] * 4], [1, 0, 0, 0, 1, 0, 0, 0, 0])
    with pytest.raises(NoValueError, match="sure to end"):
        last(bound, np.ones((3, 3)) * [[1], [1], [0]])


def test_a_loop_that_gains_only_with_full_information_leaves_the_bound_finite():
    end = [0, 0, 0]
    again = [0.5, 0.5, 0]
    bound = guessing([again, again, end] * 3, [0, 0, 1] * 3)
    assert last(bound, [[1, -3, 2], [-3, 1, 2], [0, 0, 0]]) == pytest.approx(2)
    with pytest.raises(GainingLoopError):
        last(bound, [[4, -3, 2], [-3, 4, 2], [0, 0, 0]])
