"""The route of `auto` for a linear model: the search over sites if it suits, and then HiGHS."""

from dataclasses import replace

from toc_opt.solvers.extended.direct import solve_directly
from toc_opt.solvers.extended.interface import ExtendedAnswer, ExtendedTask
from toc_opt.solvers.extended.links import tightened
from toc_opt.solvers.extended.site_search import search_sites


def solve_linear(task: ExtendedTask) -> ExtendedAnswer:
    """Solve an LP or a mixed-integer one, using what is known of any links."""
    searched = None if task.settings.options else search_sites(task)  # options are for HiGHS
    if searched is None:
        return solve_directly(tightened(task), "highs")
    if searched.stop != "limit":
        return searched
    start = None if searched.best is None else searched.best.point
    started = replace(task, settings=replace(task.settings, start=start))
    return _with_best_of(solve_directly(tightened(started), "highs"), searched)


def _with_best_of(answer: ExtendedAnswer, earlier: ExtendedAnswer) -> ExtendedAnswer:
    """Return the answer with the better of the two candidates, and the lower of the bounds."""
    best = earlier.best
    if best is not None and (answer.best is None or best.score > answer.best.score):
        answer = replace(answer, best=best, claimed=None)
    bound = earlier.bound
    if bound is not None and (answer.bound is None or bound < answer.bound):
        answer = replace(answer, bound=bound, bound_source=earlier.bound_source)
    return answer
