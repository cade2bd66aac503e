"""The questions that can be put to the user, and what each one costs and tells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError
from toc_opt.problems.indexing import rescaling
from toc_opt.support.arrays import FloatArray, Sparse, row_sums, scale_rows
from toc_opt.support.validation import checked_number
from toc_opt.tables.labels import label
from toc_opt.tables.table import label_list

History: TypeAlias = tuple[str, ...]
"""The states visited within the window, oldest first and ending with the current one."""

_ALIKE_DIGITS = 12
"""Hypotheses whose responses agree to so many decimals differ only by rounding."""


@dataclass(frozen=True)
class Query:
    """A question, which takes no time and leaves the state as it is.

    Attributes
    ----------
    cost : float, or callable of a `History`
        Infinite where the query cannot be made.
    response : array of shape (hypotheses, responses), or callable of a `History`
    repeatable : bool
        Whether it can be made again in the same step, for an independent response.
    """

    name: str
    responses: Sequence[str]
    cost: float | Callable[[History], float]
    response: Any
    repeatable: bool = True

    def __post_init__(self) -> None:
        responses = label_list("responses", self.responses)
        object.__setattr__(self, "name", label(self.name))
        object.__setattr__(self, "responses", tuple(responses.tolist()))


def query_cost(query: Query, history: History) -> float:
    """Return what a query costs after a history: infinity if it cannot be made."""
    cost = query.cost(history) if callable(query.cost) else query.cost
    if cost != np.inf:
        checked_number(f"the cost of {query.name!r}", cost, 0)
    return float(cost)


def response_labels(query: Query, hypotheses: Sequence[str]) -> list[str]:
    """Return the label of each column of `response_table`."""
    return [*query.responses, *(f"sure: like {hypothesis}" for hypothesis in hypotheses)]


def response_table(
    query: Query, history: History, hypotheses: Sequence[str], *, is_free: bool
) -> FloatArray:
    """Return each hypothesis's chance of each response. A free repeatable query is at its limit.

    Repeating it tells apart any hypotheses that it can tell apart at all, as surely as one likes.
    So it is stated as one noise-free response, which names the first hypothesis that is alike.
    """
    count = len(hypotheses)
    given = query.response(history) if callable(query.response) else query.response
    row_names = [f" for hypothesis {name!r} in state {history[-1]!r}" for name in hypotheses]
    shape = (count, len(query.responses))
    chances = distributions(f"the response to {query.name!r}", given, shape, row_names).toarray()
    is_noisy = (chances.max(axis=1) < 1).any()
    if not (is_free and query.repeatable and is_noisy):
        return np.hstack([chances, np.zeros((count, count))])
    rounded = chances.round(_ALIKE_DIGITS)
    _, first, kind = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
    return np.hstack([np.zeros(shape), np.eye(count)[first[kind.ravel()]]])


def distributions(name: str, rows: Any, shape: tuple[int, int], row_names: Sequence[str]) -> Sparse:
    """Return a copy of some rows, rescaled to sum to one; refuse any that are not distributions."""
    if not sparse.issparse(rows):
        rows = np.reshape(rows, (-1, np.shape(rows)[-1]))
    rows = sparse.csr_array(rows, dtype=float)
    if rows.shape != shape:
        raise InputError(f"{name} has shape {rows.shape}; expected {shape}")
    invalid = ~(rows.data >= 0)
    if invalid.any():
        raise InputError(f"{name} has the probability {rows.data[invalid][0]:g}")
    sums = row_sums(rows)
    wrong, factors = rescaling(sums)
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f"{name}: the probabilities{row_names[at]} sum to {sums[at]:.10g}; expected 1"
        )
    return scale_rows(rows, factors).copy()
