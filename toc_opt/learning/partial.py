"""Worst and best cases, where a log identifies only some cells."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from toc_opt.errors import InputError
from toc_opt.learning.ask_effects import ask_effect
from toc_opt.learning.audit import fitter_for, identified
from toc_opt.learning.counts import Counts
from toc_opt.learning.log import Log, read_log
from toc_opt.support.arrays import FloatArray, csr
from toc_opt.support.validation import checked_number

_MOST_SWEEPS = 3000
_MOST_PRICES = 25

_SETTLED = 1e-9
"""The relative error at which value iteration stops."""

_MEAN_ROUNDING = 1e-9
"""How far outside the range of rewards a mean may be, as a share of that range."""


def value_range(
    source: Any,
    discount: float,
    rewards: tuple[float, float],
    budget: float = 1.0,
    *,
    randomised: bool = False,
    ask_effects: bool | None = None,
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
    ask_effects : bool, optional
        The range is for asks that only inform. Unless this is false, a log that shows otherwise
        is refused.
    discount : float
        Below 1.
    rewards : (float, float)
        The least and the most that one step can earn.
    budget : float
        The largest share of steps with an ask.
    """
    discount = checked_number("discount", discount, 0, 1)
    budget = checked_number("budget", budget, 0, 1)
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
    _check_rewards(log.counts, low, high)
    effect = ask_effect(log) if ask_effects is None else None
    if ask_effects or (effect is not None and effect.is_clear):
        reason = "leave out --ask-effects" if ask_effects else f"in this log {effect}"
        raise InputError(f"--bounds is for asks that change neither rewards nor moves; {reason}")
    process = _PartlyKnown(log, discount, budget)
    # Every price on asks gives an upper bound, so the search need not be exact.
    highest_price = (high - low) / (1 - discount)
    search = minimize_scalar(
        lambda price: process.best_case(high, price),
        bounds=(0, highest_price),
        options={"maxiter": _MOST_PRICES},
    )
    best = min(float(search.fun), process.best_case(high, price=0.0))
    return process.worst_case(low), best


def _check_rewards(counts: Counts, low: float, high: float) -> None:
    seen = counts.count > 0
    means = counts.reward[seen] / counts.weight[seen]
    outside = np.abs(means - np.clip(means, low, high)) > _MEAN_ROUNDING * (high - low)
    if outside.any():
        raise InputError(
            f"the log has rewards such as {means[outside][0]:g}, outside the range {low:g} "
            f"to {high:g}"
        )


class _PartlyKnown:
    """A process in which the unidentified share of each cell does its best, or its worst.

    A cell is worth ``known * (reward + discount * next value) + (1 - known) * unknown``. Value
    iteration starts from the safe side, so that stopping early only widens the range.
    """

    def __init__(self, log: Log, discount: float, budget: float) -> None:
        fitter = fitter_for(log)
        counts = fitter.counts
        states = len(counts.states)
        pairs = len(fitter.pair_state)
        self.discount = discount
        self.budget = budget
        self.can_end = bool(counts.terminal)
        self.silent = fitter.silent
        self.known = identified(fitter, experiments=log.experiments)
        # Only steps with an ask are used: the others say nothing of single cells.
        estimates = fitter.own_estimates(counts)
        self.moves = estimates.moves[:, :states]
        self.reward = estimates.reward
        chances = fitter.by_pair(counts.count)
        self.draw = csr(chances, fitter.pair_state, np.arange(pairs), (states, pairs))
        self.start = np.bincount(counts.state, counts.starts, states) / counts.starts.sum()

    def best_case(self, high: float, price: float) -> float:
        """Return a bound by Lagrange: an ask pays `price`, and each step is paid for its budget."""
        allowance = price * self.budget
        most = high + allowance

        def backup(values: FloatArray) -> FloatArray:
            unknown = most + self.discount * self._or_end(max, values.max())
            alone, asking = self._alone_and_asking(values, unknown, bonus=allowance)
            asking = np.where(self.silent, unknown, asking)  # there the advice might be anything
            return np.maximum(alone, asking - price)

        return self._iterated(backup, each_step=self._or_end(max, most))

    def worst_case(self, low: float) -> float:
        """Return the worth of asking at one rate everywhere, which keeps the budget in any case."""

        def backup(values: FloatArray) -> FloatArray:
            unknown = low + self.discount * self._or_end(min, values.min())
            alone, asking = self._alone_and_asking(values, unknown, bonus=0.0)
            return self.budget * asking + (1 - self.budget) * alone

        return self._iterated(backup, each_step=self._or_end(min, low))

    def _or_end(self, pick: Callable[[float, float], float], amount: float) -> float:
        """Return the pick of an amount and, if episodes can end, of the zero that follows."""
        return pick(amount, 0.0) if self.can_end else amount

    def _alone_and_asking(
        self, values: FloatArray, unknown: float, bonus: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return each state's worth with the best action alone, and with the best on the advice."""
        seen = self.reward + bonus + self.discount * (self.moves @ values)
        cells = self.known * seen.reshape(self.known.shape) + (1 - self.known) * unknown
        return (self.draw @ cells).max(axis=1), self.draw @ cells.max(axis=1)

    def _iterated(self, backup: Callable[[FloatArray], FloatArray], each_step: float) -> float:
        values = np.full(len(self.start), each_step / (1 - self.discount))
        for _ in range(_MOST_SWEEPS):
            before = values
            values = backup(before)
            most_error = np.abs(values - before).max() / (1 - self.discount)
            if most_error <= _SETTLED * np.abs(values).max():
                break
        return float(self.start @ values)
