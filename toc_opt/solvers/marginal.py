"""From a backend's table and multipliers to prices, which say what one more of each is worth.

`priced.right_slopes` has the mathematics. `dp` and `memory` apply it with their own columns, and
the answers of all other backends come here.
"""

from contextlib import suppress
from dataclasses import replace

from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.priced import dp
from toc_opt.solvers.priced.linearised import LinearisedTable
from toc_opt.solvers.priced.right_slopes import Prices
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import OverdueError

_GRACE_SECONDS = 0.2
"""What the prices at a table are given, even when the time is up."""


def with_prices(task: Task, answer: Answer) -> Answer:
    """Return a repaired answer with its prices, if its table is an optimum that has any."""
    core = task.core
    if answer.prices is not None or answer.table is None or core.deterministic or not core.rows:
        return answer
    claims_optimum = answer.multipliers is not None or answer.stop in ("converged", "local_optimum")
    if task.needs_memory or not claims_optimum:
        return answer
    with suppress(NoValueError, OverdueError):  # the policy is of use without its prices
        if prices := _prices(task, answer):
            return replace(answer, multipliers=prices.multipliers, prices=prices.slopes)
    return answer


def _prices(task: Task, answer: Answer) -> Prices | None:
    """Return the solver's multipliers if they are unique, and otherwise the least."""
    assert answer.table is not None
    deadline = task.settings.deadline
    linearised = LinearisedTable(Evaluation(task.core, answer.table, answer.visits))
    if answer.multipliers is not None and (prices := linearised.unique_prices(answer.multipliers)):
        return prices
    if task.core.fresh and not deadline.passed and (prices := _prices_by_dp(task)):
        return prices
    if deadline.remaining < _GRACE_SECONDS:
        deadline = Deadline(_GRACE_SECONDS)
    return linearised.prices(deadline)


def _prices_by_dp(task: Task) -> Prices | None:
    """Return the exact prices. Gradients miss what is best in states that one more would open."""
    silent_deadline = task.settings.deadline.relayed(None)
    answer = dp.solve(Task(task.core, Settings(silent_deadline, task.settings.gap)))
    if answer.multipliers is None or answer.prices is None:
        return None
    return Prices(answer.multipliers, answer.prices)
