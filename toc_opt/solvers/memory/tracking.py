"""Following the beliefs that are reached, as one activity of the search with memory.

It gives a bound, and tables whose memory is the belief. Growth changes one rule at a time, and so
seldom finds a long wait between asks. This finds it whole, under any criterion.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from toc_opt.chains.graph import reachable
from toc_opt.core.backups import DeterministicPolicy
from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.bounds.priced_mdp import PricedMdp, PricedPolicy
from toc_opt.solvers.bounds.reached import ReachedPlaces
from toc_opt.solvers.memory.sizes import most_values_before_merging
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.support.arrays import FloatArray

_SOURCE = "the beliefs that good policies reach"

_MOST_PLACES = 5000
_MOST_ARRIVAL_ENTRIES = 10_000_000
"""Every next belief is held in full and compared with every place, which then takes a second."""

_LEAST_PLACES_PER_PAIR = 2
"""Each pair is a place from the start, and there must be room for as many more."""

_PASSING_WEIGHT = 1e-6
"""Beside its visits, the weight of any place that a policy reaches. Under the average, those on the
way to the long run have no visits."""


class Tracked(NamedTuple):
    """What a turn gives: a bound with the work done, and the tables that suit some prices."""

    bound: Bound
    tables: list[MemoryTable]
    prices: FloatArray


def suits_tracking(core: Core) -> bool:
    """Return whether an ask resets the belief, or the criterion leaves the planner out."""
    advice_is_sure = core.signal_matrix.nnz == core.pairs * len(core.queries)
    if not (advice_is_sure or core.criterion.average):
        return False
    return core.pairs * _LEAST_PLACES_PER_PAIR <= _most_places(core)


def _most_places(core: Core) -> int:
    """Return how many places there is room for, if each has its share of the core's next states."""
    signals = core.shape[1]
    width = int(np.diff(core.first_pair).max())
    next_states = (core.transition @ core.by_state.T).nnz / core.pairs
    return min(_MOST_PLACES, int(_MOST_ARRIVAL_ENTRIES / (1 + signals * next_states * width)))


def tracking(
    core: Core, deadline: Deadline, prices: FloatArray, allowance: Callable[[], float]
) -> Iterator[Tracked]:
    """Yield the turns of solving over ever more beliefs, until no policy in use needs a hint."""
    places = ReachedPlaces(core)
    most_places = _most_places(core)
    counted = 0.0
    while len(places) <= most_places:
        places.build()
        yield Tracked(Bound(work=places.work - counted), [], prices)
        counted = places.work
        priced = PricedMdp(
            core, places.mdp, places.stream, deadline, allowance, keeps_policies=True
        )
        for bound in priced.bounds(prices, _SOURCE):
            yield Tracked(bound, [], prices)
        prices = priced.best_prices
        mixed = priced.mixed_policies()
        tables = (_table_of(places, each.policy) for each in mixed)
        yield Tracked(Bound(), [table for table in tables if table is not None], prices)
        row_weights = [_row_weights(places, each) for each in mixed]
        if not mixed or not places.extend(np.sum(row_weights, axis=0)):
            return


def _row_weights(places: ReachedPlaces, found: PricedPolicy) -> FloatArray:
    """Return how much a policy uses each row of the moves."""
    mdp = places.mdp
    rows = mdp.policy_weights(found.policy).on_moves
    reached = reachable(rows @ mdp.moves, mdp.start > 0)
    return np.asarray(rows.T @ (reached * (found.visits.clip(0) + _PASSING_WEIGHT)))


def _table_of(places: ReachedPlaces, policy: DeterministicPolicy) -> MemoryTable | None:
    """Return the policy that takes each belief for its nearest place, unless it is too large.

    A memory value is a place for each state that may come next.
    """
    core = places.core
    _, signals, actions = core.shape
    most = most_values_before_merging(core)
    first_arrival = np.searchsorted(places.arrivals.row, np.arange(places.mdp.moves.shape[0] + 2))
    first_cell = np.searchsorted(places.cells, np.arange(len(places) + 1) * signals)
    memories: list[tuple[int, ...]] = []
    numbers: dict[tuple[int, ...], int] = {(): 0}  # after the end, any memory will do

    def memory_after(row: int) -> int:
        following = tuple(places.nearest[first_arrival[row] : first_arrival[row + 1]].tolist())
        if following not in numbers:
            numbers[following] = len(memories)
            memories.append(following)
        return numbers[following]

    memory_after(places.mdp.moves.shape[0])
    queries = []
    choices = []
    for memory in memories:  # grows as values are reached
        if len(memories) > most:
            return None
        # Where the memory has no place, the first open query and action will do.
        query = core.open_query.argmax(axis=1)
        choice = core.open_action.argmax(axis=2)
        for place in memory:
            state = places.state[place]
            query[state] = policy.query[place]
            for cell in range(first_cell[place], first_cell[place + 1]):
                signal = places.cells[cell] % signals
                if core.queries.of_signal[signal] == query[state]:
                    action = policy.action[place, signal]
                    choice[state, signal] = memory_after(cell * actions + action) * actions + action
        queries.append(query)
        choices.append(choice)
    if not queries:
        return None
    return MemoryTable.deterministic(core, np.array(queries), np.array(choices), first_memory=0)
