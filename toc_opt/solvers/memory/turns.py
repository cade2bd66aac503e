"""Sharing out work among activities that close the same gap.

Each activity is sure of its least share. The rest goes to the one that has lately closed the most
gap for each unit of work. No clock is read, so the turns come in the same order on any machine.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_RECENT_SHARE = 0.1
"""What an activity gained is forgotten by a factor e for each such share of all the work so far."""


@dataclass(eq=False)
class Activity:
    """One kind of work.

    Attributes
    ----------
    turns : iterator of float
        Takes a turn, and yields the work that it did. It ends when there is no more to do.
    least_share : float
    work : float
        What it has been charged. A charge in advance puts off its first turn.
    """

    turns: Iterator[float]
    least_share: float
    work: float = 0.0
    recent_work: float = 0.0
    recent_gain: float = 0.0

    @property
    def rate(self) -> float:
        """The gap that it has lately closed, for each unit of work."""
        return self.recent_gain / self.recent_work if self.recent_work else 0.0

    def record(self, work: float, gain: float, all_work: float) -> None:
        """Count a turn, which is a part of all the work so far."""
        fading = math.exp(-work / (_RECENT_SHARE * all_work)) if all_work else 1.0
        self.work += work
        self.recent_work = fading * self.recent_work + work
        self.recent_gain = fading * self.recent_gain + gain


def take_turns(activities: list[Activity], gap: Callable[[], float]) -> Iterator[float]:
    """Give one turn after another until every activity has ended, and yield all the work so far."""
    active = list(activities)
    all_work = 0.0
    while active:
        activity = _next_in_turn(active, all_work)
        before = gap()
        work = next(activity.turns, None)
        if work is None:
            active.remove(activity)
        else:
            all_work += work
            gain = before - gap() if math.isfinite(before) else 0.0
            activity.record(work, gain, all_work)
        yield all_work


def _next_in_turn(active: list[Activity], all_work: float) -> Activity:
    furthest_behind = min(active, key=lambda activity: activity.work / activity.least_share)
    fastest = max(active, key=lambda activity: activity.rate)
    is_owed_a_turn = furthest_behind.work <= furthest_behind.least_share * all_work
    return furthest_behind if is_owed_a_turn or fastest.rate <= 0 else fastest
