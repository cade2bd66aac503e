"""Choosing a backend where the user has not, and running one to a repaired answer.

`backends` says how to add one. For `auto` to choose it, give it a case in `automatic`.
"""

from dataclasses import replace

from toc_opt.core.evaluation import Evaluation
from toc_opt.errors import NoValueError, UnsuitableError
from toc_opt.reductions.memory import FixedMemory
from toc_opt.solvers import backends
from toc_opt.solvers.deterministic import solve_deterministic, solve_deterministic_automatically
from toc_opt.solvers.interface import Answer, BackendAnswer, Task
from toc_opt.solvers.marginal import with_prices
from toc_opt.solvers.merging import is_settled, lifted, repair_and_merge
from toc_opt.solvers.settings import Settings
from toc_opt.solvers.wandering import TieBreak, Timed, may_wander, with_step_cost

_ROUNDS_PER_START = 2
"""The default starts then allow 64 rounds of growth, by which a small problem has settled."""

_FIRST_TABLE_SHARE = 0.25
"""Of the time limit: the most that the first deterministic table takes from the search for more."""

_TIE_BREAK_SHARE = 0.5
"""Of the time that is left once a table is proved optimal. The rest is kept back to check it."""

_TIE_BREAK_STARTS = 6
"""A cost on each step leaves few local optima, and the search may be made at several costs."""

_FIRST_TABLE_NODES = 200
"""That table need only be good, so its branch and bound is cut short."""


def automatic(task: Task) -> str:
    """Return the backend that suits a task best. The first case that applies decides."""
    if task.formulation in ("product", "printed"):
        return "scip"
    if task.formulation in ("sdp", "sdp2"):
        return "cvxpy:CLARABEL"
    if task.formulation:  # the others are linear
        return "highs"
    if task.needs_memory:
        return "memory"
    if task.core.deterministic:
        return "highs"
    return backends.for_randomised_tables(task.core)


def run_backend(backend: str, task: Task) -> BackendAnswer:
    """Run a backend, or ``"auto"``, and return its repaired answer, which does not wander."""
    solved = _run_by_case(backend, task)
    return solved._replace(answer=_with_soonest_table(task, solved.answer))


def _with_soonest_table(task: Task, answer: Answer) -> Answer:
    """Return an optimal answer with a table that ends sooner, if there is one that is as good."""
    core = task.core
    if task.needs_memory:  # that search breaks its own ties
        return answer
    if (
        not may_wander(core.criterion, len(core.start))
        or answer.table is None
        or answer.bound is None
    ):
        return answer
    if answer.visits is not None and answer.visits.sum() <= len(core.start):
        return answer
    deadline = task.settings.deadline.part(_TIE_BREAK_SHARE)
    backend = "auto" if core.fresh or core.deterministic else "local"
    options = {"starts": _TIE_BREAK_STARTS} if backend == "local" else {}
    settings = Settings(deadline, task.settings.gap, options, task.settings.seed)

    def evaluated(own: Answer) -> Evaluation | None:
        try:
            return None if own.table is None else Evaluation(core, own.table, own.visits)
        except NoValueError:
            return None

    def solve_at(cost: float) -> Timed[Answer] | None:
        other = evaluated(_run_by_case(backend, Task(with_step_cost(core, cost), settings)).answer)
        if other is None:
            return None
        sooner = replace(answer, table=other.table, visits=other.visits)
        return Timed(sooner, other.reward, other.steps)

    found = evaluated(answer)
    if found is None:
        return answer
    tie_break = TieBreak(
        mdp=core.mdp,
        reward=core.reward,
        bound=answer.bound,
        scale=found.gap_scale,
        gap=task.settings.gap,
        deadline=deadline,
    )
    soonest = tie_break.soonest(Timed(answer, found.reward, found.steps), solve_at)
    return replace(soonest, stop=deadline.stop(soonest.stop))


def _run_by_case(backend: str, task: Task) -> BackendAnswer:
    """Run a backend, and repair its answer. The first case that applies decides."""
    is_auto = backend == "auto"
    name = automatic(task) if is_auto else backend
    remembers = backends.backend_named(name).remembers

    if task.needs_memory and name == "local" and task.max_memory is None:
        return BackendAnswer(name, _grow_memory_without_bound(task))
    if task.needs_memory and not remembers:
        return _solve_with_fixed_memory(backend, task)
    if task.core.deterministic and remembers:
        return BackendAnswer(name, _solve_from_deterministic_table(name, task))
    if task.core.deterministic and is_auto:
        return solve_deterministic_automatically(name, task)
    if task.core.deterministic:
        return solve_deterministic(name, task)
    if is_auto and name == "dp":
        return _solve_by_dp_or_others(task)
    return BackendAnswer(name, _run_and_repair(name, task))


def _run_and_repair(name: str, task: Task) -> Answer:
    answer = backends.run(name, task)
    if not answer.tidy:
        answer, _ = repair_and_merge(task, answer)
    return with_prices(task, answer)


def _solve_by_dp_or_others(task: Task) -> BackendAnswer:
    """Run `dp`. If it stalls, go on to the LP, and if there is still no table, to the ascent."""
    name = "dp"
    answer = backends.run(name, task)
    if answer.tidy:
        return BackendAnswer(name, with_prices(task, answer))
    answer, best = repair_and_merge(task, answer)

    def may_go_on() -> bool:
        return not is_settled(task, answer, best) and not task.settings.deadline.passed

    stalled = best.table is None or answer.stop in ("failed", "limit")
    if stalled and may_go_on():
        name = "highs"
        answer, best = repair_and_merge(task, backends.run(name, task), answer)
    if best.table is None and may_go_on():
        name = "local"
        answer, best = repair_and_merge(task, backends.run(name, task), answer)
    return BackendAnswer(name, with_prices(task, answer))


def _grow_memory_without_bound(task: Task) -> Answer:
    """Run the search with memory on behalf of `local`, for rounds in proportion to its starts."""
    from toc_opt.solvers.local.multistart import starts_of  # slow: it loads HiGHS

    backends.check("local", task)
    rounds = _ROUNDS_PER_START * starts_of(task.settings)
    settings = replace(task.settings, options={})
    brief_task = replace(task, settings=settings, wants_bound=False, rounds=rounds)
    answer = _run_and_repair("memory", brief_task)
    return answer if answer.cut_short else replace(answer, stop="local_optimum")


def _solve_with_fixed_memory(backend: str, task: Task) -> BackendAnswer:
    """Solve for the best table over state and memory."""
    if task.max_memory is None:
        refusing = "a formulation" if backend == "auto" else backend
        raise UnsuitableError(
            f"{refusing} needs a fixed number of memory values; set max_memory (--max-memory), or "
            "use the backend memory"
        )
    fixed = FixedMemory(task.core, task.max_memory)
    solved = run_backend(backend, Task(fixed.core, task.settings, task.formulation))
    return solved._replace(answer=lifted(fixed, solved.answer))


def _solve_from_deterministic_table(name: str, task: Task) -> Answer:
    """Run a search with memory from a good deterministic table, which it cannot find itself."""
    if task.start is not None:
        return _run_and_repair(name, task)
    backends.check(name, task)
    settings = Settings(
        task.settings.deadline.part(_FIRST_TABLE_SHARE),
        task.settings.gap,
        options={"mip_max_nodes": _FIRST_TABLE_NODES},
    )
    first = solve_deterministic_automatically("highs", Task(task.core, settings)).answer
    return _run_and_repair(name, replace(task, start=first.table)).resting_on(first)
