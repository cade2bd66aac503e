"""Running many episodes of a policy side by side."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.streams import STEPS, Constraint, Stream
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.constraints import asks
from toc_opt.problems.problem import budgeted
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.support.sampling import Sampler
from toc_opt.tables.table import Labels, Table

MOST_LOG_ROWS = 50_000_000
OVERRUN_TOLERANCE = 1e-9  # of one step's amount: above the rounding in an episode's total

# The size of the short run behind a summary.
_TYPICAL_EPISODES = 500
_TYPICAL_STEPS = 100
_MOST_TYPICAL_STEPS = 1000
_MEAN_LENGTHS = 20  # few episodes outlast so many times the mean


def refuse_log_of(rows: float) -> None:
    if rows > MOST_LOG_ROWS:
        raise InputError(
            f"the log would have over {MOST_LOG_ROWS:,} rows; use fewer episodes or steps"
        )


@dataclass(frozen=True, eq=False)
class Episodes:
    """What each episode earned and used.

    Attributes
    ----------
    reward, weighted_asks, weighted_steps : ndarray of shape (episodes,)
        Totals under the criterion.
    asks, lengths : ndarray of shape (episodes,)
        Plain counts.
    overruns : dict
        For each constraint, the share of episodes that break it on their own. Shares of steps are
        then plain ones, and totals are discounted as in the constraint.
    cut_short : int
        The episodes still running after `steps` steps.
    """

    reward: FloatArray
    weighted_asks: FloatArray
    weighted_steps: FloatArray
    asks: FloatArray
    lengths: FloatArray
    overruns: dict[str, float]
    steps: int
    cut_short: int
    log: Table | None


class _Steps(NamedTuple):
    """One step of each of some episodes."""

    pair: IntArray
    state: IntArray
    query: IntArray
    signal: IntArray
    action: IntArray


class _Totals:
    """Each episode's total of a stream: `plain`, and `weighted` by the discount."""

    def __init__(self, stream: Stream, episodes: int) -> None:
        self._stream = stream
        self.plain = np.zeros(episodes)
        self.weighted = np.zeros(episodes)

    def add(self, episodes: IntArray | slice, steps: _Steps, weight: float) -> None:
        amount = self._stream.at(*steps)
        self.plain[episodes] += amount
        self.weighted[episodes] += weight * amount


class _Ledger:
    """The totals that each episode has run up so far."""

    def __init__(self, core: Core, budget: float, count: int) -> None:
        self.constraints = budgeted(core, budget).constraints
        self.reward = _Totals(core.reward, count)
        self.asks = _Totals(asks(core.queries), count)
        self.steps = _Totals(STEPS, count)
        self.usage = [_Totals(limit.row(None).stream, count) for limit in self.constraints]
        self.totals = [self.reward, self.asks, self.steps, *self.usage]

    def overruns(self) -> dict[str, float]:
        return {
            constraint.name: _overrun_share(constraint, totals)
            for constraint, totals in zip(self.constraints, self.usage, strict=True)
        }


class _Player:
    """Draws the steps of a table in its world."""

    def __init__(self, exact: Evaluation, seed: int) -> None:
        self._core = exact.core
        self._random = np.random.default_rng(seed)
        self._world = World(exact.core)
        self._asking = Sampler(exact.table.ask)
        self._acting = Sampler(exact.table.act.reshape(-1, exact.core.shape[2]))

    def start(self, count: int) -> IntArray:
        return self._world.start(count, self._random)

    def step(self, pair: IntArray) -> tuple[_Steps, IntArray]:
        """Return one step from each of some pairs, and where it leads."""
        state = self._core.pair_state.take(pair)
        query = self._asking.draw(state, self._random)
        signal = self._world.signal(pair, query, self._random)
        action = self._acting.draw(state * self._core.shape[1] + signal, self._random)
        reached = self._world.move(pair, action, self._random)
        return _Steps(pair, state, query, signal, action), reached


def run_episodes(
    exact: Evaluation,
    budget: float,
    *,
    count: int,
    steps: int,
    seed: int = 0,
    log: bool = False,
    clock: Deadline | None = None,
) -> Episodes:
    """Run seeded episodes, for so many steps at most or until the clock runs out."""
    core = exact.core
    player = _Player(exact, seed)
    ledger = _Ledger(core, budget, count)
    episode = np.arange(count)
    pair = player.start(count)
    logged = []
    logged_rows = 0
    for step in range(steps):
        going = pair < core.pairs
        if not going.all():
            episode = episode[going]
            pair = pair[going]
        if not len(pair):
            break
        if step and clock and clock.passed:
            steps = step
            break
        taken, reached = player.step(pair)
        running = slice(None) if len(pair) == count else episode
        for totals in ledger.totals:
            totals.add(running, taken, weight=core.criterion.discount**step)
        if log:
            logged_rows += len(pair)
            refuse_log_of(logged_rows)
            columns = [episode, np.full(len(pair), step), pair, taken.signal, taken.action, reached]
            logged.append(np.array(columns, dtype=np.int32))
        pair = reached

    if not ledger.steps.plain.any():
        raise InputError("every simulated episode started in a terminal state; use more episodes")
    if core.criterion.average:
        for totals in ledger.totals:
            totals.weighted /= steps
    return Episodes(
        reward=ledger.reward.weighted,
        weighted_asks=ledger.asks.weighted,
        weighted_steps=ledger.steps.weighted,
        asks=ledger.asks.plain,
        lengths=ledger.steps.plain,
        overruns=ledger.overruns(),
        steps=steps,
        cut_short=int(np.count_nonzero(pair < core.pairs)),
        log=_log(exact, *np.concatenate(logged, axis=1)) if log else None,
    )


def _overrun_share(constraint: Constraint, totals: _Totals) -> float:
    """Return the share of episodes that break a constraint on their own."""
    allowed = constraint.row(None).limit + OVERRUN_TOLERANCE * constraint.amount.largest
    used = totals.plain if constraint.per else totals.weighted
    return float(np.mean(used > allowed))


def _log(exact: Evaluation, *columns: np.ndarray) -> Table:
    """Return the steps, which come as columns in the order of time, as a table by episode."""
    core = exact.core
    order = np.argsort(columns[0], kind="stable")
    episode, step, pair, signal, action, reached = (column[order] for column in columns)
    state = core.pair_state[pair]
    query = core.queries.of_signal[signal]
    count = len(core.actions)
    ends = len(core.states.names) + np.arange(len(core.terminal))
    arrived = np.append(core.states.codes[core.pair_state], ends)[reached]
    labels = {
        "episode": Labels(episode, tuple(map(str, range(episode.max() + 1)))),
        "step": Labels(step, tuple(map(str, range(step.max() + 1)))),
        "state": core.states[state],
        **core.queries.human_index(query),
        "advice": core.queries.signal_advice[signal],
        "action": Labels(action % count, core.actions),
        "next_state": Labels(arrived, (*core.states.names, *core.terminal)),
    }
    chances = exact.table.act.reshape(*core.shape[:2], -1, count).sum(axis=2)
    before_ask_costs = Stream(core.reward.by_action)
    numbers = {
        "reward": before_ask_costs.at(pair, state, query, signal, action),
        "probability": chances[state, signal, action % count],
    }
    return Table("log", labels, numbers)


def typical_overruns(exact: Evaluation, budget: float, clock: Deadline | None = None) -> Episodes:
    """Return a short run that shows how often the averages are exceeded.

    Where episodes never end, it lasts as many steps as the discount makes them worth, or 100.
    """
    core = exact.core
    steps = _TYPICAL_STEPS if core.criterion.average else round(exact.steps)
    if core.ending.nnz:
        steps = max(_MEAN_LENGTHS * steps, int(min(core.criterion.longest, _TYPICAL_STEPS)))
    steps = min(max(steps, 1), _MOST_TYPICAL_STEPS)
    return run_episodes(exact, budget, count=_TYPICAL_EPISODES, steps=steps, clock=clock)
