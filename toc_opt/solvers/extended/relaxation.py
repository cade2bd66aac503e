"""The convex relaxation of an extended model: its own rows, with belief cuts for the products."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream
from toc_opt.models.beliefs import belief_ranges, belief_rows
from toc_opt.models.blocks import selectors
from toc_opt.models.choices import Runs, action_rows
from toc_opt.models.cones import Cones
from toc_opt.models.pairs import PairLayout, pair_layout
from toc_opt.models.program import Program
from toc_opt.solvers.adapters import Result, solve_program
from toc_opt.solvers.extended.projection import as_reward
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr

_CHOICE_BLOCKS = ("alone", "advised")
_LAYOUT_BLOCKS = (*_CHOICE_BLOCKS, "asks", "acts")

_OUTSIDE_CONE = 1e-7
"""A point gets a tangent if it is outside by this share of its size. An LP cannot see less."""

_STEEPEST_TANGENT = 1e6
"""A steeper one would cost the LP its digits."""


def solve_convex(program: Program, settings: Settings) -> Result:
    """Solve a program with no products or integers, quietly and with no options of the user's."""
    quiet = Settings(settings.deadline.part(1.0), settings.gap)
    if program.vector_cones:
        return solve_program("through_cvxpy", program, replace(quiet, solver="CLARABEL"))
    return solve_program("highs", program, quiet)


class Relaxation:
    """An extended product form without its products, on variables that can take belief cuts.

    Parameters
    ----------
    runs : Runs
        Those of the product form.
    core : Core
        One with all the policies that are feasible in `program`, such as its projection.

    Attributes
    ----------
    position : ndarray
        Where each of the extended program's variables stands among this one's.
    """

    def __init__(self, program: Program, runs: Runs, core: Core) -> None:
        # With no reward, the limit on steps holds for every policy, whatever it scores.
        core = replace(core, reward=as_reward(core, Stream()))
        others = [block for block in program.columns if block.name not in _LAYOUT_BLOCKS]
        self.layout = pair_layout(core, extra=others, every_advice=True)
        own = self.layout.occupation.program(self.layout.columns, self.layout.rows)
        placing = _placing(program, runs, self.layout)
        self.position: IntArray = placing.indices

        stated = {block.name for block in own.rows}
        rows = [
            replace(block, matrix=sparse.csr_array(block.matrix @ placing))
            for block in program.rows
            if not block.products and block.name not in stated
        ]
        cones = [replace(own, columns=self.position[own.columns]) for own in program.vector_cones]
        self.program = Program(
            program.objective @ placing,
            own.columns,
            [*own.rows, *rows],
            vector_cones=cones,
            extended=True,
        )

    def solve(self, settings: Settings) -> Result:
        """Solve it over the beliefs of all policies. The point is one of the extended program."""
        cuts = belief_rows(self.layout, *belief_ranges(self.layout.runs.core))
        result = solve_convex(replace(self.program, rows=[*self.program.rows, *cuts]), settings)
        if result.point is None:
            return result
        return replace(result, point=result.point[self.position])


def _placing(program: Program, runs: Runs, layout: PairLayout) -> Sparse:
    """Return each of a program's variables as an expression in those of a layout."""
    assert runs.pair is not None
    x = selectors(program.columns)
    same_runs = action_rows(runs.core, layout.runs.find(runs.pair, runs.signal))
    placing = runs.variables("", x).T @ layout.chosen[same_runs]
    for name in x:
        if name not in _CHOICE_BLOCKS:
            placing += x[name].T @ layout.x[name]
    return sparse.csr_array(placing)


def tangents(program: Program, point: FloatArray) -> Sparse:
    """Return rows ``a @ x <= 0`` that hold in a program's cones, and cut off a point outside them.

    Each is minus a member of the dual cone. This is Kelley's outer approximation.
    """
    blocks = [sparse.csr_array((0, len(point)))]
    for batch in program.vector_cones:
        members = point[batch.columns]
        normals = batch.into_dual(_inward_normals(batch, members))
        normals /= np.abs(normals).max(axis=1, keepdims=True)
        terms = normals * members
        outside = terms.sum(axis=1) < -_OUTSIDE_CONE * np.maximum(np.abs(terms).sum(axis=1), 1)
        columns = batch.columns[outside]
        row = np.indices(columns.shape)[0].ravel()
        shape = (len(columns), len(point))
        blocks.append(csr(-normals[outside].ravel(), row, columns.ravel(), shape))
    return sparse.csr_array(sparse.vstack(blocks, format="csr"))


def _inward_normals(batch: Cones, members: FloatArray) -> FloatArray:
    """Return, for each cone, the normal of its surface beside a point."""
    ones = np.ones(len(members))
    tiny = 1 / _STEEPEST_TANGENT
    if batch.kind == "second-order":
        inner = members[:, 1:]
        length = np.maximum(np.linalg.norm(inner, axis=1, keepdims=True), tiny)
        return np.column_stack([ones, -inner / length])
    x, y, z = members.T
    if batch.kind == "exponential":
        exponent = np.clip(x / np.maximum(y, tiny), np.log(tiny), -np.log(tiny))
        slope = np.exp(exponent)
        return np.column_stack([-slope, -slope * (1 - exponent), ones])
    a = np.asarray(batch.powers)
    ratio = np.clip(np.maximum(y, tiny) / np.maximum(x, tiny), tiny, 1 / tiny)
    return np.column_stack([a * ratio ** (1 - a), (1 - a) * ratio**-a, -np.sign(z)])
