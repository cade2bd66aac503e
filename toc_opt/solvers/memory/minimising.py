"""Fewer memory values for just the same behaviour, as in minimising an incomplete machine.

A rule that is never used is free to change. So two values can be one if, wherever both are used,
they make the same query and take the same action, and their next values can be one too. The fewest
values are NP-hard to find, and this merges greedily: first those that meet in some state and act
alike there, and then those that are never in the same state.
"""

from collections import defaultdict
from typing import NamedTuple, TypeAlias

import numpy as np

from toc_opt.core.core import Core
from toc_opt.solvers.memory.evaluation import reached_points
from toc_opt.solvers.memory.tables import MemoryTable

_MOST_COMPARISONS = 500_000
"""Of two rules, in a few tenths of a second. After so many, only values that never meet merge."""


class _Rule(NamedTuple):
    """What follows a signal, which also tells the query that was made."""

    query: int
    action: int
    next_memory: int


_Rules: TypeAlias = dict[int, dict[int, _Rule]]
"""Those of one memory value, by state and signal."""


def minimised(core: Core, table: MemoryTable) -> MemoryTable:
    """Return a table that behaves the same from its start. One with random rules stays as it is."""
    if table.has_random_rules:
        return table
    machine = _Machine(core, table)
    machine.merge_alike()
    machine.merge_apart()
    return machine.table()


class _Machine:
    """The rules in use, by memory value, state and signal, under merges that can be undone."""

    def __init__(self, core: Core, table: MemoryTable) -> None:
        _, _, actions = core.shape
        self._core = core
        self._start = table.start
        self._query = table.ask.argmax(axis=2)
        self._choice = table.choices.indices.reshape(len(table), *core.shape[:2])
        self._merged_into = list(range(len(table)))
        self._comparisons = 0
        self._rules: dict[int, _Rules] = {}

        memory, pair = np.nonzero(reached_points(core, table))
        state = core.pair_state[pair]
        query = self._query[memory, state]
        heard = (core.says[pair] > 0) & (core.queries.of_signal == query[:, None])
        point, signal = np.nonzero(heard)
        next_memory, action = np.divmod(self._choice[memory[point], state[point], signal], actions)
        goes_on = np.diff(core.transition.indptr)[pair[point] * actions + action] > 0
        next_memory = np.where(goes_on, next_memory, memory[0])  # after the end, any will do

        # A rule that goes on from any of its pairs comes last, and so stands.
        steps = np.column_stack(
            [goes_on, memory[point], state[point], signal, query[point], action, next_memory]
        )
        for _, own, where, cue, *rule in np.unique(steps, axis=0).tolist():
            self._rules.setdefault(own, {}).setdefault(where, {})[cue] = _Rule(*rule)

    def merge_alike(self) -> None:
        """Merge each value with the first that it can, of those that it meets in some state."""
        earlier_in: dict[int, list[int]] = defaultdict(list)
        for memory in sorted(self._rules):
            if self._root(memory) != memory:
                continue
            states = list(self._rules[memory])
            met = {self._root(other) for state in states for other in earlier_in[state]}
            for other in sorted(met):
                if self._comparisons > _MOST_COMPARISONS:
                    return
                if self._merge_if_alike(other, memory):
                    break
            for state in states:
                earlier_in[state].append(memory)

    def merge_apart(self) -> None:
        """Merge each value with the first that it never meets."""
        kept: list[int] = []
        for memory in self._roots():
            own = self._rules[memory]
            apart = (other for other in kept if self._rules[other].keys().isdisjoint(own.keys()))
            other = next(apart, None)
            if other is None:
                kept.append(memory)
            else:
                self._rules[other].update(own)
                self._merged_into[memory] = other

    def table(self) -> MemoryTable:
        """Return the merged table. Each value keeps its old rules where none is in use."""
        actions = self._core.shape[2]
        roots = self._roots()
        query = self._query[roots]
        next_memory, action = np.divmod(self._choice[roots], actions)
        target = np.zeros(len(self._start), dtype=int)
        for number, root in enumerate(roots):
            target[root] = number
            for state, by_signal in self._rules[root].items():
                for signal, rule in by_signal.items():
                    query[number, state] = rule.query
                    action[number, state, signal] = rule.action
                    next_memory[number, state, signal] = rule.next_memory
        target = target[[self._root(memory) for memory in range(len(target))]]
        choice = target[next_memory] * actions + action
        merged = MemoryTable.deterministic(self._core, query, choice, first_memory=0)
        start = np.bincount(target, self._start, len(roots)).astype(float)
        return MemoryTable(start, merged.ask, merged.choices)

    def _root(self, memory: int) -> int:
        while self._merged_into[memory] != memory:
            memory = self._merged_into[memory]
        return memory

    def _roots(self) -> list[int]:
        return [memory for memory in sorted(self._rules) if self._merged_into[memory] == memory]

    def _merge_if_alike(self, one: int, other: int) -> bool:
        """Merge two values and all that this implies; or, at any conflict, change nothing."""
        rules_before: dict[int, _Rules] = {}
        dropped: list[int] = []
        implied = [(one, other)]
        while implied:
            kept, gone = sorted(map(self._root, implied.pop()))
            if kept == gone:
                continue
            rules = self._joined(self._rules[kept], self._rules[gone], implied)
            if rules is None:
                self._rules.update(rules_before)
                for memory in dropped:
                    self._merged_into[memory] = memory
                return False
            if kept not in rules_before:
                rules_before[kept] = self._rules[kept]
            self._rules[kept] = rules
            self._merged_into[gone] = kept
            dropped.append(gone)
        return True

    def _joined(
        self,
        one: _Rules,
        other: _Rules,
        implied: list[tuple[int, int]],
    ) -> _Rules | None:
        """Return the rules of two values unless they differ, and add to the `implied` merges."""
        shared = {}
        for state in other.keys() & one.keys():
            self._comparisons += 1
            own = one[state]
            own_query = next(iter(own.values())).query
            for signal, rule in other[state].items():
                same = own.get(signal, rule)
                if rule.query != own_query or rule.action != same.action:
                    return None
                implied.append((same.next_memory, rule.next_memory))
            shared[state] = other[state] | own
        return one | other | shared
