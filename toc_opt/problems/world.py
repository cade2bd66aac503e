"""Drawing what a problem does: for many episodes at once, or a step at a time."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from toc_opt.arrays import IntArray
from toc_opt.problems.problem import Problem
from toc_opt.sampling import Sampler


class World:
    """Draws what a problem does, for many pairs at once. Positions past the pairs have ended."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._landings = problem, int(problem.transition.shape[1])
        self._start = Sampler(
            np.append(problem.initial, max(1 - problem.initial.sum(), 0) * bool(problem.terminal))[
                None, :
            ]
        )
        self._moves = Sampler(sparse.hstack([problem.transition, problem.ending], format="csr"))
        self._arrival, self._human = Sampler(problem.arrival), Sampler(problem.human)

    def start(self, count: int, random: np.random.Generator) -> IntArray:
        return self._start.draw(np.zeros(count, dtype=int), random)

    def advice(self, pair: IntArray, random: np.random.Generator) -> IntArray:
        return self._human.draw(pair, random)

    def move(self, pair: IntArray, action: IntArray, random: np.random.Generator) -> IntArray:
        landing = self._moves.draw(pair * len(self.problem.actions) + action, random)
        landings = self._landings
        reached = landing + (self.problem.pairs - landings)
        reached[landing < landings] = self._arrival.draw(landing[landing < landings], random)
        return reached

    def advice_once(self, pair: int, uniform: Callable[[], float]) -> int:
        return self._human.draw_one(pair, uniform())

    def move_once(self, pair: int, action: int, uniform: Callable[[], float]) -> int:
        landing = self._moves.draw_one(pair * len(self.problem.actions) + action, uniform())
        if landing < self._landings:
            return self._arrival.draw_one(landing, uniform())
        return landing + self.problem.pairs - self._landings
