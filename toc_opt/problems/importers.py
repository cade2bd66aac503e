"""Plain MDPs in the forms of pymdptoolbox, QuantEcon and Gymnasium."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError, missing_extra
from toc_opt.problems.from_arrays import (
    as_vector,
    by_key,
    dense_numbers_in,
    keys_in_order,
    numbers_in,
)
from toc_opt.problems.plain_mdp import PlainMdp, problem_of
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, entry_rows

END = "end"
"""The terminal state of a Gymnasium environment."""

_MOST_ACTIONS = 10**6
"""A larger position among the actions is taken for a mistake, since each needs a label."""


def from_mdptoolbox(
    transitions: Any,
    reward: Any,
    discount: float | None = None,
    *,
    start: Any = None,
    labels: Mapping[str, Sequence[Any]] | None = None,
    **parts: Any,
) -> Problem:
    """Build a problem from the arguments of pymdptoolbox's solvers, for S states and A actions.

    Parameters
    ----------
    transitions : array of shape (A, S, S), or A matrices, dense or sparse
        They may be in a list, a tuple, an array of objects, or a dict by action. The keys of a
        dict label the actions, unless they are 0, 1, ...
    reward : array of shape (S,), (S, A) or (A, S, S), or A matrices
        By state, by state and action, or by transition. -inf marks what is not allowed.
    discount : float
        Give it, or the option ``average=True``. At 1, with no horizon, the states that are never
        left and earn nothing are terminal.
    start : int or array of shape (S,), optional
        The position of the first state, or the probability of each. By default all are equal.
    labels : mapping, optional
        The labels along "state" and "action". They default to 0, 1, ...
    **parts
        Other arguments of `from_frames`, such as a `human` table or a `horizon`.
    """
    if isinstance(transitions, Mapping):
        keys = keys_in_order(transitions)
        labels = {"action": keys, **(labels or {})}
        transitions = by_key("transitions", transitions, keys)
    else:
        keys = list(range(len(transitions))) if _holds_matrices(transitions) else []
    moves = _stacked("transitions", transitions)
    if isinstance(reward, Mapping):
        reward = by_key("reward", reward, keys)
        if not _holds_matrices(reward):
            reward = dense_numbers_in("reward", reward).T
    states = moves.shape[1]
    action, state = np.divmod(np.arange(moves.shape[0]), states)
    mdp = PlainMdp(state, action, moves, _mean_rewards(reward, moves))
    return problem_of(mdp, start, labels, {**parts, "discount": discount})


def _mean_rewards(reward: Any, moves: Sparse) -> FloatArray:
    """Return the reward of each row of the stacked moves, from any of pymdptoolbox's forms."""
    states = moves.shape[1]
    actions = moves.shape[0] // states
    if _holds_matrices(reward):
        by_transition = _stacked("reward", reward)
        if by_transition.shape != moves.shape:
            raise InputError(f"reward: expected {actions} matrices of {states} by {states}")
        rows = entry_rows(moves)
        earned = moves.data * by_transition[rows, moves.indices]  # only of what can happen
        return np.bincount(rows, earned, moves.shape[0]).astype(float)
    given = as_vector(dense_numbers_in("reward", reward), states)
    if given.shape not in ((states,), (states, actions)):
        raise InputError(
            f"reward: the shape is {given.shape}; expected {(states,)}, {(states, actions)} "
            f"or {(actions, states, states)}"
        )
    return np.broadcast_to(given.T, (actions, states)).ravel()


def from_quantecon(
    R: Any,
    Q: Any = None,
    beta: float | None = None,
    s_indices: Any = None,
    a_indices: Any = None,
    *,
    start: Any = None,
    labels: Mapping[str, Sequence[Any]] | None = None,
    **parts: Any,
) -> Problem:
    """Build a problem from QuantEcon's `DiscreteDP` or its arguments, for S states and A actions.

    An action is not allowed in a state where its reward is -inf, or where the pair is not listed.

    Parameters
    ----------
    R : DiscreteDP, or array of shape (S, A), or of shape (L,) for L state-action pairs
        The rewards.
    Q : array of shape (S, A, S), or a dense or sparse matrix of shape (L, S)
        The transition probabilities.
    beta : float
        The discount.
    s_indices, a_indices : array of shape (L,), optional
        The state and the action of each pair.
    start, labels, **parts
        As for `from_mdptoolbox`.
    """
    if Q is not None:
        mdp = _quantecon_mdp(R, Q, s_indices, a_indices)
    elif hasattr(R, "Q"):
        ddp = R
        mdp = _quantecon_mdp(ddp.R, ddp.Q, ddp.s_indices, ddp.a_indices)
        if beta is None and not parts.get("average"):
            beta = ddp.beta
    else:
        raise InputError("give a DiscreteDP, or its arrays R and Q")
    return problem_of(mdp, start, labels, {"discount": beta, **parts})


def _quantecon_mdp(R: Any, Q: Any, s_indices: Any, a_indices: Any) -> PlainMdp:
    reward = dense_numbers_in("R", R)
    moves = numbers_in("Q", Q)
    if s_indices is not None:
        reward = as_vector(reward, reward.size)
    if not reward.size:
        raise InputError("R is empty")
    shapes = f"R has shape {reward.shape} and Q {moves.shape}"
    if s_indices is None and a_indices is None:
        if reward.ndim != 2 or moves.shape != (*reward.shape, len(reward)):
            raise InputError(
                f"{shapes}; expected (S, A) and (S, A, S), or else s_indices and a_indices"
            )
        state, action = np.indices(reward.shape).reshape(2, -1)
        moves = moves.reshape(reward.size, -1)
    else:
        if reward.ndim != 1 or moves.ndim != 2 or moves.shape[0] != len(reward):
            raise InputError(f"{shapes}; expected (L,) and (L, S) for L state-action pairs")
        state = _positions("s_indices", s_indices, count=len(reward), below=moves.shape[1])
        action = _positions("a_indices", a_indices, count=len(reward), below=_MOST_ACTIONS)
    moves = sparse.csr_array(moves, copy=True)
    moves.sum_duplicates()
    return PlainMdp(state, action, moves, reward.ravel())


def from_gymnasium(
    env: Any,
    discount: float | None = None,
    *,
    start: Any = None,
    labels: Mapping[str, Sequence[Any]] | None = None,
    **parts: Any,
) -> Problem:
    """Build a problem from a toy-text environment, such as FrozenLake, CliffWalking or Taxi.

    It reads the table ``env.unwrapped.P``, so wrappers play no part: for a time limit, give a
    `horizon`. States are the observations, and a step that terminates leads to the state "end".

    Parameters
    ----------
    env : gymnasium.Env, or the id of one
    discount : float
    start : int or array, optional
        By default, the environment's `initial_state_distrib`.
    labels, **parts
        As for `from_mdptoolbox`.
    """
    if isinstance(env, str):
        env = _environment_named(env)
    env = getattr(env, "unwrapped", env)
    kind = type(env).__name__
    if not isinstance(getattr(env, "P", None), Mapping):
        raise InputError(f"{kind} does not list its transitions in a table P")
    if getattr(env, "fickle_passenger", False):
        raise InputError("the table P of Taxi leaves out what a fickle passenger does")
    if start is None:
        start = getattr(env, "initial_state_distrib", None)
    if start is None:
        raise InputError(f"{kind} has no initial_state_distrib; give start")
    spec = getattr(env, "spec", None)
    defaults = {"name": getattr(spec, "id", kind), "discount": discount}
    return problem_of(_gymnasium_mdp(env.P), start, labels, defaults | parts)


def _gymnasium_mdp(table: Mapping[int, Any]) -> PlainMdp:
    states = len(table)
    try:
        choices = [(state, action) for state in range(states) for action in table[state]]
        outcomes = [
            (row, chance, next_state, reward, terminated)
            for row, (state, action) in enumerate(choices)
            for chance, next_state, reward, terminated in table[state][action]
            if chance
        ]
        row, chance, next_state, reward, terminated = np.array(outcomes, dtype=float).T
    except (KeyError, TypeError, ValueError):
        raise InputError(
            "P[state][action] is not a list of (probability, next state, reward, terminated) for "
            "each state from 0"
        ) from None
    row = row.astype(int)
    unless_terminated = np.where(terminated, 0, next_state)
    target = _positions("P: the next states", unless_terminated, count=len(row), below=states)
    target = np.where(terminated, states, target)
    ends = (END,) if terminated.any() else ()
    moves = sparse.csr_array((chance, (row, target)), shape=(len(choices), states + len(ends)))
    mean_reward = np.bincount(row, chance * reward, len(choices)).astype(float)
    state, action = np.array(choices).T
    return PlainMdp(state, action, moves, mean_reward, ends=ends)


def _environment_named(name: str) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise missing_extra("Gymnasium", "gym") from None
    try:
        return gymnasium.make(name)
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot make {name!r}: {error}") from None


def _holds_matrices(given: Any) -> bool:
    if not isinstance(given, list | tuple | np.ndarray):
        return False
    # A row of an np.matrix has two axes, but is no matrix of an action.
    is_one_array = isinstance(given, np.matrix) or getattr(given, "ndim", 1) == 0
    return not is_one_array and len(given) > 0 and np.ndim(given[0]) == 2


def _stacked(key: str, given: Any) -> Sparse:
    """Return a square matrix for each action as one matrix, with the first action's rows first."""
    expected = f"{key}: expected a square matrix for each action, all of one size"
    if not _holds_matrices(given):
        raise InputError(expected)
    matrices = [numbers_in(key, matrix) for matrix in given]
    shapes = list(dict.fromkeys(matrix.shape for matrix in matrices))
    states = shapes[0][0]
    if states == 0 or shapes != [(states, states)]:
        raise InputError(f"{expected}; the shapes are {', '.join(map(str, shapes))}")
    stacked = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    stacked.sum_duplicates()
    stacked.eliminate_zeros()
    return stacked


def _positions(key: str, given: Any, *, count: int, below: int) -> IntArray:
    values: FloatArray = as_vector(dense_numbers_in(key, given), count)
    in_range = (values >= 0) & (values < below)
    if values.shape != (count,) or not in_range.all() or (values % 1).any():
        raise InputError(f"{key}: expected {count:,} whole numbers from 0 to {below - 1:,}")
    return values.astype(np.int64)
