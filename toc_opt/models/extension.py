"""What a user has added to a formulation: variables, rows and an objective. It knows no library.

With x the formulation's variables and z the user's, a *point* is x followed by z, and the model is

    optimise    objective(x, z)
    subject to  the formulation's rows on x
                low <= rows @ (x, z) <= high
                any convex rows on (x, z)
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from toc_opt.models.blocks import Block, Columns
from toc_opt.models.cones import ConicForm
from toc_opt.support.arrays import FloatArray, Sparse

_FEW_ROWS = 10
"""So many are priced in a fraction of a second, at any size that an LP solves as quickly."""

_STATES_PER_PRICED_ROW = 40
"""The time to price rows grows with their square, and that of an LP whose moves go anywhere with
the square of the states. The two meet at about this many states for each row."""


def most_priced_rows(states: int) -> int:
    """Return the number of added rows above which an LP is solved sooner whole than by prices."""
    return max(_FEW_ROWS, states // _STATES_PER_PRICED_ROW)


@dataclass(frozen=True, eq=False, kw_only=True)
class UserRows(Block):
    """One of the user's linear constraints, ``low <= matrix @ point <= high``.

    A missing side is infinite. A bound that the user gave to a variable of the formulation is such
    a row too.

    Attributes
    ----------
    names : tuple of str
        Of each member, as the user's library prints it, such as ``link[north]``.
    """

    names: tuple[str, ...]
    matrix: Sparse
    low: FloatArray
    high: FloatArray


@dataclass(frozen=True, eq=False)
class Objective:
    """``slopes @ point + constant``, plus the `ConvexPart`'s term if it has one.

    Attributes
    ----------
    sign : float
        1 where it is maximised and -1 where it is minimised. Its *score* is it times this.
    """

    name: str
    sign: float
    slopes: FloatArray
    constant: float = 0.0


class ConvexPart(Protocol):
    """The objective's term and the rows that are convex and not linear."""

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the components that it holds."""

    @property
    def row_names(self) -> tuple[str, ...]:
        """Those of its rows, member by member."""

    @property
    def in_objective(self) -> bool:
        """Whether it has a term of the objective."""

    def without(self, names: Collection[str]) -> "ConvexPart | None":
        """Return it without some of its `names`, or None if nothing is then left."""

    def objective_at(self, point: FloatArray) -> float:
        """Return its term of the objective, in the user's sense. That is zero if it has none."""

    def excess_at(self, point: FloatArray) -> Mapping[str, float]:
        """Return how far each of its rows is broken, as a share of the size of its sides."""

    def conic_forms(self, *, quadratic: bool = False) -> Sequence[ConicForm]:
        """Return it as cones. With `quadratic`, the objective may keep its quadratic term."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Extension:
    """All that was added to a model. It can be pickled, and holds at any budget.

    Attributes
    ----------
    formulation : str
        The name of the one whose variables come first in a point.
    columns : tuple of Columns
        The user's variables. One that is fixed has equal bounds.
    variable_names : tuple of str
        Of each of those, as the user's library prints it, such as ``staffed[north]``.
    objective : Objective, optional
        None where it is still the problem's reward.
    """

    formulation: str
    columns: tuple[Columns, ...] = ()
    variable_names: tuple[str, ...] = ()
    rows: tuple[UserRows, ...] = ()
    objective: Objective | None = None
    convex: ConvexPart | None = None
