"""A fleet's relaxation as a linear program: the capacity need hold only in expectation.

The variables count units. At each early step they are expected numbers, and at the step "later"
they are the discounted sums over all that follow. For each kind::

    maximise    sum of discount**step * (reward of alone and advised - cost of asks)
    flow        alone + asks at a place = the units that start there, or that the last step brings
    hearing     advised, summed over actions = asks * the chance of that advice
    capacity    asks, summed over kinds and places <= capacity

This is the dual of the search for prices in `relaxation`, so the multipliers of ``capacity`` are
the discounted prices. Under the average there is only "later", and ``total`` replaces the start.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from toc_opt.deadline import Deadline
from toc_opt.errors import unknown
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.kind_program import ASKS, BLOCKS, Choices, KindProgram, step_labels
from toc_opt.fleets.relaxation import bounding_kinds, discounted_steps, early_steps
from toc_opt.models.blocks import Columns, Rows
from toc_opt.models.choices import Index
from toc_opt.models.program import Program
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, csr
from toc_opt.tables.table import Labels

FORMULATIONS = ("by-step", "steady")

_MOST_ENTRIES = 4_000_000
"""Fewer steps are written out where all would have more, which no solver would finish."""


@dataclass(frozen=True, eq=False, repr=False)
class FleetFormulation:
    """The linear program whose optimum bounds every way of dispatching a fleet.

    Attributes
    ----------
    name : {"by-step", "steady"}
    program : Program
        It maximises the total reward, or minus the total cost.
    steps : int
        How many steps have rows of their own, before "later".
    """

    name: str
    fleet: Fleet
    program: Program
    steps: int
    role: ClassVar[str] = "relaxation"

    def __repr__(self) -> str:
        rows, columns = self.program.matrix.shape
        size = f"{columns:,} variables, {rows:,} rows"
        return f"<FleetFormulation {self.name!r} ({self.role}): {size}>"


def fleet_formulation(fleet: Fleet, name: str | None = None) -> FleetFormulation:
    """Return the relaxation with rows for each early step, or if "steady" with none."""
    name = name or FORMULATIONS[0]
    if name not in FORMULATIONS:
        raise unknown("formulation of a fleet", name, FORMULATIONS)
    choices = [Choices(kind) for kind in bounding_kinds(fleet, Deadline()) if kind.unit.count]
    entries = sum(each.arriving.nnz + each.hearing.nnz for each in choices)
    steps = 0 if name == "steady" else min(early_steps(fleet), _MOST_ENTRIES // max(entries, 1))
    parts = [KindProgram(each, steps) for each in choices]
    return FleetFormulation(name, fleet, _joined(fleet, parts, steps), steps)


def _joined(fleet: Fleet, parts: Sequence[KindProgram], steps: int) -> Program:
    """Return the kinds' programs side by side, with the rows of capacity across them."""
    block = np.concatenate([part.block for part in parts])
    order = np.argsort(block, kind="stable")
    index = _stacked([part.index for part in parts])
    columns = [
        Columns(name, {axis: index[axis][block == at] for axis in axes}, each=math.inf)
        for at, (name, axes) in enumerate(BLOCKS.items())
        if (block == at).any()
    ]
    rows = []
    for same in zip(*(part.rows for part in parts), strict=True):
        matrix = sparse.csr_array(sparse.block_diag([each.matrix for each in same]))
        limit = np.concatenate([np.broadcast_to(each.limit, len(each)) for each in same])
        own_index = _stacked([dict(each.index) for each in same])
        rows.append(Rows(same[0].name, own_index, matrix[:, order], limit))
    step = np.concatenate([part.step for part in parts])[order]
    human = np.concatenate([part.human for part in parts])[order]
    rows.append(_capacity_rows(fleet, steps, step, human, is_ask=block[order] == ASKS))
    objective = np.concatenate([part.objective for part in parts])[order]
    return Program(objective, columns, rows)


def _capacity_rows(
    fleet: Fleet, steps: int, step: IntArray, human: IntArray, *, is_ask: BoolArray
) -> Rows:
    """Return ``asks <= capacity`` by step and human, given those of each variable.

    The later steps share one row, unless there are none, or no end to their capacity.
    """
    humans = len(fleet.humans)
    lengths: FloatArray = np.append(np.ones(steps), discounted_steps(fleet, steps))
    if not 0 < lengths[-1] < math.inf:
        lengths = lengths[:-1]
    row_step, row_human = np.divmod(np.arange(len(lengths) * humans), humans)
    asks = np.flatnonzero(is_ask & (step < len(lengths)))
    matrix = csr(1.0, step[asks] * humans + human[asks], asks, (len(row_step), len(step)))
    limit = np.outer(lengths, list(fleet.capacity.values())).ravel()
    index = {"step": step_labels(row_step, steps), "human": Labels(row_human, fleet.humans)}
    return Rows("capacity", index, matrix, limit, equal=False)


def _stacked(indexes: Sequence[Index]) -> Index:
    """Return the labels of several blocks' members, one block after another."""
    stacked = {}
    for axis in indexes[0]:
        position: dict[str, int] = {}
        codes = []
        for index in indexes:
            own = [position.setdefault(name, len(position)) for name in index[axis].names]
            codes.append(np.array(own)[index[axis].codes])
        stacked[axis] = Labels(np.concatenate(codes), tuple(position))
    return stacked
