"""Any problem as a Gymnasium environment."""

from typing import Any

import numpy as np

from toc_opt.errors import InputError, missing_extra
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import staged
from toc_opt.problems.world import World

try:
    import gymnasium
except ImportError:
    raise missing_extra("Gymnasium", "gym") from None


class TransferEnv(gymnasium.Env[int, Any]):
    """The observation is a position in `labels`: a state, or a terminal state.

    An action is ``[ask, action alone, action on the first advice, on the second, ...]``, so that
    asking takes no step of its own. Rules on where to ask, and obeying, override it; a forbidden
    action raises, and ``info["action_mask"]`` marks the allowed ones. The reward is net of the ask
    cost. Limits in expectation, such as the budget, are the learner's to keep from
    ``info["asked"]``. Wrap it in ``TimeLimit`` if episodes never end.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = timed = staged(problem)
        self.labels = timed.states + timed.terminal
        self.observation_space: Any = gymnasium.spaces.Discrete(len(self.labels))
        self.action_space: Any = gymnasium.spaces.MultiDiscrete(
            [2] + [len(timed.actions)] * (1 + len(timed.advice))
        )
        self._world, self._pair = World(timed), timed.pairs

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._pair = int(
            self.np_random.choice(
                self.problem.pairs, p=self.problem.initial / self.problem.initial.sum()
            )
        )
        return self._observed({})

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        problem, pair = self.problem, self._pair
        if pair >= problem.pairs:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset")
        if not self.action_space.contains(np.asarray(action)):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        state, taken, advice = problem.pair_state[pair], int(action[1]), None
        asked = bool(problem.must_ask[state] or (action[0] and problem.may_ask[state]))
        if asked:
            heard = self._world.advice_once(pair, self.np_random.random)
            advice, taken = (
                problem.advice[heard],
                int(problem.advice_action[heard] if problem.rules.obey else action[2 + heard]),
            )
        if not problem.allowed[state, taken]:
            raise InputError(
                f"the action {problem.actions[taken]!r} is forbidden in state "
                f"{problem.states[state]!r}"
            )
        self._pair = self._world.move_once(pair, taken, self.np_random.random)
        seen, info = self._observed(
            {"asked": asked, "advice": advice, "action": problem.actions[taken]}
        )
        return (
            seen,
            float(problem.reward[pair, taken] - asked * problem.ask_cost[state]),
            self._pair >= problem.pairs,
            False,
            info,
        )

    def _observed(self, info: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        problem = self.problem
        if self._pair >= problem.pairs:
            return len(problem.states) + self._pair - problem.pairs, info | {
                "action_mask": np.zeros(len(problem.actions), np.int8)
            }
        state = int(problem.pair_state[self._pair])
        return state, info | {"action_mask": problem.allowed[state].astype(np.int8)}
