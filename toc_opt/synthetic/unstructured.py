"""Synthetic problems whose moves, rewards and advice are all drawn at random."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from toc_opt.problems.from_arrays import from_arrays
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray, Sparse


def _successors(
    random: np.random.Generator, origin: IntArray, states: int, count: int, band: int | None
) -> tuple[IntArray, FloatArray]:
    """Return distinct successors of each origin, and their probabilities."""
    width = states if band is None else min(2 * band + 1, states)
    count = min(count, width)
    offset = np.sort(
        random.integers(0, width - count + 1, (len(origin), count), dtype=np.int32)
    ) + np.arange(count, dtype=np.int32)
    lowest = np.clip(origin - width // 2, 0, states - width)
    return np.asarray(lowest[:, None] + offset), random.dirichlet(np.ones(count), len(origin))


def _matrix(columns: IntArray, weights: FloatArray, width: int) -> Sparse:
    rows = np.arange(len(weights) + 1) * weights[0].size
    return sparse.csr_array((weights.ravel(), columns.ravel(), rows), shape=(len(weights), width))


def _entries(weights: FloatArray, rows: Any, columns: Any, shape: tuple[int, int]) -> Sparse:
    """Return a matrix in coordinate form, which needs no memory for its many empty rows."""
    weights, rows, columns = (part.ravel() for part in np.broadcast_arrays(weights, rows, columns))
    return sparse.coo_array((weights, (rows, columns)), shape=shape)


def fresh(
    states: int,
    actions: int = 3,
    advice: int = 3,
    successors: int = 5,
    layout: Literal["random", "banded"] = "random",
    discount: float = 0.99,
    seed: int = 0,
) -> Problem:
    """Return a problem with fresh advice.

    Rewards are uniform on [0, 1] and all distributions are uniform on the simplex. Successors
    lie anywhere, which mixes fast, or within five states, which mixes slowly.
    """
    random = np.random.default_rng(seed)
    origin = np.repeat(np.arange(states, dtype=np.int32), advice * actions)
    arrives, weights = _successors(
        random, origin, states, successors, 5 if layout == "banded" else None
    )
    return from_arrays(
        name=f"fresh-{layout}-{states}",
        discount=discount,
        start=random.dirichlet(np.ones(states)),
        human=random.dirichlet(np.ones(advice), states),
        transition=_matrix(arrives, weights, states),
        reward=random.random((states, advice, actions)),
        axes={"transition": "state advice action next_state", "reward": "state advice action"},
    )


def sticky(
    states: int,
    actions: int = 3,
    successors: int = 3,
    stickiness: float = 0.7,
    discount: float = 0.95,
    seed: int = 0,
) -> Problem:
    """Return a problem whose advice repeats with probability `stickiness`, and is else fresh."""
    random = np.random.default_rng(seed)
    origin = np.repeat(np.arange(states), actions * actions)
    arrives, weights = _successors(random, origin, states, successors, None)
    human = random.dirichlet(np.ones(actions), states)
    same = np.eye(actions)[np.arange(len(origin)) // actions % actions]
    joint = weights[:, :, None] * (
        stickiness * same[:, None, :] + (1 - stickiness) * human[arrives]
    )
    rows = np.arange(len(origin))[:, None] * states + arrives
    return from_arrays(
        name=f"sticky-{states}x{actions}",
        discount=discount,
        start=random.dirichlet(np.ones(states)),
        human=human,
        transition=_entries(
            joint, rows[:, :, None], np.arange(actions), (len(origin) * states, actions)
        ),
        reward=random.random((states, actions, actions)),
        axes={
            "transition": "state advice action next_state next_advice",
            "reward": "state advice action",
        },
    )


def latent(
    states: int,
    actions: int = 2,
    hidden: int = 2,
    successors: int = 2,
    discount: float = 0.95,
    seed: int = 0,
) -> Problem:
    """Return a problem whose hidden value persists, with noisy advice."""
    random = np.random.default_rng(seed)
    origin = np.repeat(np.arange(states), hidden * actions)
    arrives, weights = _successors(random, origin, states * hidden, successors, None)
    rows = np.arange(len(origin))[:, None] * states + arrives // hidden
    return from_arrays(
        name=f"latent-{states}x{actions}",
        discount=discount,
        start=random.dirichlet(np.ones(states * hidden)).reshape(states, hidden),
        human=random.dirichlet(np.full(actions, 0.5), (states, hidden)),
        transition=_entries(weights, rows, arrives % hidden, (len(origin) * states, hidden)),
        reward=random.random((states, hidden, actions)),
        axes={
            "start": "state hidden",
            "human": "state hidden advice",
            "transition": "state hidden action next_state next_hidden",
            "reward": "state hidden action",
        },
    )
