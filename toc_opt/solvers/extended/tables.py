"""The tables that a solver's point may stand for, once its noise is set aside."""

from collections.abc import Iterator

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import completed
from toc_opt.models.blocks import selectors
from toc_opt.models.choices import Runs
from toc_opt.models.pairs import doubtful_cells
from toc_opt.models.policy_space import PolicySpace
from toc_opt.solvers.circulation import following_in, wandering_tables
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.support.arrays import BoolArray, FloatArray

_FINE_NOISE = 1e-9
_COARSE_NOISE = 1e-6
"""Shares of the largest variable that may be only noise: from a precise solver, and from any."""


def tables_at(task: ExtendedTask, own: FloatArray, barred: BoolArray) -> Iterator[PolicyTable]:
    """Yield tables for values of the formulation's `own` variables, the plainest first.

    A tiny occupation is most often noise, but it may be a rare event, or the only way to a state.
    So the point is read both with and without such amounts.
    """
    formulation = task.formulation
    core = formulation.core
    own = np.where(barred, 0.0, np.maximum(own, 0.0))
    plain = _table_without_noise(task, own, barred, _FINE_NOISE)
    yield plain
    yield formulation.table(own)
    yield _table_without_noise(task, own, barred, _COARSE_NOISE)
    if formulation.name == "product":
        yield _table_of_probabilities(task, own, plain)
    if core.criterion.average and core.fresh and not core.deterministic:
        occupation = formulation.occupation.by_cell(own)
        for table in wandering_tables(core, occupation, plain, task.settings.gap):
            yield without_barred(task, table, barred)


def _table_without_noise(
    task: ExtendedTask, own: FloatArray, barred: BoolArray, noise: float
) -> PolicyTable:
    """Return the table of a point's larger values. It acts alone in the states that have none."""
    formulation = task.formulation
    kept = np.where(own > noise * own.max(), own, 0.0)
    table = formulation.table(kept)
    if formulation.core.deterministic:
        return table
    blank = formulation.occupation.by_cell(kept).sum(axis=(1, 2)) == 0
    alone = following_in(blank, table.alone(formulation.core), otherwise=table)
    return without_barred(task, alone, barred)


def _table_of_probabilities(task: ExtendedTask, own: FloatArray, other: PolicyTable) -> PolicyTable:
    """Return the table in the product form's probabilities, which hold in unvisited states too."""
    core = task.formulation.core
    has_variables = doubtful_cells(core)
    space = PolicySpace(Runs.of_cells(core, has_variables))
    table = space.table(selectors(task.formulation.program.columns), own)
    return PolicyTable(table.ask, np.where(has_variables[:, :, None], table.act, other.act))


def without_barred(task: ExtendedTask, table: PolicyTable, barred: BoolArray) -> PolicyTable:
    """Return a table without the choices that barred variables count, wherever it has others."""
    if not barred.any():
        return table
    core = task.formulation.core
    costs = task.step_costs
    counts = (barred.astype(float) @ costs.counted).reshape(costs.shape)
    happens = (core.says > 0)[:, :, None]
    free_steps = (happens & (counts == 0)).reshape(core.pairs, -1)
    is_free = (core.by_state @ free_steps.astype(float)).reshape(core.shape) > 0
    is_free &= core.open_choice
    no_free_action = core.possible & ~is_free.any(axis=2)
    free_query = core.open_query & (no_free_action @ core.queries.membership == 0)
    return PolicyTable.of(core, _only(table.ask, free_query), _only(table.act, is_free))


def _only(weights: FloatArray, free: BoolArray) -> FloatArray:
    """Return the weights on free choices; failing those the first free one, or else all of them."""
    kept = weights * free
    first_free = free & (np.cumsum(free, axis=-1) == 1)
    otherwise = np.where(free.any(axis=-1, keepdims=True), first_free, weights)
    return np.asarray(np.where(kept.any(axis=-1, keepdims=True), kept, otherwise))


def with_sound_unused_choices(
    task: ExtendedTask, evaluation: Evaluation, barred: BoolArray
) -> PolicyTable:
    """Return the table that, where it never goes, does not ask and acts as the reward is best."""
    core = evaluation.core
    sound = completed(evaluation)
    reached = core.by_state @ evaluation.reached.astype(float) > 0
    sound = following_in(reached, sound, otherwise=sound.alone(core))
    # Under the average, a state with no share of the steps may still be on the way to the others.
    passed_through = reached & (evaluation.state_visits <= 0)
    sound = without_barred(task, sound, barred)
    return following_in(passed_through, evaluation.table, otherwise=sound)
