"""Small synthetic problems whose numbers strain a solver's tolerances."""

import numpy as np
from oracle import KINDS, dense


def _made_rare(random, weights, axes, size):
    """Return distributions over the last `axes` axes, with some entries made about `size`."""
    over = tuple(range(-axes, 0))
    rare = (random.random(weights.shape) < 0.4) & (weights < weights.max(over, keepdims=True))
    changed = np.where(rare & (weights > 0), size * random.uniform(0.3, 3, weights.shape), weights)
    return changed * (weights.sum(over, keepdims=True) / changed.sum(over, keepdims=True))


def strained(seed, *, rare=None, penalty=None, shift=0.0, states=2, **options):
    """Return a problem of `oracle.dense` with rare events, a penalty or a shift, and a budget."""
    random = np.random.default_rng([seed, 1])
    kind = KINDS[seed % 3]
    if seed % 4 == 0:
        options["limits"] = {"c": {"table": {"action": [0], "cost": [1.0]}, "at_least": 0.5}}
    discount = float(random.choice([0.5, 0.9, 0.99] + [1] * (not shift)))
    made = dense(seed, kind, states, discount, sparse=random.random() < 0.5, **options)
    if rare:
        if kind != "advice":
            made.human = _made_rare(random, made.human, 1, rare)
        if kind == "fresh":
            draw = _made_rare(random, random.dirichlet([2, 2], states), 1, rare)
            made.start = made.start.sum(axis=1)[:, None] * draw
            made.move = _made_rare(random, made.move.sum(axis=4), 1, rare)[..., None] * draw
        else:
            made.start = _made_rare(random, made.start, 2, rare)
            made.move = _made_rare(random, made.move, 2, rare)
    made.reward = made.reward - random.choice([0, 0.5, 1]) + shift
    if penalty:
        made.reward[0, :, 1] = -penalty
        if random.random() < 0.5:
            made.reward[random.random(made.reward.shape) < 0.3] = -penalty
    return made, float(random.choice([0, 0.1, 0.3, 0.6, 1]))
