"""The best list of rules: fit conditions to a policy's slopes, tune the choices, and repeat.

Fitting takes no evaluation, so each round proposes several lists. They then race: every start is
evaluated once, the better ones take a few steps, and only the finalists climb on. The winner guides
the next round. All work is counted, and the deadline only stops it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.local.sequential_lp import StepProgram
from toc_opt.solvers.plain_rules.choices import WORTH_A_RULE, Partition, PlainRules
from toc_opt.solvers.plain_rules.conditions import Condition, Feature
from toc_opt.solvers.plain_rules.proposals import Guide
from toc_opt.solvers.plain_rules.repair import repaired
from toc_opt.solvers.plain_rules.simplifying import simplified
from toc_opt.solvers.plain_rules.tuning import Climb
from toc_opt.support.arrays import FloatArray, one_hot
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError, enforced

_TRIAL_STEPS = 2  # enough to tell a poor start from poor conditions
_HOPE = 3.0  # steps shrink about geometrically, so a climb has a few times its last hope left
_POLISH_TOLERANCE = WORTH_A_RULE / 20  # rounding the figures then costs more than stopping does
_SEARCH_SHARE = 0.85  # of the time; the rest is kept to repair and simplify what was found


class PlainPolicy(NamedTuple):
    """The list that a search ends with.

    Attributes
    ----------
    table : PolicyTable
        By rule.
    cut_short : bool
        Whether the clock stopped the search, so that more time might give another list.
    """

    partition: Partition
    table: PolicyTable
    cut_short: bool


class Effort(NamedTuple):
    """How much is tried for each length of list, on chains of up to `landings` points.

    Attributes
    ----------
    rounds, early_rounds : int
        The most rounds for the longest list, and for each shorter one on the way to it.
    idle_rounds : int
        How many rounds in a row may find nothing better.
    entrants, finalists : int
        How many starts of a round take a few steps, and how many of those take `steps` more.
    """

    landings: float
    rounds: int
    early_rounds: int
    idle_rounds: int
    entrants: int
    finalists: int
    steps: int


# An evaluation costs about the same up to a few hundred landings, and then grows with them.
EFFORTS = (
    Effort(300, rounds=6, early_rounds=6, idle_rounds=2, entrants=12, finalists=6, steps=25),
    Effort(30_000, rounds=4, early_rounds=2, idle_rounds=1, entrants=4, finalists=1, steps=8),
    Effort(np.inf, rounds=3, early_rounds=2, idle_rounds=1, entrants=2, finalists=1, steps=5),
)


class ListSearch:
    """Keeps the best list so far, which is within the constraints of the core."""

    def __init__(
        self, table: Evaluation, prices: FloatArray, features: Sequence[Feature], deadline: Deadline
    ) -> None:
        self.deadline = deadline.part(_SEARCH_SHARE)
        self.program = StepProgram(deadline)
        self.effort = next(effort for effort in EFFORTS if len(table.core.start) <= effort.landings)
        self.best: PlainRules | None = None
        self._best_climb: Climb | None = None
        self._table = Guide(table, prices, features, self.deadline)
        self._tried: set[bytes] = set()

    def improve(self, most: int, rounds: int) -> None:
        """Look for lists of at most so many rules, from the table and then from each winner."""
        guide = self._table
        idle_rounds = 0
        for turn in range(rounds):
            before = self.best
            leader = self._race(guide, most)
            gained = self.best is not None and self.best.reward > self._worth_more_than(before)
            idle_rounds = 0 if gained or turn == 0 else idle_rounds + 1
            if idle_rounds == 0:
                leader = self._best_climb or leader
            stalled = most == 1 or idle_rounds == self.effort.idle_rounds
            if leader is None or stalled or self.finished:
                return
            rules = leader.here
            guide = Guide(rules.evaluation, leader.prices, guide.features, self.deadline, rules)

    @property
    def finished(self) -> bool:
        """Whether time is up, or the best list is as good as the table."""
        if self.deadline.passed:
            return True
        if self.best is None:
            return False
        return self.best.evaluation.gap(self._table.evaluation.reward) <= WORTH_A_RULE

    def polish(self) -> None:
        """Tune the best list finely. With none, settle for one rule that does as the table does."""
        table = self._table.evaluation
        if self._best_climb is not None:
            self._climb(self._best_climb, 2 * self.effort.steps, _POLISH_TOLERANCE)
            self._consider(self._best_climb)
        elif (whole := Partition(table.core, [Condition()])).workable:
            rules = whole.evaluated(whole.average(table), like=table)
            if rules is not None:
                self.best = repaired(rules, self.program)

    def _origins(self, guide: Guide) -> list[list[Condition]]:
        """Return the lists to grow from: a blank one, and the guide's own or else the best."""
        blank = [Condition()]
        rules = guide.rules or self.best
        if rules is None or len(rules.partition) == 1:
            return [blank]
        return [blank, rules.partition.conditions]

    def _starts(self, guide: Guide, most: int) -> Iterator[PlainRules]:
        """Yield the guide's proposals that are new, evaluated."""
        if self.deadline.passed:
            return
        for partition, tables in guide.proposals(most, self._origins(guide)):
            key = partition.rule.astype(np.min_scalar_type(most)).tobytes()
            if key in self._tried or not partition.workable:
                continue
            self._tried.add(key)
            for table in tables:
                if self.deadline.passed:
                    return
                if start := partition.evaluated(table, like=guide.evaluation):
                    yield start

    def _race(self, guide: Guide, most: int) -> Climb | None:
        """Return the climb that ends highest, of those from a guide's proposals."""
        entrants: list[PlainRules] = []
        for start in self._starts(guide, most):
            # Cut as they come, since each holds a factorised chain.
            entrants.append(start)
            entrants.sort(key=lambda rules: guide.prices @ rules.excess - rules.reward)
            del entrants[self.effort.entrants :]
        ceiling = self._table.evaluation.reward
        climbs = [Climb(start, guide.prices, ceiling, self.program) for start in entrants]
        for climb in climbs:
            if guide.evaluation.core.deterministic:  # a climb may only lose in the rounding
                self._consider(climb)
            self._climb(climb, _TRIAL_STEPS, WORTH_A_RULE)
        climbs.sort(key=lambda climb: -climb.outlook)
        del climbs[self.effort.finalists :]
        for climb in climbs:
            self._climb(climb, self.effort.steps, WORTH_A_RULE)
            self._consider(climb)
        return max(climbs, key=lambda climb: climb.outlook, default=None)

    def _climb(self, climb: Climb, steps: int, tolerance: float) -> None:
        """Take some steps, while there is hope of passing the best list."""
        for _ in range(steps):
            if self.deadline.passed or not climb.step(tolerance):
                return
            if self.best and climb.outlook + _HOPE * climb.hoped < self.best.reward:
                return

    @staticmethod
    def _worth_more_than(rules: PlainRules | None, extra_rules: int = 1) -> float:
        """Return the reward above which a longer list is preferred to this one."""
        return -np.inf if rules is None else rules.reward + WORTH_A_RULE * extra_rules * rules.scale

    def _consider(self, climb: Climb) -> None:
        """Keep the point that a climb has reached, repaired, if it is the best for its length."""
        extra_rules = len(climb.here.partition) - len(self.best.partition) if self.best else 0
        to_beat = self._worth_more_than(self.best, extra_rules)
        if climb.outlook <= to_beat:
            return
        rules = repaired(climb.here, self.program)
        if rules is not None and rules.reward > to_beat:
            self.best = rules
            self._best_climb = climb


def _lengths(most: int) -> Iterator[int]:
    """Yield the lengths of list to try: every one at first, and then a quarter longer each time."""
    length = 1
    while length < most:
        yield length
        length = max(length + 1, length * 5 // 4)
    yield most


def best_plain_rules(
    table: Evaluation,
    prices: FloatArray,
    features: Sequence[Feature],
    most: int,
    deadline: Deadline,
) -> PlainPolicy | None:
    """Return the best list found of at most so many rules, given a good table and its prices."""
    search = ListSearch(table, prices, features, deadline)
    most = min(most, len(table.core.states))
    with suppress(OverdueError), enforced(deadline, SEARCH_LATENESS):
        for length in _lengths(most):
            rounds = search.effort.rounds if length == most else search.effort.early_rounds
            with suppress(NoValueError):  # the slopes of a guide may have no digits left
                search.improve(length, rounds)
            if search.finished:
                break
        with suppress(NoValueError):
            search.polish()
    cut_short = search.deadline.passed
    if search.best is None:
        return _never_asking(table) if cut_short else None
    partition, by_rule = simplified(search.best, search.program)
    return PlainPolicy(partition, by_rule, cut_short=cut_short or deadline.passed)


def _never_asking(table: Evaluation) -> PlainPolicy | None:
    """Return one rule that acts alone as a table does on average, for want of time to evaluate."""
    whole = Partition(table.core, [Condition()])
    if not whole.workable:
        return None
    usual = whole.average(table)
    if table.core.deterministic:
        usual = usual.likeliest()
    alone = one_hot(np.array([NOBODY]), len(table.core.queries))
    return PlainPolicy(whole, whole.table(alone, usual.act), cut_short=True)
