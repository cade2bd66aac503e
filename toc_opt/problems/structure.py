"""The class of a problem, and the equivalent problems that solvers work on."""

from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, Sparse, csr, normalised, ratio, row_sums, scale_rows
from toc_opt.problems.graph import common_draw
from toc_opt.problems.problem import Problem, check_size, derived
from toc_opt.problems.rules import Rules

ProblemClass: TypeAlias = Literal["fresh", "persistent advice", "persistent hidden"]


def problem_class(problem: Problem) -> ProblemClass:
    """Return what carries over between steps, judged from the numbers."""
    core = collapsed(problem)
    if core.draw is not None:
        return "fresh"
    return "persistent advice" if core.reveals else "persistent hidden"


def _arrivals(problem: Problem) -> Sparse:
    """Return every way of arriving at pairs: the start, and each move that can be made."""
    rows = np.flatnonzero((problem.defined & problem.live[:, None]).ravel())
    return sparse.vstack([problem.initial[None, :], problem.transition[rows]], format="csr")


def factored(problem: Problem) -> Problem:
    """Return the problem with a `draw`, if its hidden values turn out to be drawn afresh."""
    if problem.draw is not None:
        return problem
    draw = common_draw(_arrivals(problem), problem.pair_state, len(problem.states))
    if draw is None:
        return problem
    initial = (problem.by_state @ problem.initial)[problem.pair_state] * draw
    transition = sparse.csr_array(problem.transition @ problem.by_state.T)
    return replace(problem, draw=draw, initial=initial, transition=transition)


@derived
def collapsed(problem: Problem) -> Problem:
    """Return the problem over (state, advice) pairs (Prop. 11), where one is equivalent.

    That holds when the belief in the hidden value, given state and advice, does not depend on
    the past, or when hidden values that give the same advice behave alike.
    """
    if problem.reveals:
        return problem
    cells = np.flatnonzero(problem.heard)
    hearing = problem.hearing[:, cells]
    if problem.draw is not None:
        return _over_advice(problem, hearing, problem.draw)
    seen = row_sums(_arrivals(problem).T)
    if _belief_is_fixed(problem, hearing, seen) or _hidden_is_idle(problem, hearing):
        return factored(_over_advice(problem, hearing, seen))
    return problem


def _belief_is_fixed(problem: Problem, hearing: Sparse, seen: FloatArray) -> bool:
    # Two random blends of the arrivals have the same beliefs only if all arrivals do.
    arrivals = _arrivals(problem)
    blend = np.random.default_rng(0).random(arrivals.shape[0]) @ arrivals
    first, second = (_beliefs(hearing, weights) for weights in (seen, blend))
    if abs(first - second).max() > 1e-11:
        return False
    pair, cell = hearing.nonzero()
    spread = csr(hearing.data, pair, np.arange(hearing.nnz), (problem.pairs, hearing.nnz))
    return common_draw(arrivals @ spread, cell, hearing.shape[1]) is not None


def _hidden_is_idle(problem: Problem, hearing: Sparse) -> bool:
    pair, cell = hearing.nonzero()
    some = np.empty(hearing.shape[1], dtype=int)
    some[cell] = pair
    tables = [problem.reward, *(limit.cost for limit in problem.rules.limits)]
    if not all(np.array_equal(table[pair], table[some[cell]]) for table in tables):
        return False
    moves = (problem.transition @ hearing).reshape((problem.pairs, -1)).tocsr()
    return bool(abs(moves[pair] - moves[some[cell]]).max() <= 1e-14)


def _beliefs(hearing: Sparse, weights: FloatArray) -> Sparse:
    """Return the (cells, pairs) probabilities of each pair given its state and the advice."""
    joint = sparse.csr_array(scale_rows(hearing, weights).T)
    plain = sparse.csr_array(hearing.T)
    joint = joint + scale_rows(plain, (row_sums(joint) == 0).astype(float))
    return scale_rows(joint, ratio(1.0, row_sums(joint)))


def _over_advice(problem: Problem, hearing: Sparse, weights: FloatArray) -> Problem:
    state, advice = np.nonzero(problem.heard)
    belief = _beliefs(hearing, weights)
    check_size(
        "transitions by advice",
        (belief > 0).sum(axis=0) @ np.diff(problem.transition.indptr[:: len(problem.actions)]),
    )
    by_action = sparse.kron(belief, sparse.eye_array(len(problem.actions)), format="csr")
    transition = by_action @ problem.transition
    limits = tuple(replace(limit, cost=belief @ limit.cost) for limit in problem.rules.limits)
    return replace(
        problem,
        hidden=problem.advice,
        pair_state=state,
        pair_hidden=advice,
        initial=problem.initial @ hearing,
        draw=None if problem.draw is None else problem.draw @ hearing,
        transition=transition @ hearing if problem.draw is None else transition,
        ending=by_action @ problem.ending,
        human=np.eye(len(problem.advice))[advice],
        reward=belief @ problem.reward,
        rules=replace(problem.rules, limits=limits),
    )


@derived
def staged(problem: Problem) -> Problem:
    """Return the problem with a copy of each state for each step of its horizon, if it has one."""
    steps = problem.rules.horizon
    if steps is None:
        return problem
    check_size("states times the horizon, at 20 cells each,", 20 * steps * len(problem.states))
    cells = max(problem.transition.nnz, problem.human.size, np.prod(problem.shape, dtype=float))
    check_size("transitions times the horizon", steps * float(cells))

    def tiled(table: Any) -> Any:
        return None if table is None else np.tile(table, (steps,) + (1,) * (table.ndim - 1))

    rules = problem.rules
    timed = Rules(
        rules.budget,
        tiled(rules.ask_cost),
        rules.max_asks,
        tuple(replace(limit, cost=tiled(limit.cost)) for limit in rules.limits),
        tuple(replace(group, members=tiled(group.members)) for group in rules.groups),
        tiled(rules.forbidden),
        tiled(rules.must_ask),
        tiled(rules.never_ask),
        rules.obey,
        rules.deterministic,
    )
    onward = row_sums(problem.transition)
    last = np.append(np.zeros((steps - 1) * len(onward)), onward)
    offsets = np.repeat(np.arange(steps) * len(problem.states), problem.pairs)
    ending = sparse.kron(np.ones((steps, 1)), problem.ending, format="csr")
    return replace(
        problem,
        states=tuple(f"{state}@{step}" for step in range(steps) for state in problem.states),
        terminal=(*problem.terminal, f"@{steps}"),
        pair_state=tiled(problem.pair_state) + offsets,
        pair_hidden=tiled(problem.pair_hidden),
        initial=np.append(problem.initial, np.zeros((steps - 1) * problem.pairs)),
        draw=tiled(problem.draw),
        transition=sparse.csr_array(
            sparse.kron(sparse.eye_array(steps, k=1), problem.transition, format="csr")
        ),
        ending=sparse.csr_array(
            sparse.hstack([ending, sparse.csr_array(last[:, None])], format="csr")
        ),
        human=tiled(problem.human),
        reward=tiled(problem.reward),
        rules=timed,
        steps=steps,
    )


@derived
def reduced(problem: Problem) -> Problem:
    """Return the simplest problem on which every policy is worth the same as on `problem`.

    The horizon is unrolled and hidden values are collapsed. At discount 1, pairs that no policy
    reaches end the episode, so that a loop among them cannot carry occupation.
    """
    core = collapsed(problem)
    if core.rules.horizon is not None:
        return factored(staged(core))
    if core.discount < 1 or core.steps or core.live.all():
        return core
    live = np.repeat(core.live, len(core.actions))
    dead = csr(1.0, np.flatnonzero(~live), 0, core.ending.shape)
    transition = scale_rows(core.transition, live.astype(float)).copy()
    transition.eliminate_zeros()
    ending = scale_rows(core.ending, live.astype(float)) + dead
    return replace(core, transition=transition, ending=ending)


def typical_belief(problem: Problem) -> FloatArray:
    """Return a distribution over each state's pairs, for states that a policy never visits."""
    if problem.draw is not None:
        return problem.draw
    weights = problem.initial + row_sums(problem.transition.T) + 1e-12
    return np.asarray(weights / (problem.by_state @ weights)[problem.pair_state])


def uniform_acting(problem: Problem) -> FloatArray:
    """Return the (pairs, actions) probabilities of choosing evenly among allowed actions."""
    return normalised(problem.allowed.astype(float))[problem.pair_state]
