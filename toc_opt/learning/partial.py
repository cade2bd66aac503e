"""Worst and best cases, where a log identifies only some cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from toc_opt.errors import InputError
from toc_opt.learning.audit import fitter_for, identified
from toc_opt.learning.log import read_log
from toc_opt.support.arrays import FloatArray, csr
from toc_opt.support.validation import checked_number

_MOST_SWEEPS = 3000


def value_range(
    source: Any,
    discount: float,
    rewards: tuple[float, float],
    budget: float = 1.0,
    *,
    randomised: bool = False,
    terminal: Sequence[Any] = (),
    columns: Mapping[str, str] | None = None,
    factors: Sequence[str] = (),
    human: str | None = None,
    pool_humans: bool = False,
) -> tuple[float, float]:
    """Return the least and the most that the optimal value can be, given the log.

    What is not identified may earn anything within `rewards` and lead anywhere. The range assumes
    fresh advice and takes the identified cells at their estimates.

    Parameters
    ----------
    source, randomised, terminal, columns, factors, human, pool_humans
        As for `estimate`.
    discount : float
        Below 1.
    rewards : (float, float)
        The least and the most that one step can earn.
    budget : float
        The largest share of steps with an ask.
    """
    discount, budget = (
        checked_number("discount", discount, 0, 1),
        checked_number("budget", budget, 0, 1),
    )
    low = checked_number("the least reward", rewards[0])
    high = checked_number("the greatest reward", rewards[1], low)
    if discount == 1:
        raise InputError(
            "bounds need a discount below 1: an unseen action might never end the episode"
        )
    log = read_log(
        source,
        terminal=terminal,
        columns=columns,
        factors=factors,
        randomised=randomised,
        human=human,
        pool_humans=pool_humans,
    )
    fitter = fitter_for(log)
    counts, known = fitter.counts, identified(fitter, log.experiments)
    means = counts.reward[counts.count > 0] / counts.weight[counts.count > 0]
    if (outside := np.abs(means - np.clip(means, low, high)) > 1e-9 * (high - low)).any():
        raise InputError(
            f"the log has rewards such as {means[outside][0]:g}, outside the range {low:g} "
            f"to {high:g}"
        )
    # Only steps with an ask are used: the others say nothing of single cells.
    states, actions, pair = len(counts.states), len(counts.actions), fitter.pair
    _, moves, reward = fitter.outcomes(
        counts, pair >= 0, pair * actions + counts.action, known.size
    )
    draw = csr(
        fitter.by_pair(counts.count), fitter.pair_state, np.arange(len(known)), (states, len(known))
    )
    start, moves = (
        np.bincount(counts.state, counts.starts, states) / counts.starts.sum(),
        moves[:, :states],
    )
    silent = fitter.lookup[:states, -1] >= 0

    def worth(best: bool, price: float) -> float:
        """Iterate from a safe side, so that stopping early only widens the range."""
        pick, edge = (max, high + price * budget) if best else (min, low)
        values = np.full(states, (pick(edge, 0) if counts.terminal else edge) / (1 - discount))
        for _ in range(_MOST_SWEEPS):
            anywhere = (
                pick(pick(values.max(), values.min()), 0)
                if counts.terminal
                else pick(values.max(), values.min())
            )
            seen = (reward + price * budget + discount * (moves @ values)).reshape(known.shape)
            cells: FloatArray = known * seen + (1 - known) * (edge + discount * anywhere)
            alone, asking = (draw @ cells).max(axis=1), draw @ cells.max(axis=1)
            if best:  # where nobody asked, the advice might be anything
                update = np.maximum(
                    alone, np.where(silent, edge + discount * anywhere, asking) - price
                )
            else:  # asking at one rate everywhere keeps the budget in any world
                update = budget * asking + (1 - budget) * alone
            change, values = np.abs(update - values).max(), update
            if change <= 1e-9 * (1 - discount) * np.abs(values).max():
                break
        return float(start @ values)

    # Every price on asks gives an upper bound, so the search need not be exact.
    search = minimize_scalar(
        lambda price: worth(True, price),
        bounds=(0, (high - low) / (1 - discount) + 1e-12),
        options={"maxiter": 25},
    )
    return worth(False, 0.0), min(float(search.fun), worth(True, 0.0))
