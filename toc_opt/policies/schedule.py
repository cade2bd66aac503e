"""A policy with memory as a *schedule*: rules by the time since the last ask and what it showed.

    After an ask shows 'fair': leave for 4 steps, then ask.

A policy has that shape if what it does between asks does not depend on the state. States in which
it does one thing whatever it remembers, such as a failure that anyone can see, get rules of their
own. The sentences are the policy itself and no approximation, but for the rounding of chances.
"""

from itertools import groupby, takewhile
from typing import NamedTuple, TypeAlias

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.policies.describe import own_memory
from toc_opt.support.wording import percent

_MOST_SENTENCES = 24
_MOST_DRAWS = 3
_MOST_RUNS = 8
"""Of a schedule, in one sentence, and of one action after another. More is not worth reading."""

_MOST_CELLS = 50_000
"""Rules times signals. Each takes a step in Python, and no larger policy has a short schedule."""


class _NoScheduleError(Exception):
    """The policy cannot be read as a short schedule."""


class _Act(NamedTuple):
    action: int
    next_memory: int


class _Ask(NamedTuple):
    """A query, and the rule whose answers follow it."""

    query: int
    rule: int


_Draw: TypeAlias = tuple[tuple[_Act | _Ask, float], ...]
"""What may be done next, each with its chance."""


class _Rule(NamedTuple):
    """The chance of each query, and what is done on each signal that can come."""

    asks: tuple[float, ...]
    answers: dict[int, _Draw]


def schedule(policy: Policy, evaluation: Evaluation) -> tuple[str, ...]:
    """Return a policy's rules by the time since the last ask, or none if it has no such shape."""
    has_one_start = np.count_nonzero(policy.start) == 1
    is_small = policy.choices.shape[0] <= _MOST_CELLS
    has_own_memory = len(own_memory(policy).names) > 1
    if not (has_own_memory and has_one_start and is_small):
        return ()
    rules = _rules_in_use(policy, evaluation)
    for overriding in ({}, _whatever_the_memory(policy, rules)):
        for numbered in (False, True):
            try:
                return _Reader(policy, rules, overriding, numbered=numbered).sentences()
            except _NoScheduleError:
                continue
    return ()


def _rules_in_use(policy: Policy, evaluation: Evaluation) -> dict[int, _Rule]:
    """Return the rule of each node that the policy can come to."""
    core = evaluation.core
    of_signal = policy.queries.of_signal
    possible = (core.signal_matrix.T @ evaluation.reached > 0).reshape(-1, len(of_signal))
    heard = possible & (policy.asks[:, of_signal] > 0)
    choices = policy.choices
    rules: dict[int, _Rule] = {}
    for node, signal in np.argwhere(heard).tolist():
        row = node * len(of_signal) + signal
        entries = slice(*choices.indptr[row : row + 2])
        next_memory, action = np.divmod(choices.indices[entries], len(policy.actions))
        acts = map(_Act, action.tolist(), next_memory.tolist())
        rule = rules.setdefault(node, _Rule(tuple(policy.asks[node].tolist()), {}))
        rule.answers[signal] = tuple(zip(acts, choices.data[entries].tolist(), strict=True))
    return rules


def _as_one(rules: list[_Rule]) -> _Rule | None:
    """Return the rule that does what each of these does, if they never differ."""
    answers: dict[int, _Draw] = {}
    for rule in rules:
        if rule.asks != rules[0].asks:
            return None
        for signal, draw in rule.answers.items():
            if answers.setdefault(signal, draw) != draw:
                return None
    return _Rule(rules[0].asks, answers)


def _whatever_the_memory(policy: Policy, rules: dict[int, _Rule]) -> dict[int, _Rule]:
    """Return the rule of each state in which the memory makes no difference."""
    by_state: dict[int, list[_Rule]] = {}
    for node, rule in rules.items():
        by_state.setdefault(int(policy.node_state[node]), []).append(rule)
    return {state: one for state, alike in by_state.items() if (one := _as_one(alike))}


def _shortened(words: str, opening: str) -> str:
    """Return the words for some steps, with a reference in place of any that repeat the start."""
    if words == opening or words.endswith(f", then {opening}"):
        return f"{words.removesuffix(opening)}go on as at the start"
    return words


class _Reader:
    """Follows a policy from the start, and from each answer, up to its next ask.

    Parameters
    ----------
    rules : dict
        By node.
    overriding : dict
        The rules of the states that get their own sentences.
    numbered : bool
        Whether asks are told apart. If not, the same answer must always lead to the same steps.
    """

    def __init__(
        self,
        policy: Policy,
        rules: dict[int, _Rule],
        overriding: dict[int, _Rule],
        *,
        numbered: bool,
    ) -> None:
        self._policy = policy
        self._numbered = numbered
        self._overriding = list(overriding)
        self._asks: list[_Ask] = []
        self._draws = 0

        by_memory: dict[int, list[_Rule]] = {}
        for node, rule in rules.items():
            if policy.node_state[node] not in overriding:
                by_memory.setdefault(int(policy.node_memory[node]), []).append(rule)
        # Rules are numbered by memory value, and those of states come after them.
        self._rules = {memory: _as_one(alike) for memory, alike in by_memory.items()}
        self._rules.update(enumerate(overriding.values(), len(policy.memories)))

    def sentences(self) -> tuple[str, ...]:
        policy = self._policy
        opening = self._sentence(self._first_draw(int(policy.start.argmax())))
        opening_draws = self._draws > 0
        steps: dict[str, str] = {}
        for number, state in enumerate(self._overriding, len(policy.memories)):
            occasion = f"Whenever the state is {policy.states[state]!r}, start afresh"
            steps[occasion] = self._sentence(self._first_draw(number))
        for ask in self._asks:  # grows as asks are reached
            for signal, draw in sorted(self._rule(ask.rule).answers.items()):
                if policy.queries.of_signal[signal] == ask.query:
                    words = self._sentence(draw)
                    if steps.setdefault(self._occasion(ask, signal), words) != words:
                        raise _NoScheduleError
            if len(steps) > _MOST_SENTENCES:
                raise _NoScheduleError
        if opening_draws:  # it is then too long to repeat
            steps = {occasion: _shortened(words, opening) for occasion, words in steps.items()}
        steps = {"At the start": opening} | steps
        return tuple(f"{occasion}: {words}." for occasion, words in steps.items())

    def _rule(self, number: int) -> _Rule:
        rule = self._rules.get(number)
        if rule is None:
            raise _NoScheduleError
        return rule

    def _first_draw(self, number: int) -> _Draw:
        """Return how a rule begins: with an ask, or with an action alone."""
        rule = self._rule(number)
        asks = [
            (_Ask(query, number), chance)
            for query, chance in enumerate(rule.asks)
            if chance and query != NOBODY
        ]
        alone = [(act, rule.asks[NOBODY] * chance) for act, chance in rule.answers.get(NOBODY, ())]
        return (*asks, *alone)

    def _sentence(self, draw: _Draw) -> str:
        self._draws = 0
        return self._steps(draw, last_draw=None)

    def _steps(self, draw: _Draw, last_draw: _Draw | None) -> str:
        """Return in words all that is done from a draw, which may be sure, up to the next ask."""
        actions: list[int] = []
        step_of: dict[int, int] = {}
        while len(draw) == 1 and isinstance(act := draw[0][0], _Act):
            actions.append(act.action)
            if self._policy.horizon and act.next_memory == len(self._policy.memories) - 1:
                return ", then ".join(self._runs(actions))
            if act.next_memory in step_of:
                return self._for_ever(actions, cycle_start=step_of[act.next_memory])
            step_of[act.next_memory] = len(actions)
            draw = self._first_draw(act.next_memory)
        return ", then ".join([*self._runs(actions), self._ending(draw, last_draw)])

    def _ending(self, draw: _Draw, last_draw: _Draw | None) -> str:
        first, _ = draw[0]
        if len(draw) == 1 and isinstance(first, _Ask):
            return self._asking(first)
        if draw == last_draw:
            return "draw again"
        self._draws += 1
        if self._draws > _MOST_DRAWS:
            raise _NoScheduleError
        branches = [
            f"{percent(chance)}: {self._steps(((step, 1.0),), draw)}" for step, chance in draw
        ]
        return f"draw ({'; '.join(branches)})"

    def _for_ever(self, actions: list[int], cycle_start: int) -> str:
        """Return the words for some actions, of which the last repeat with no ask."""
        before = actions[:cycle_start]
        cycle = actions[cycle_start:]
        while before and before[-1] == cycle[-1]:
            cycle = [before.pop(), *cycle[:-1]]
        if len(set(cycle)) == 1:
            repeated = f"{self._policy.actions[cycle[0]]} for ever"
        else:
            if cycle[0] == cycle[-1]:  # a run is not split between its two ends
                shift = len(cycle) - len(list(takewhile(cycle[-1].__eq__, reversed(cycle))))
                before += cycle[:shift]
                cycle = cycle[shift:] + cycle[:shift]
            repeated = f"repeat for ever ({', then '.join(self._runs(cycle))})"
        return ", then ".join([*self._runs(before), f"{repeated} with no more asks"])

    def _runs(self, actions: list[int]) -> list[str]:
        runs = [(self._policy.actions[action], len(list(run))) for action, run in groupby(actions)]
        if len(runs) > _MOST_RUNS:
            raise _NoScheduleError
        return [name if steps == 1 else f"{name} for {steps:,} steps" for name, steps in runs]

    def _asking(self, ask: _Ask) -> str:
        if ask not in self._asks:
            self._asks.append(ask)
        queries = self._policy.queries
        whom = f" {queries.humans[ask.query - 1]}" if queries.named else ""
        return f"ask{whom}{self._number(ask)}"

    def _occasion(self, ask: _Ask, signal: int) -> str:
        queries = self._policy.queries
        if queries.named:
            which = f"asking {queries.humans[ask.query - 1]}"
        else:
            which = "ask" if self._numbered else "an ask"
        return f"After {which}{self._number(ask)} shows {queries.signal_advice.at(signal)!r}"

    def _number(self, ask: _Ask) -> str:
        return f" #{self._asks.index(ask) + 1}" if self._numbered else ""
