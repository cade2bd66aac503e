"""Big-M rows that let asks happen only where a binary variable is one, and their tightening.

A *link* is a user's row ``weights @ asks <= sum of M[j] * z[j]``, with no negative weight and
every z binary. If no policy has ``weights @ asks`` above some cap, then any M above that cap can
be lowered to it. That changes no integer solution, and tightens the relaxation.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.models.blocks import spans
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, entry_rows, row_sums

_CAP_TOLERANCE = 1e-3
"""A cap that is a thousandth too high does no harm."""

_CAP_MARGIN = 1e-3
"""A cap is raised by this share of the most that its weights could total. A row that just touches
the optimum, or has a tiny M, would be at the mercy of a solver's tolerances."""

_MOST_CAP_WORK = 1e8
"""Links times the program's entries. Up to this, all the caps take a few seconds."""


@dataclass(frozen=True, eq=False)
class Links:
    """The links among the user's rows.

    Attributes
    ----------
    rows : ndarray of shape (links,)
        Their positions among the user's rows.
    weights : sparse array of shape (links, asks)
        An ask is a state and a human, in C order.
    sizes : sparse array of shape (links, the user's variables)
        Each M.
    """

    rows: IntArray
    weights: Sparse
    sizes: Sparse

    @classmethod
    def of(cls, task: ExtendedTask) -> "Links | None":
        """Return the links, if there are any and the problem is an MDP of finitely many steps."""
        formulation = task.formulation
        criterion = formulation.core.criterion
        if formulation.name != "lp" or criterion.average or criterion.open_ended:
            return None
        asks = next(at for block, at in spans(formulation.program.columns) if block.name == "asks")
        at_most_zero = (task.high == 0) & (task.low == -np.inf)
        at_least_zero = (task.low == 0) & (task.high == np.inf)
        side = at_most_zero.astype(float) - at_least_zero
        matrix = sparse.csr_array(sparse.diags_array(side) @ task.matrix)
        matrix.eliminate_zeros()

        fitting_sign = np.zeros(matrix.shape[1])
        fitting_sign[asks] = 1
        fitting_sign[task.width :][is_binary(task)] = -1
        misfits = entry_rows(matrix)[np.sign(matrix.data) != fitting_sign[matrix.indices]]
        weights = matrix[:, asks]
        sizes = -matrix[:, task.width :]
        is_link = (row_sums(weights) > 0) & (row_sums(sizes) > 0)
        is_link[misfits] = False
        rows = np.flatnonzero(is_link)
        return cls(rows, weights[rows], sizes[rows]) if len(rows) else None


def is_binary(task: ExtendedTask) -> BoolArray:
    """Return which of the user's variables can be only zero or one."""
    return task.integer & (task.lower >= 0) & (task.upper <= 1)


def on_asks(core: Core, amounts: FloatArray) -> Stream:
    """Return the stream with an amount for each ask, and none for acting alone."""
    by_query = np.zeros(core.open_query.shape)
    by_query[:, 1:] = amounts.reshape(len(by_query), -1)
    return Stream(by_query=by_query)


def tightened(task: ExtendedTask) -> ExtendedTask:
    """Return the task with each link's M lowered to the most that its asks can total."""
    links = Links.of(task)
    if links is None or len(links.rows) * task.formulation.program.matrix.nnz > _MOST_CAP_WORK:
        return task
    caps = np.full(len(task.low), np.inf)
    caps[links.rows] = _caps(task, links)
    blocks = []
    for block, span in spans(task.extension.rows):
        matrix = sparse.csr_array(block.matrix, copy=True)
        cap = np.where(matrix.indices >= task.width, caps[span][entry_rows(matrix)], np.inf)
        matrix.data = np.clip(matrix.data, -cap, cap)
        blocks.append(replace(block, matrix=matrix))
    return replace(task, extension=replace(task.extension, rows=tuple(blocks)))


def _caps(task: ExtendedTask, links: Links) -> FloatArray:
    """Return a bound on each link's asks, from the MDP that is rewarded for those alone."""
    core = task.formulation.core
    deadline = task.settings.deadline
    caps = np.full(len(links.rows), np.inf)
    for link in range(len(caps)):
        if deadline.passed:
            break
        reward = on_asks(core, links.weights[[link]].toarray())
        most = optimise(core.mdp, reward, deadline, _CAP_TOLERANCE).bound
        caps[link] = most + _CAP_MARGIN * reward.largest * core.step_limit.steps
    return caps
