"""Running many episodes of a policy side by side."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.queries import NOBODY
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
    _, signals, actions = core.shape
    random = np.random.default_rng(seed)
    world = World(core)
    asking = Sampler(exact.table.ask)
    acting = Sampler(exact.table.act.reshape(-1, actions))

    constraints = budgeted(core, budget).constraints
    reward = _Totals(core.reward, count)
    asked = _Totals(asks(core.queries), count)
    length = _Totals(STEPS, count)
    usage = [_Totals(constraint.row(None).stream, count) for constraint in constraints]

    episode = np.arange(count)
    pair = world.start(count, random)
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
        state = core.pair_state.take(pair)
        query = asking.draw(state, random)
        signal = world.signal(pair, query, random)
        action = acting.draw(state * signals + signal, random)
        reached = world.move(pair, action, random)

        taken = _Steps(pair, state, query, signal, action)
        running = slice(None) if len(pair) == count else episode
        for totals in (reward, asked, length, *usage):
            totals.add(running, taken, weight=core.criterion.discount**step)
        if log:
            logged_rows += len(pair)
            refuse_log_of(logged_rows)
            columns = [episode, np.full(len(pair), step), pair, signal, action, reached]
            logged.append(np.array(columns, dtype=np.int32))
        pair = reached

    if not length.plain.any():
        raise InputError("every simulated episode started in a terminal state; use more episodes")
    if core.criterion.average:
        for totals in (reward, asked, length, *usage):
            totals.weighted /= steps
    return Episodes(
        reward=reward.weighted,
        weighted_asks=asked.weighted,
        weighted_steps=length.weighted,
        asks=asked.plain,
        lengths=length.plain,
        overruns={
            constraint.name: _overrun_share(constraint, totals)
            for constraint, totals in zip(constraints, usage, strict=True)
        },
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
    core, order = exact.core, np.argsort(columns[0], kind="stable")
    episode, step, pair, signal, action, reached = (column[order] for column in columns)
    state, query, count = core.pair_state[pair], core.queries.of_signal[signal], len(core.actions)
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
    reward = Stream(core.reward.by_action).at(pair, state, 0 * query + NOBODY, signal, action)
    return Table(
        "log", labels, {"reward": reward, "probability": chances[state, signal, action % count]}
    )


def typical_overruns(exact: Evaluation, budget: float, clock: Deadline | None = None) -> Episodes:
    """Return a short run that shows how often the averages are exceeded.

    Where episodes never end, it lasts as many steps as the discount makes them worth, or 100.
    """
    core = exact.core
    steps = 100 if core.criterion.average else round(exact.steps)
    if core.ending.nnz:
        steps = max(20 * steps, int(min(core.criterion.longest, 100)))
    return run_episodes(exact, budget, count=500, steps=min(max(steps, 1), 1000), clock=clock)
