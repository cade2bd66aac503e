"""Moving the constraints into the objective at a price, which keeps any bound valid."""

from dataclasses import dataclass

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.policies.constraints import Constraint
from toc_opt.problems.problem import Problem


@dataclass(frozen=True, eq=False)
class Priced:
    """The Lagrangian: a reward per (pair, action), a cost per ask in each state, a constant."""

    reward: FloatArray
    ask_cost: FloatArray
    constant: float


def priced(problem: Problem, constraints: list[Constraint], prices: FloatArray) -> Priced:
    """Return the Lagrangian at non-negative prices; no feasible policy earns less under it."""
    reward, ask_cost, constant = problem.reward, problem.ask_cost, 0.0
    for constraint, price in zip(constraints, np.maximum(prices, 0), strict=True):
        if constraint.per_step is not None:
            reward = reward - price * constraint.per_step
        if constraint.per_ask is not None:
            ask_cost = ask_cost + price * constraint.per_ask
        constant += price * constraint.limit
    return Priced(reward, ask_cost, constant)
