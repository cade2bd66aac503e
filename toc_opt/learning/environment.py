"""Any problem as a Gymnasium environment."""

from typing import Any

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.core.world import World
from toc_opt.errors import InputError, missing_extra
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.reductions.reduced import Reduced, counting
from toc_opt.support.arrays import BoolArray

try:
    import gymnasium
except ImportError:
    raise missing_extra("Gymnasium", "gym") from None


class TransferEnv(gymnasium.Env[int, Any]):
    """The observation is a position in `labels`: a state, or a terminal state.

    Under a horizon or a cap, a label also holds the step and the asks so far, after ``@``.

    An action is ``[ask, action alone, action on the first advice, on the second, ...]``, so that
    asking takes no step of its own. `ask` is 0 for nobody, 1 for the first human and so on, and
    each human's advice follows in turn. Caps, options on where to ask, and obeying override it. A
    forbidden action gives way to the first allowed one, and ``info["action"]`` is the one taken.
    The reward is net of the ask cost. Limits in expectation, such as the budget, are the learner's
    to keep from ``info["asked"]`` and ``info["human"]``. Wrap it in ``TimeLimit`` if episodes never
    end.

    ``info["action_mask"]`` marks the problem's actions that are allowed alone. ``info["mask"]`` has
    a mask for each part of an action, for ``action_space.sample(mask=...)``.

    Parameters
    ----------
    problem : Problem
    """

    def __init__(self, problem: Problem) -> None:
        # Summing out would keep the means, but not the rewards that an episode really meets.
        caps = caps_of(problem.rules, problem.queries)
        core = Reduced.of(problem.core, counting(problem.rules.horizon, caps, sum_out=False)).core
        signals = core.shape[1]
        self.problem = problem
        self.labels = (*core.states.tolist(), *core.terminal)
        self.observation_space: Any = gymnasium.spaces.Discrete(len(self.labels))
        self.action_space: Any = gymnasium.spaces.MultiDiscrete(
            [len(core.queries)] + [len(core.actions)] * signals
        )
        self._core = core
        self._world = World(core)
        self._signals = core.queries.signals()
        self._pair = core.pairs  # positions past the pairs are terminal states

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        initial = self._core.initial
        self._pair = int(self.np_random.choice(len(initial), p=initial / initial.sum()))
        return self._observation(), self._masks()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._is_over():
            raise gymnasium.error.ResetNeeded("the episode is over; call reset")
        if not self.action_space.contains(np.asarray(action)):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        core = self._core
        pair = self._pair
        state = core.pair_state[pair]

        query = _or_first_open(int(action[0]), core.open_query[state])
        asked = query != NOBODY
        signal = self._world.signal_once(pair, query, self.np_random.random) if asked else NOBODY
        obeys = asked and self.problem.rules.obey
        wanted = self.problem.signal_action[signal] if obeys else action[1 + signal]
        taken = _or_first_open(int(wanted), self._allowed(state)[query])

        layered_action = int(core.layered_action[signal, taken])
        self._pair = self._world.move_once(pair, layered_action, self.np_random.random)
        reward = core.reward.at(*map(np.asarray, (pair, state, query, signal, layered_action)))

        human, advice = self._signals[signal] if asked else (None, None)
        info = {"asked": asked, "human": human, "advice": advice, "action": core.actions[taken]}
        truncated = False
        return self._observation(), float(reward), self._is_over(), truncated, info | self._masks()

    def action_masks(self) -> BoolArray:
        """Return the parts of ``info["mask"]`` end to end, as maskable learners take them."""
        return np.concatenate(self._masks()["mask"]).astype(bool)

    def _is_over(self) -> bool:
        return self._pair >= self._core.pairs

    def _allowed(self, state: int) -> Any:
        """Return the (query, action) choices in a state of the core, which may be a copy."""
        return self.problem.allowed_after[state % len(self.problem.states)]

    def _observation(self) -> int:
        core = self._core
        if self._is_over():
            return len(core.states) + self._pair - core.pairs
        return int(core.pair_state[self._pair])

    def _masks(self) -> dict[str, Any]:
        core = self._core
        if self._is_over():
            queries = np.zeros(len(core.queries), dtype=np.int8)
            actions = np.zeros((len(core.queries), len(core.actions)), dtype=np.int8)
        else:
            state = self._observation()
            queries = core.open_query[state].astype(np.int8)
            actions = self._allowed(state).astype(np.int8)
        actions_by_signal = actions[core.queries.of_signal]
        return {"action_mask": actions[NOBODY], "mask": (queries, *actions_by_signal)}


def _or_first_open(choice: int, is_open: BoolArray) -> int:
    return choice if is_open[choice] else int(is_open.argmax())
