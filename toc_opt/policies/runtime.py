"""Running a policy. This imports no solver."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError, listing, unknown
from toc_opt.policies.policy_file import as_policy
from toc_opt.support.files import PathLike
from toc_opt.tables.labels import label_among, missing

T = TypeVar("T")

_SNAPSHOT_KEYS = {"memory", "asked", "steps"}


@dataclass(frozen=True)
class Decision(Generic[T]):
    """A choice, and the probability with which it was made, for the log.

    A decision to ask names the `human`.
    """

    choice: T
    probability: float
    human: str | None = None

    def __bool__(self) -> bool:
        return bool(self.choice)


def _generator_at(words: Any) -> random.Random:
    """Return the generator that a snapshot holds."""
    generator = random.Random()
    try:
        generator.setstate((generator.VERSION, tuple(words), None))
    except (TypeError, ValueError, OverflowError):
        raise InputError("the key random of the snapshot is not as an agent wrote it") from None
    return generator


class Agent:
    """Decides at each step whether to ask, and then how to act.

    A policy with memory, such as one that keeps a cap, moves on a step with each `act`, which must
    follow every ask. Call `reset` when an episode begins. An ask counts against a cap even if no
    advice comes back.

    Parameters
    ----------
    policy : Policy, Solution or path
    seed : int, optional
        The same seed and calls give the same choices.
    """

    def __init__(self, policy: Policy | PathLike | Any, seed: int | None = None) -> None:
        policy = as_policy(policy)
        self.policy = policy
        self._random = random.Random(seed)
        self._is_seeded = seed is not None
        self._state = {state: at for at, state in enumerate(policy.states)}
        self._signal = {signal: at for at, signal in enumerate(policy.queries.signals())}
        self._keys = policy.node_memory * np.int64(len(policy.states)) + policy.node_state
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        first = np.flatnonzero(self.policy.start)
        drawn = self._draw(self.policy.start[first]) if len(first) > 1 else 0
        self._memory = int(first[drawn])
        self._asked: str | None = None
        self._steps: int | None = 0

    @property
    def memory(self) -> str:
        """The memory between steps. Store it, and set it to carry on in another process."""
        return self.policy.memories[self._memory]

    @memory.setter
    def memory(self, value: str) -> None:
        if value not in self.policy.memories:
            raise unknown("memory", str(value), self.policy.memories)
        self._memory = self.policy.memories.index(value)
        self._asked = None
        self._steps = None

    def snapshot(self) -> dict[str, Any]:
        """Return all that the agent holds between calls, even after an `ask`, as plain data.

        With a seed that includes its place among the random draws, which it would otherwise make
        again after each `restore`.
        """
        held: dict[str, Any] = {"memory": self.memory, "asked": self._asked, "steps": self._steps}
        if self._is_seeded:
            _, generator_words, _ = self._random.getstate()
            held["random"] = list(generator_words)
        return held

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Carry on from a `snapshot` of an agent with the same policy.

        Parameters
        ----------
        snapshot : mapping
        """
        if not isinstance(snapshot, Mapping) or set(snapshot) - {"random"} != _SNAPSHOT_KEYS:
            raise InputError("expected a snapshot, with the keys memory, asked and steps")
        asked = snapshot["asked"]
        steps = snapshot["steps"]
        if asked is not None and asked not in self.policy.queries.humans:
            raise unknown("human", str(asked), self.policy.queries.humans)
        if steps is not None and (type(steps) is not int or steps < 0):
            raise InputError(f"steps is {steps!r}; expected a whole number, at least 0")
        generator = _generator_at(snapshot["random"]) if "random" in snapshot else None
        self.memory = snapshot["memory"]
        self._asked = asked
        self._steps = steps
        if generator is not None:
            self._random = generator
            self._is_seeded = True

    def ask(self, state: object, step: int | None = None) -> Decision[bool]:
        """Return whether to ask, and whom.

        Parameters
        ----------
        state : label, or mapping from factor to value
        step : int, optional
            Counted from 0. A policy with a horizon and no other memory needs it. One with other
            memory counts its own steps, and refuses a step that disagrees.
        """
        weights = self.policy.asks[self._node(state, step)]
        if self._asked and self.policy.remembers:
            raise InputError("the last ask has had no act; call act, with no advice if none came")
        query = len(weights) - 1 - self._draw(weights[::-1])
        self._asked = None if query == NOBODY else self.policy.queries.humans[query - 1]
        return Decision(query != NOBODY, float(weights[query]), self._asked)

    def act(
        self,
        state: object,
        advice: object = None,
        step: int | None = None,
        human: str | None = None,
    ) -> Decision[str]:
        """Return the action: on the advice if there is any, and otherwise alone.

        After an ask with no answer it acts alone too, and so takes no action that needs a human,
        unless the state allows no other.

        Parameters
        ----------
        state : label, or mapping from factor to value
        advice : label
            A human who only acts needs none. Give False if such a human did not come.
        step : int, optional
            As for `ask`.
        human : str, optional
            Who gave the advice; by default whoever `ask` has just named.
        """
        policy = self.policy
        node = self._node(state, step)
        asked = self._asked
        if human is not None:
            human = label_among(human, policy.queries.humans)
        if policy.remembers and asked and human not in (None, asked):
            raise InputError(f"the advice is said to be of {human!r}, and {asked!r} was asked")
        advice = policy.queries.reply(human or asked, advice)
        unanswered = missing(advice)
        signal = NOBODY if unanswered else self._heard(human or asked, advice)
        actions = len(policy.actions)
        columns, weights = self._choices(node, policy.queries.of_signal[signal], signal)
        memory, action = divmod(int(columns[self._draw(weights)]), actions)
        if asked and unanswered:
            if_answered, _ = self._choices(node, 1 + policy.queries.humans.index(asked))
            memory = self._unanswered(memory, int(if_answered[0]) // actions)
        self._memory = memory
        self._asked = None
        if self._steps is not None:
            self._steps += 1
        probability = float(weights[columns % actions == action].sum())
        return Decision(policy.actions[action], probability)

    def _unanswered(self, alone: int, answered: int) -> int:
        """Return the memory after an ask that had no answer: it counts, but teaches nothing."""
        parts = self.policy.memory_parts
        counted = parts[alone]._replace(counts=parts[answered].counts)
        return parts.index(counted) if counted in parts else answered

    def _draw(self, weights: np.ndarray) -> int:
        return self._random.choices(range(len(weights)), weights.tolist())[0]

    def _choices(self, node: int, query: int, signal: int | None = None) -> tuple[Any, Any]:
        """Return a node's choices on a signal, or else on another: of the query, if it has any."""
        rows = self.policy.choices
        of_signal = self.policy.queries.of_signal
        first = rows.indptr[node * len(of_signal) :][: len(of_signal) + 1]
        if signal is None or first[signal] == first[signal + 1]:
            has_choices = first[1:] > first[:-1]
            of_query = has_choices & (of_signal == query)
            signal = int((of_query if of_query.any() else has_choices).argmax())
        entries = slice(first[signal], first[signal + 1])
        return rows.indices[entries], rows.data[entries]

    def _heard(self, human: str | None, advice: object) -> int:
        queries = self.policy.queries
        if human is None and len(queries.humans) > 1:
            raise InputError(
                f"nobody was asked; say whose advice this is: {listing(queries.humans)}"
            )
        human = human or queries.humans[0]
        if human not in queries.humans:
            raise unknown("human", human, queries.humans)
        words = queries.advice[queries.humans.index(human)]
        word = label_among(advice, words)
        if word not in words:
            raise unknown("advice", word, words)
        return self._signal[human, word]

    def _node(self, state: object, step: int | None) -> int:
        """Return the node of a state, at the memory in force."""
        policy = self.policy
        given = policy.state_label(state) if isinstance(state, Mapping) else state
        name = label_among(given, self._state)
        memory = self._memory_at(step)
        if name not in self._state:
            raise unknown("state", name, policy.states)
        key = memory * len(policy.states) + self._state[name]
        node = int(np.searchsorted(self._keys, key))
        if node == len(self._keys) or self._keys[node] != key:
            raise InputError(
                f"the policy has no rule for state {name!r} at memory {policy.memories[memory]!r}"
            )
        return node

    def _memory_at(self, step: int | None) -> int:
        """Return the memory in force, which is the step itself if there is no other memory."""
        policy = self.policy
        if policy.horizon and not policy.remembers:
            if step is None or not 0 <= step < policy.horizon:
                raise InputError(
                    f"step is {step}; this policy needs one from 0 to {policy.horizon - 1}"
                )
            return step
        disagrees = step is not None and self._steps is not None and step != self._steps
        if policy.remembers and disagrees:
            raise InputError(
                f"step is {step}, and the agent is at step {self._steps}; call act at every step, "
                "and reset when an episode begins"
            )
        if policy.horizon and self._memory == len(policy.memories) - 1:
            raise InputError(f"the horizon of {policy.horizon} steps is over; call reset")
        return self._memory
