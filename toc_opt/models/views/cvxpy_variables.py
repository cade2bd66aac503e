"""A user's CVXPY variable as its entries, with their names, bounds and integrality."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.matrix_stuffing import extract_mip_idx

from toc_opt.errors import UnsuitableError
from toc_opt.models.views.additions import unreadable
from toc_opt.models.views.changes import UserVariables, index_of
from toc_opt.models.views.convex import dense
from toc_opt.support.arrays import BoolArray

_UNSOLVED_ATTRIBUTES = ("complex", "imag", "hermitian", "PSD", "NSD")


def positions_in(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the positions in an array in CVXPY's order, which is by column."""
    return [key[::-1] for key in np.ndindex(shape[::-1])]


def member_names(name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    """Return the name of each entry as CVXPY prints it, such as ``z[0, 1]``."""
    if not shape:
        return (name,)
    return tuple(f"{name}{list(key)}" for key in positions_in(shape))


def user_variables(name: str, variable: Any) -> UserVariables:
    """Return a variable with all its attributes as bounds and integrality."""
    for attribute in _UNSOLVED_ATTRIBUTES:
        if variable.attributes[attribute]:
            raise unreadable(f"the variable {name!r}", f"it has the attribute {attribute}")
    shape = variable.shape
    low, high = variable.bounds or (None, None)
    lower = np.full(shape, -np.inf if low is None else _bound(name, low))
    upper = np.full(shape, np.inf if high is None else _bound(name, high))
    # CVXPY's versions differ in how they read a list of entries, so take what its own solve does.
    boolean_entries, integer_entries = extract_mip_idx([variable])
    boolean = _marked(variable, boolean_entries)
    lower = np.where(boolean | variable.is_nonneg(), np.maximum(lower, 0), lower)
    upper = np.where(boolean, np.minimum(upper, 1), upper)
    upper = np.where(variable.is_nonpos(), np.minimum(upper, 0), upper)

    zero = np.zeros(shape, dtype=bool)
    if variable.attributes["diag"]:
        zero = ~np.eye(shape[0], dtype=bool)
    elif variable.sparse_idx is not None:
        zero = ~zero
        zero[variable.sparse_idx] = False
    return UserVariables(
        name=name,
        index=index_of(name, positions_in(shape)),
        names=member_names(name, shape),
        lower=np.where(zero, 0.0, lower).ravel(order="F"),
        upper=np.where(zero, 0.0, upper).ravel(order="F"),
        integer=np.ravel(boolean | _marked(variable, integer_entries), order="F"),
    )


def _bound(name: str, side: Any) -> Any:
    """Return one side of a variable's bounds as numbers, though it be a parameter or sparse."""
    if isinstance(side, cp.Expression):
        side = side.value
        if side is None:
            raise UnsuitableError(f"a parameter in the bounds of {name!r} has no value")
    return dense(side)


def _marked(variable: Any, entries: list[tuple[int]]) -> BoolArray:
    """Return a mask of some entries, which are positions in the order of columns."""
    mask = np.zeros(variable.size, dtype=bool)
    mask[np.array(entries, dtype=int).ravel()] = True
    return mask.reshape(variable.shape, order="F")
