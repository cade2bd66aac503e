"""Does the gain from asking in ICU-Sepsis hold up on data that the policy was not fitted to?

    python models/icu_held_out.py [SPLITS]

The published transitions are shares of counts, so the counts can be recovered: the least total over
the package's threshold of 20 that makes every share whole. They are split at random into halves.
Policies at budgets 0 and 0.3 are fitted to each half, and evaluated exactly on both.
"""

import sys

import numpy as np
from icu_sepsis import DEATH, LIVE, asset, build

import toc_opt

ROUNDING = 1e-6  # a published probability times its count of cases is a whole number within this
TRACE_OF_A_COUNT = 1e-3


def counts() -> np.ndarray:
    """Return the transitions that were counted. Other actions have none."""
    moves = np.load(asset("dynamics.npz"))["tx_mat"][:LIVE]
    found = np.zeros(moves.shape, dtype=int)
    totals = np.arange(21, 5000)[:, None]
    for state, line in enumerate(
        asset("admissible_actions.txt").read_text().splitlines()[1:][:LIVE]
    ):
        for action in map(int, line.split()):
            scaled = totals * moves[state, action][moves[state, action] > 0]
            whole = np.abs(scaled - scaled.round()).max(axis=1) < ROUNDING
            found[state, action] = (totals[np.flatnonzero(whole)[0]] * moves[state, action]).round()
    return found


def problem_of(half: np.ndarray) -> toc_opt.Problem:
    """As in the package, an action without data moves as the mean of those with some."""
    half = half.astype(float)
    # In half the data, a stay may never be seen to end.
    half[:, :, DEATH] += TRACE_OF_A_COUNT * half.any(axis=2)
    totals = half.sum(axis=2, keepdims=True)
    shares = half / np.where(totals > 0, totals, 1)
    mean = shares.sum(axis=1, keepdims=True) / (totals > 0).sum(axis=1, keepdims=True)
    return build(np.where(totals > 0, shares, mean))


def gains(every: np.ndarray, seed: int) -> np.ndarray:
    """Return the gain from asking on the half that was fitted and on the other, both ways round."""
    first = np.random.default_rng(seed).binomial(every, 0.5)
    halves = [problem_of(first), problem_of(every - first)]
    found = []
    for both in (halves, halves[::-1]):
        never, some = (
            toc_opt.solve(both[0], budget, "local", options={"starts": 3}).policy
            for budget in (0, 0.3)
        )
        found.append(
            [toc_opt.evaluate(p, some).value - toc_opt.evaluate(p, never).value for p in both]
        )
    return np.mean(found, axis=0)


if __name__ == "__main__":
    every = counts()
    splits = int(sys.argv[1]) if sys.argv[1:] else 5
    results = np.array([gains(every, seed) for seed in range(splits)])
    for name, column in zip(("fitted", "held-out"), results.T, strict=True):
        spread = f"from {column.min():+.4f} to {column.max():+.4f} over {splits} splits"
        print(f"Gain from asking on the {name} half: {column.mean():+.4f} ({spread})")
