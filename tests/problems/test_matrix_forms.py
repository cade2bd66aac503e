"""Arrays in the containers and classes that other libraries use."""

import numpy as np
import pytest
from scipy import sparse

import toc_opt

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass:PendingDeprecationWarning")

MOVES = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3))
REWARD = np.array([[1.0, 0], [0, 2], [3, 1]])


def optimum(reward):
    """The mean optimal value at discount 0.5, by value iteration."""
    values = np.zeros(3)
    for _ in range(60):
        values = (reward + 0.5 * (MOVES @ values).T).max(axis=1)
    return pytest.approx(values.mean())


def objects(matrices):
    array = np.empty(2, dtype=object)
    array[0], array[1] = matrices
    return array


CONTAINERS = {
    "tuple": tuple,
    "objects": objects,
    "dict": lambda matrices: dict(reversed(list(enumerate(matrices)))),
    "named": lambda matrices: dict(zip(["stay", "go"], matrices, strict=True)),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("matrix", [np.array, np.matrix, sparse.csr_matrix, sparse.coo_array])
def test_pymdptoolbox_takes_any_container_of_any_matrices(container, matrix):
    def held(arrays):
        return CONTAINERS[container](list(map(matrix, arrays)))

    by_transition = np.repeat(REWARD.T[:, :, None], 3, axis=2)
    for reward in (matrix(REWARD), held(by_transition)):
        problem = toc_opt.from_mdptoolbox(held(MOVES), reward, 0.5)
        assert toc_opt.solve(problem).value == optimum(REWARD)
    assert problem.actions == (("stay", "go") if container == "named" else ("0", "1"))


def test_rewards_by_action_go_by_their_keys():
    moves = {"stay": MOVES[0], "go": MOVES[1]}
    problem = toc_opt.from_mdptoolbox(moves, {"go": REWARD[:, 1], "stay": REWARD[:, 0]}, 0.5)
    assert toc_opt.solve(problem).value == optimum(REWARD)
    with pytest.raises(toc_opt.InputError, match="reward: the keys"):
        toc_opt.from_mdptoolbox(moves, {"go": REWARD[:, 1]}, 0.5)


def test_a_matrix_of_one_line_is_a_vector():
    by_state = toc_opt.from_mdptoolbox(MOVES, np.matrix(REWARD[:, 0]), 0.5)
    assert toc_opt.solve(by_state).value == optimum(REWARD[:, :1])

    action, state = np.indices((2, 3)).reshape(2, -1)
    arrays = map(np.matrix, (REWARD.T.ravel(), MOVES.reshape(6, 3)))
    by_pair = toc_opt.from_quantecon(*arrays, 0.5, state, action, start=np.matrix([1 / 3] * 3))
    assert toc_opt.solve(by_pair).value == optimum(REWARD)


@pytest.mark.parametrize("container", ["tuple", "objects", "dict", "named"])
@pytest.mark.parametrize("matrix", [np.matrix, sparse.csr_array])
def test_from_arrays_takes_matrices_along_the_first_axis(container, matrix):
    problem = toc_opt.from_arrays(
        discount=0.5,
        start=np.matrix([1 / 3] * 3),
        transition=CONTAINERS[container](list(map(matrix, MOVES))),
        reward=np.matrix(REWARD),
        axes={"transition": "action state next_state", "reward": "state action"},
    )
    assert toc_opt.solve(problem).value == optimum(REWARD)
