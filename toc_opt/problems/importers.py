"""Plain MDPs in the forms of pymdptoolbox, QuantEcon and Gymnasium."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError, missing_extra
from toc_opt.problems.build import from_frames
from toc_opt.problems.from_arrays import axis_labels, numbers_in
from toc_opt.problems.indexing import PairIndex
from toc_opt.problems.option_reading import check_keys, forbidden_actions
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, entry_rows, row_sums
from toc_opt.tables.table import Labels, Table

END = "end"
"""The terminal state of a Gymnasium environment."""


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
    transitions : array of shape (A, S, S), or a sequence of A matrices, dense or sparse
    reward : array of shape (S,), (S, A) or (A, S, S), or a sequence of A matrices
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
    moves = _stacked("transitions", transitions)
    states = moves.shape[1]
    actions = moves.shape[0] // states
    if _holds_matrices(reward):
        paid = _stacked("reward", reward)
        if paid.shape != moves.shape:
            raise InputError(f"reward: expected {actions} matrices of {states} by {states}")
        rows = entry_rows(moves)
        each = moves.data * paid[rows, moves.indices]  # what cannot happen counts for nothing
        mean = np.bincount(rows, each, moves.shape[0]).astype(float)
    else:
        given = _dense("reward", reward)
        if given.shape not in ((states,), (states, actions)):
            raise InputError(
                f"reward: the shape is {given.shape}; expected {(states,)}, {(states, actions)} "
                f"or {(actions, states, states)}"
            )
        mean = np.broadcast_to(given.T, (actions, states)).ravel()
    action, state = np.divmod(np.arange(moves.shape[0]), states)
    return _problem(state, action, moves, mean, start, labels, parts | {"discount": discount})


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
    if Q is None:
        if not hasattr(R, "Q"):
            raise InputError("give a DiscreteDP, or its arrays R and Q")
        beta = R.beta if beta is None and not parts.get("average") else beta
        R, Q, s_indices, a_indices = R.R, R.Q, R.s_indices, R.a_indices
    reward, moves = _dense("R", R), numbers_in("Q", Q)
    if not reward.size:
        raise InputError("R is empty")
    if s_indices is None and a_indices is None:
        if reward.ndim != 2 or moves.shape != (*reward.shape, len(reward)):
            raise InputError(
                f"R has shape {reward.shape} and Q {moves.shape}; expected (S, A) and (S, A, S), "
                "or else s_indices and a_indices"
            )
        state, action = np.indices(reward.shape).reshape(2, -1)
        moves = moves.reshape(reward.size, -1)
    else:
        if reward.ndim != 1 or moves.ndim != 2 or moves.shape[0] != len(reward):
            raise InputError(
                f"R has shape {reward.shape} and Q {moves.shape}; expected (L,) and (L, S) for "
                "L state-action pairs"
            )
        state = _positions("s_indices", s_indices, len(reward), moves.shape[1])
        action = _positions("a_indices", a_indices, len(reward), 10**6)
    parts = {"discount": beta} | parts
    moves = sparse.csr_array(moves, copy=True)
    moves.sum_duplicates()
    return _problem(state, action, moves, reward.ravel(), start, labels, parts)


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
        env = _made(env)
    env = getattr(env, "unwrapped", env)
    if not isinstance(getattr(env, "P", None), Mapping):
        raise InputError(f"{type(env).__name__} does not list its transitions in a table P")
    if getattr(env, "fickle_passenger", False):
        raise InputError("the table P of Taxi leaves out what a fickle passenger does")
    start = getattr(env, "initial_state_distrib", None) if start is None else start
    if start is None:
        raise InputError(f"{type(env).__name__} has no initial_state_distrib; give start")
    states = len(env.P)
    try:
        pairs = [(state, action) for state in range(states) for action in env.P[state]]
        outcomes = [
            (row, chance, then, reward, ended)
            for row, (state, action) in enumerate(pairs)
            for chance, then, reward, ended in env.P[state][action]
            if chance
        ]
        row, chance, then, reward, ended = np.array(outcomes, dtype=float).T
    except (KeyError, TypeError, ValueError):
        raise InputError(
            "P[state][action] is not a list of (probability, next state, reward, terminated) for "
            "each state from 0"
        ) from None
    target = _positions("P: the next states", np.where(ended, 0, then), len(then), states)
    cells = row.astype(int), np.where(ended, states, target)
    moves = sparse.csr_array((chance, cells), shape=(len(pairs), states + int(ended.any())))
    state, action = np.array(pairs).T
    mean = np.bincount(cells[0], chance * reward, len(pairs)).astype(float)
    name = getattr(getattr(env, "spec", None), "id", type(env).__name__)
    parts = {"name": name, "discount": discount} | parts
    return _problem(state, action, moves, mean, start, labels, parts, (END,) * int(ended.any()))


def _made(name: str) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise missing_extra("Gymnasium", "gym") from None
    try:
        return gymnasium.make(name)
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot make {name!r}: {error}") from None


def _dense(key: str, given: Any) -> FloatArray:
    array = numbers_in(key, given)
    return np.asarray(array.toarray() if sparse.issparse(array) else array, dtype=float)


def _holds_matrices(given: Any) -> bool:
    if sparse.issparse(given) or not isinstance(given, list | tuple | np.ndarray):
        return False
    return getattr(given, "ndim", 1) > 0 and len(given) > 0 and np.ndim(given[0]) == 2


def _stacked(key: str, given: Any) -> Sparse:
    """Return a square matrix for each action as one matrix, with the first action's rows first."""
    matrices = [numbers_in(key, matrix) for matrix in given] if _holds_matrices(given) else []
    shapes = list(dict.fromkeys(matrix.shape for matrix in matrices))
    if len(shapes) != 1 or shapes[0][0] != shapes[0][1] or not shapes[0][0]:
        raise InputError(
            f"{key}: expected a square matrix for each action, all of one size"
            + f"; the shapes are {', '.join(map(str, shapes))}" * bool(shapes)
        )
    stacked = sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
    stacked.sum_duplicates()
    stacked.eliminate_zeros()
    return stacked


def _positions(key: str, given: Any, count: int, below: int) -> IntArray:
    values = _dense(key, given)
    if values.shape != (count,) or not ((values >= 0) & (values < below)).all() or any(values % 1):
        raise InputError(f"{key}: expected {count:,} whole numbers from 0 to {below - 1:,}")
    return values.astype(np.int64)


def _start(start: Any, states: int) -> FloatArray:
    if start is None:
        return np.full(states, 1 / states)
    if isinstance(start, Integral) and 0 <= int(start) < states:
        return np.bincount([int(start)], minlength=states).astype(float)
    if (chances := _dense("start", start)).shape != (states,) or not np.isfinite(chances).all():
        raise InputError(f"start: expected a position below {states}, or {states} probabilities")
    return chances


def _problem(
    state: IntArray,
    action: IntArray,
    moves: Sparse,
    reward: FloatArray,
    start: Any,
    labels: Mapping[str, Sequence[Any]] | None,
    parts: dict[str, Any],
    ends: tuple[str, ...] = (),
) -> Problem:
    """Return the problem with a row of `moves`, over the states and `ends`, for each pair."""
    check_keys("labels", labels or {}, ("state", "action"))
    check_size("states times actions", moves.shape[1] * (int(action.max()) + 1))
    names = axis_labels(labels or {})
    for axis, size in (("state", moves.shape[1] - len(ends)), ("action", int(action.max()) + 1)):
        if axis not in names:
            names[axis] = tuple(map(str, range(size)))
        if len(names[axis]) != size:
            raise InputError(f"labels: {len(names[axis])} are given for {size} {axis}s")
    states, actions = names["state"], names["action"]
    if {*ends} & {*states}:
        raise InputError(f"labels: {END!r} is the name of the terminal state; choose another")
    kept = np.lexsort((state, action))
    kept = kept[reward[kept] != -np.inf]
    state = state[kept].astype(np.int32)
    action = action[kept].astype(np.int32)
    reward = reward[kept]
    if not np.array_equal(kept, np.arange(moves.shape[0])):
        moves = moves[kept]
    pairs = {"state": Labels(state, states), "action": Labels(action, actions)}
    rewards = Table("reward", pairs, {"reward": reward})
    rewards.refuse(~np.isfinite(row_sums(moves)), "a transition probability is not finite")
    rewards.refuse(~np.isfinite(reward), "is not finite", "reward")
    rewards.refuse(row_sums(abs(moves)) == 0, "there are no transitions")
    allowed = np.zeros((len(states), len(actions)), dtype=bool)
    allowed[state, action] = True
    terminal = [*ends, *parts.pop("terminal", ())]
    row = entry_rows(moves)
    if parts["discount"] == 1 and not (terminal or parts.get("horizon")):
        leaving = state[row[(moves.indices != state[row]) & (moves.data != 0)]]
        busy = np.bincount(np.append(leaving, state[reward != 0]), minlength=len(states)) > 0
        terminal = Labels(np.flatnonzero(~busy & allowed.any(axis=1)), states).tolist()
    every = Labels(np.arange(len(states)), states)
    going = every.positions(Labels.of(terminal).names) < 0
    if (stuck := going & ~allowed.any(axis=1)).any():
        raise InputError(f"no action is allowed in state {states[int(stuck.argmax())]!r}")
    barred = np.nonzero(~allowed & going[:, None] & allowed[going].any(axis=0))
    forbidden = {"state": Labels(barred[0], states), "action": Labels(barred[1], actions)}
    transition = {name: column[row] for name, column in pairs.items()}
    transition["next_state"] = Labels(moves.indices, (*states, *ends))
    del row  # as long as the transitions, and building needs the room
    more = parts.pop("forbidden", None)
    problem = from_frames(
        start=Table("start", {"state": every}, {"probability": _start(start, len(states))}),
        transition=Table("transition", transition, {"probability": moves.data}),
        reward=rewards,
        terminal=terminal,
        forbidden=Table("forbidden", forbidden, {}) if len(barred[0]) else more,
        **parts,
    )
    if more is None or not len(barred[0]):
        return problem
    both = ~problem.allowed | forbidden_actions(PairIndex.of(problem), more)
    return replace(problem, rules=replace(problem.rules, forbidden=both))
