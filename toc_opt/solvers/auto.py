"""Running a backend to a finished answer, and choosing one where the user has not."""

import math
from dataclasses import replace

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError
from toc_opt.reductions.memory import FixedMemory
from toc_opt.solvers import backends
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.settings import Settings

_MOST_INTEGER_CELLS = 200_000
_ROUNDS_PER_START = 2


def repair_and_merge(task: Task, *answers: Answer) -> tuple[Answer, Incumbent]:
    """Return the first answer with the best repaired policy and the best bound of them all."""
    best = Incumbent(task.core, task.keep)
    for answer in answers:
        best.offer(answer.table, answer.visits)
    best.tidy()
    # A bound that a policy beats is left for the checker to drop, unless there is a sound one.
    beaten = best.reward - (best.evaluation.gap_scale.resolution if best.evaluation else 0)
    tightest = min(
        answers,
        key=lambda a: (
            a.bound is None or a.bound < beaten,
            math.inf if a.bound is None else a.bound,
        ),
    )
    visits = best.evaluation.visits if best.evaluation else None
    merged = replace(
        answers[0],
        table=best.table,
        visits=visits,
        bound=tightest.bound,
        bound_source=tightest.bound_source,
        tidy=True,
    )
    return merged, best


def _settled(task: Task, answer: Answer, best: Incumbent) -> bool:
    return answer.bound is not None and (
        answer.bound == -math.inf
        or (best.table is not None and best.gap(answer.bound) <= task.settings.gap)
    )


def needs_memory(task: Task) -> bool:
    """Return whether memory is allowed, and could add to the best table."""
    return task.memory and (task.core.deterministic or not task.core.fresh)


def automatic(task: Task) -> str:
    """Return the backend that suits a task best."""
    if task.formulation in ("product", "printed"):
        return "scip"
    if task.formulation in ("sdp", "sdp2"):
        return "cvxpy:CLARABEL"
    if needs_memory(task) and not task.formulation:
        return "memory"
    if task.formulation or task.core.deterministic:
        return "highs"
    return "dp" if task.core.fresh else "global"


def run_backend(backend: str, task: Task) -> tuple[str, Answer, float | None]:
    """Return the backend that was used, its answer, and what a deterministic policy gives up."""
    name = automatic(task) if backend == "auto" else backend
    if needs_memory(task) and name == "local" and task.max_memory is None:
        return name, _briefly_with_memory(task), None
    if needs_memory(task) and not backends.backend_named(name).remembers:
        return _with_fixed_memory(backend, task)
    if task.core.deterministic and name != "memory":
        return _deterministic(name, task, backend == "auto")
    if task.core.deterministic and task.start is None:
        backends.check(name, task)
        settings = Settings(task.settings.deadline.part(0.1), task.settings.gap)
        task = replace(task, start=run_backend("auto", Task(task.core, settings))[1].table)
    answer = backends.run(name, task)
    if answer.tidy:
        return name, answer, None
    answer, best = repair_and_merge(task, answer)
    for other in ("highs", "local") if backend == "auto" and name == "dp" else ():
        stalled = best.table is None or (other == "highs" and answer.stop in ("failed", "limit"))
        if stalled and not _settled(task, answer, best) and not task.settings.deadline.passed:
            name, (answer, best) = other, repair_and_merge(task, backends.run(other, task), answer)
    return name, answer, None


def _briefly_with_memory(task: Task) -> Answer:
    """Seek a policy with memory and no proof, for rounds in proportion to the starts."""
    backends.check("local", task)
    rounds = _ROUNDS_PER_START * task.settings.counts("local", starts=32)["starts"]
    settings = replace(task.settings, options={})
    brief = replace(task, settings=settings, wants_bound=False, rounds=rounds)
    answer = backends.run("memory", brief)
    stop = answer.stop if answer.stop in ("time_limit", "interrupted") else "local_optimum"
    return replace(answer if answer.tidy else repair_and_merge(task, answer)[0], stop=stop)


def _with_fixed_memory(backend: str, task: Task) -> tuple[str, Answer, float | None]:
    """Solve for the best table over state and memory."""
    if task.max_memory is None:
        raise UnsuitableError(
            f"{'a formulation' if backend == 'auto' else backend} needs a fixed number of memory "
            "values; set max_memory (--max-memory), or use the backend memory"
        )
    fixed = FixedMemory(task.core, task.max_memory)
    name, answer, given_up = run_backend(backend, Task(fixed.core, task.settings, task.formulation))
    return name, lifted(fixed, answer), given_up


def lifted(fixed: FixedMemory, answer: Answer) -> Answer:
    """Return a repaired answer over state and memory as one whose policy has that memory."""
    policy = fixed.lift(answer.table) if answer.table else None
    return replace(answer, table=None, visits=None, policy=policy, tidy=True)


def _deterministic(name: str, task: Task, chosen_here: bool) -> tuple[str, Answer, float | None]:
    """Solve the integer program, beside the randomised problem that shows the value given up."""
    settings, core = task.settings, task.core
    backends.check(name, task)
    relaxed = Task(
        replace(core, deterministic=False),
        Settings(settings.deadline.part(0.3), settings.gap),
        keep=task.keep,
    )
    loose, randomised = repair_and_merge(relaxed, backends.run(automatic(relaxed), relaxed))
    answer, best = repair_and_merge(task, loose)
    if (
        chosen_here
        and not task.formulation
        and (answer.bound == -math.inf or best.reward >= randomised.reward > -math.inf)
        and _settled(task, answer, best)
    ):
        name = automatic(relaxed)
    elif chosen_here and core.says.size * core.shape[2] > 2 * _MOST_INTEGER_CELLS:
        message = (
            "the integer program is too large; this policy keeps the most useful asks of the "
            "randomised one"
        )
        answer = replace(answer, stop="limit", message=message)
    else:
        answer, best = repair_and_merge(
            task,
            backends.run(name, task),
            *[loose if chosen_here else replace(loose, bound=None)]
            * (chosen_here or settings.deadline.passed),
        )
    if (
        chosen_here
        and best.table is None
        and answer.bound != -math.inf
        and core.open_query[:, NOBODY].all()
    ):
        silent = core.open_query & (np.arange(len(core.queries)) == NOBODY)
        alone = relaxed.restricted(replace(relaxed.core, open_query=silent))
        alone = replace(alone, settings=Settings(settings.deadline.part(0.5)))
        answer, best = repair_and_merge(
            task, answer, replace(backends.run(automatic(alone), alone), bound=None)
        )
    given_up = (
        max(randomised.reward - best.reward, 0.0) if best.table and randomised.table else None
    )
    return name, replace(answer, prices=None), given_up
