"""Synthetic problems with the structure that real ones have: grids, queues, products and chains.

Each starts in its first state, and its rewards are minus the costs described. It has two hidden
values, equally likely, and a human who names the hidden value rightly nine times in ten.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError
from toc_opt.problems.from_arrays import from_arrays
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, scale_rows
from toc_opt.support.validation import checked_number

HIDDEN_VALUES = 2
ADVICE_GIVEN_HIDDEN = np.array([[0.9, 0.1], [0.1, 0.9]])
LEAST_SIDE = 2  # with one place along a side, there is nowhere to move


def grid(
    states: int,
    *,
    discount: float = 0.999,
    seed: int = 0,
    shuffle: bool = False,
    persistence: float = 0.0,
) -> Problem:
    """Return a synthetic walk over a square of rough ground, to the far corner.

    The actions go down, right, up and left. A step goes the way chosen with chance 0.6, the
    opposite way with 0.1, and with the hidden wind, down or right, with 0.3. It costs 10 from a
    fifth of the cells and 1 from the others. The goal costs nothing and is never left.

    Parameters
    ----------
    states : int
        The number of cells, whose root is rounded to give the side. They are numbered row by row.
    discount : float
        Below 1, the budget is 0.05. At 1 the goal is terminal, and `max_asks` is half the side.
    seed : int
        Chooses the rough cells, and the shuffled numbers.
    shuffle : bool
        Whether to number the states at random, so that their order shows nothing of the structure.
    persistence : float
        The chance that the hidden value carries over to the next step. Otherwise it is drawn
        afresh, so 0 gives a fresh problem.
    """
    side = _side(states, dimensions=2)
    cells = side * side
    goal = cells - 1
    row, column = np.divmod(np.arange(cells), side)
    down = np.minimum(row + 1, side - 1) * side + column
    right = row * side + np.minimum(column + 1, side - 1)
    up = np.maximum(row - 1, 0) * side + column
    left = row * side + np.maximum(column - 1, 0)
    up[goal] = goal
    left[goal] = goal
    ways = [(down, up), (right, left), (up, down), (left, right)]
    moves = [
        [_move([chosen, wind, opposite], [0.6, 0.3, 0.1]) for chosen, opposite in ways]
        for wind in (down, right)
    ]

    is_rough = np.random.default_rng(seed).random(cells) < 0.2
    cost = np.where(is_rough, 10.0, 1.0)
    cost[goal] = 0
    limit = {"max_asks": side / 2} if discount == 1 else {"budget": 0.05}
    return _problem(
        "grid",
        moves,
        cost[:, None, None],
        {"discount": discount, **limit},
        terminal=[goal] if discount == 1 else [],
        seed=seed,
        shuffle=shuffle,
        persistence=persistence,
    )


def queue(
    states: int, *, seed: int = 0, shuffle: bool = False, persistence: float = 0.0
) -> Problem:
    """Return a synthetic server that tends two queues in a row, under the long-run average.

    A job joins the first queue with chance 0.2. Otherwise the queue that the action names may
    finish one: with chance 0.7 if the hidden value names it too, and 0.3 if not. Jobs go from the
    first queue to the second, and none enters a full one. A step costs 1 for each job in the
    first, and between 1.2 and 2 for each in the second. The budget is 0.2.

    Parameters
    ----------
    states : int
        The number of pairs of lengths, whose root is rounded to give the lengths of one queue.
    seed : int
        Chooses the cost of the second queue, and the shuffled numbers.
    shuffle, persistence
        As in `grid`.
    """
    side = _side(states, dimensions=2)
    unchanged = np.arange(side * side)
    first, second = np.divmod(unchanged, side)
    joined = np.where(first < side - 1, unchanged + side, unchanged)
    can_pass_on = (first > 0) & (second < side - 1)
    passed_on = np.where(can_pass_on, unchanged - side + 1, unchanged)
    departed = np.where(second > 0, unchanged - 1, unchanged)

    def serve(finished: IntArray, rate: float) -> Sparse:
        return _move([joined, finished, unchanged], [0.2, rate, 0.8 - rate])

    moves = [
        [serve(passed_on, rate=0.7), serve(departed, rate=0.3)],
        [serve(passed_on, rate=0.3), serve(departed, rate=0.7)],
    ]
    cost = first + np.random.default_rng(seed).uniform(1.2, 2) * second
    return _problem(
        "queue",
        moves,
        cost[:, None, None],
        {"average": True, "budget": 0.2},
        seed=seed,
        shuffle=shuffle,
        persistence=persistence,
    )


def maintenance(
    states: int, *, parts: int = 3, seed: int = 0, shuffle: bool = False, persistence: float = 0.0
) -> Problem:
    """Return a synthetic machine whose parts wear side by side.

    The first action runs it, and each part wears by a level with a chance of its own, between 0.1
    and 0.4. The second replaces the most worn part. A step costs the sum over the parts of
    ``(level / levels) ** 2``. Replacing adds ``0.1 * levels``, or ``0.5 * levels`` when the hidden
    load is high. The discount is 0.999 and the budget 0.02.

    Parameters
    ----------
    states : int
        About ``levels ** parts``: its root is rounded to give the number of levels.
    parts : int
        Running has up to ``2 ** parts`` outcomes.
    seed : int
        Chooses the chances of wear, and the shuffled numbers.
    shuffle, persistence
        As in `grid`.
    """
    if not isinstance(parts, int | np.integer) or parts < 1:
        raise InputError(f"parts must be a whole number of at least 1, not {parts!r}")
    levels = _side(states, dimensions=parts)
    unchanged = np.arange(levels)
    worn = np.minimum(unchanged + 1, levels - 1)
    run = sparse.csr_array([[1.0]])
    for chance in np.random.default_rng(seed).uniform(0.1, 0.4, parts):
        wear = _move([worn, unchanged], [chance, 1 - chance])
        run = sparse.kron(run, wear, format="csr")

    state = np.arange(levels**parts)
    place_value = levels ** np.arange(parts)[::-1]
    level = state[:, None] // place_value % levels
    worst_part = level.argmax(axis=1)
    replaced = state - level[state, worst_part] * place_value[worst_part]
    replace = _move([replaced], [1.0])

    loss = ((level / levels) ** 2).sum(axis=1)
    stoppage = np.array([[0, 0.1], [0, 0.5]]) * levels
    return _problem(
        "maintenance",
        [[run, replace]] * HIDDEN_VALUES,
        loss[:, None, None] + stoppage,
        {"discount": 0.999, "budget": 0.02},
        seed=seed,
        shuffle=shuffle,
        persistence=persistence,
    )


def chain(
    states: int, *, seed: int = 0, shuffle: bool = False, persistence: float = 0.0
) -> Problem:
    """Return a synthetic part that ages along a long line, and can be renewed.

    The first action runs it, and its age changes by +1, +2 or -1 with chances 0.6, 0.3 and 0.1.
    The second renews it. A step costs ``age / states``, times a factor between 0.5 and 1.5 for
    that age. Renewing adds ``0.01 * states`` or ``0.05 * states``, by the hidden value. The
    discount is 0.9999 and the budget ``1 / states``.

    Parameters
    ----------
    states : int
        The number of ages.
    seed : int
        Chooses the factors of the cost, and the shuffled numbers.
    shuffle, persistence
        As in `grid`.
    """
    ages = _side(states, dimensions=1)
    age = np.arange(ages)
    later_ages = [np.clip(age + change, 0, ages - 1) for change in (1, 2, -1)]
    run = _move(later_ages, [0.6, 0.3, 0.1])
    renew = _move([np.zeros_like(age)], [1.0])

    loss = age / ages * np.random.default_rng(seed).uniform(0.5, 1.5, ages)
    renewal = np.array([[0, 0.01], [0, 0.05]]) * ages
    return _problem(
        "chain",
        [[run, renew]] * HIDDEN_VALUES,
        loss[:, None, None] + renewal,
        {"discount": 0.9999, "budget": 1 / ages},
        seed=seed,
        shuffle=shuffle,
        persistence=persistence,
    )


def _side(states: int, *, dimensions: int) -> int:
    """Return the side of a cube that has about so many states."""
    side: int = round(max(states, 0) ** (1 / dimensions))
    if side < LEAST_SIDE:
        raise InputError(f"states must be at least {LEAST_SIDE**dimensions:,}, not {states!r}")
    return side


def _move(targets: Sequence[IntArray], chances: Sequence[float]) -> Sparse:
    """Return the matrix that takes each state s to ``targets[k][s]`` with ``chances[k]``."""
    states = len(targets[0])
    origin = np.arange(states)[:, None]
    return csr(np.array(chances), origin, np.column_stack(targets), (states, states))


def _stacked(moves: Sequence[Sequence[Sparse]], order: IntArray) -> Sparse:
    """Return rows by state, hidden value and action, in which state ``order[i]`` is number i."""
    blocks = [move for by_action in moves for move in by_action]
    rows = order[:, None] + len(order) * np.arange(len(blocks))
    return sparse.vstack(blocks, format="csr")[rows.ravel()][:, order]


def _with_next_hidden(transition: Sparse, actions: int, persistence: float) -> Sparse:
    """Split each row by the next hidden value: ``P(h' | h) = p [h' = h] + (1 - p) / 2``."""
    carry_over = persistence * np.eye(HIDDEN_VALUES) + (1 - persistence) / HIDDEN_VALUES
    rows = np.arange(transition.shape[0])
    hidden = rows // actions % HIDDEN_VALUES
    return scale_rows(transition[rows.repeat(HIDDEN_VALUES)], carry_over[hidden].ravel())


def _problem(
    family: str,
    moves: Sequence[Sequence[Sparse]],
    cost: FloatArray,
    options: dict[str, Any],
    *,
    terminal: Sequence[int] = (),
    seed: int,
    shuffle: bool,
    persistence: float,
) -> Problem:
    """Return the problem with ``moves[hidden][action]`` and ``cost[state, hidden, action]``."""
    checked_number("persistence", persistence, 0, 1)
    states = len(cost)
    actions = len(moves[0])
    order = np.arange(states)
    if shuffle:
        # A stream of its own keeps the numbers independent of the costs.
        np.random.default_rng([seed, 1]).shuffle(order)

    transition = _stacked(moves, order)
    transition_axes = "state hidden action next_state"
    if persistence > 0:
        transition = _with_next_hidden(transition, actions, persistence)
        transition_axes = "state hidden action next_hidden next_state"
    return from_arrays(
        name=f"{family}-{states}",
        start=order == 0,
        hidden=np.full((states, HIDDEN_VALUES), 1 / HIDDEN_VALUES),
        human=np.broadcast_to(ADVICE_GIVEN_HIDDEN, (states, *ADVICE_GIVEN_HIDDEN.shape)),
        transition=transition,
        reward=np.broadcast_to(-cost[order], (states, HIDDEN_VALUES, actions)),
        terminal=np.flatnonzero(np.isin(order, terminal)).tolist(),
        axes={
            "human": "state hidden advice",
            "transition": transition_axes,
            "reward": "state hidden action",
        },
        **options,
    )
