"""Any problem as a Gymnasium environment."""

from typing import Any

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.core.world import World
from toc_opt.errors import InputError, missing_extra
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import Counter, held_to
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
    each human's advice follows in turn. Caps, rules on where to ask, and obeying override it. A
    forbidden action gives way to the first allowed one, and ``info["action"]`` is the one taken.
    The reward is net of the ask cost. Limits in expectation, such as the budget, are the learner's
    to keep from ``info["asked"]`` and ``info["human"]``. Wrap it in ``TimeLimit`` if episodes never
    end.

    ``info["action_mask"]`` marks the problem's actions that are allowed. ``info["mask"]`` has a
    mask for each part of an action, for ``action_space.sample(mask=...)``.

    Parameters
    ----------
    problem : Problem
    """

    def __init__(self, problem: Problem) -> None:
        core, caps = problem.core, caps_of(problem.rules, problem.queries)
        for cap in (cap for cap in caps if cap.most == 0):
            core = held_to(core, ~cap.counted)
        if counter := Counter.of(core, problem.rules.horizon, caps):
            core = counter.apply(core)
        self.problem, self.labels = problem, (*core.states.tolist(), *core.terminal)
        self.observation_space: Any = gymnasium.spaces.Discrete(len(self.labels))
        self.action_space: Any = gymnasium.spaces.MultiDiscrete(
            [len(core.queries)] + [len(core.actions)] * core.shape[1]
        )
        self._core, self._world, self._pair = core, World(core), core.pairs
        self._signals = core.queries.signals()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        initial = self._core.initial
        self._pair = int(self.np_random.choice(len(initial), p=initial / initial.sum()))
        return self._observed({})

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        problem, core, pair = self.problem, self._core, self._pair
        if pair >= core.pairs:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset")
        if not self.action_space.contains(np.asarray(action)):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        state = core.pair_state[pair]
        open_query = core.open_query[state]
        query = int(action[0] if open_query[int(action[0])] else open_query.argmax())
        asked = query != NOBODY
        signal = self._world.signal_once(pair, query, self.np_random.random) if asked else NOBODY
        obeys = asked and problem.rules.obey
        taken = int(problem.signal_action[signal] if obeys else action[1 + signal])
        if not self._allowed(state)[taken]:
            taken = int(self._allowed(state).argmax())
        layer = 0 if core.signal_layer is None else int(core.signal_layer[signal])
        move = layer * len(core.actions) + taken
        self._pair = self._world.move_once(pair, move, self.np_random.random)
        reward = core.reward.at(*map(np.asarray, (pair, state, query, signal, move)))
        human, advice = self._signals[signal] if asked else (None, None)
        seen, info = self._observed(
            {"asked": asked, "human": human, "advice": advice, "action": core.actions[taken]}
        )
        return seen, float(reward), self._pair >= core.pairs, False, info

    def action_masks(self) -> BoolArray:
        """Return the parts of ``info["mask"]`` end to end, as maskable learners take them."""
        return np.concatenate(self._observed({})[1]["mask"]).astype(bool)

    def _allowed(self, state: int) -> Any:
        return self.problem.allowed[state % len(self.problem.states)]

    def _observed(self, info: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        core = self._core
        if self._pair >= core.pairs:
            state = len(core.states) + self._pair - core.pairs
            asks, actions = np.zeros(len(core.queries)), np.zeros(len(core.actions))
        else:
            state = int(core.pair_state[self._pair])
            asks, actions = core.open_query[state], self._allowed(state)
        mask = (asks.astype(np.int8), *np.tile(actions.astype(np.int8), (core.shape[1], 1)))
        return state, info | {"action_mask": actions.astype(np.int8), "mask": mask}
