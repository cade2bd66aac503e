"""What each adapter takes, and where it runs. No solver is imported to find that out."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from toc_opt.models.cones import ConeKind
from toc_opt.models.program import Program

Kind: TypeAlias = Literal["integer", "nonconvex", "semidefinite"] | ConeKind

_VECTOR_CONES: tuple[Kind, ...] = ("second-order", "exponential", "power")


@dataclass(frozen=True)
class Adapter:
    """A module of this package with a function ``solve(program, settings) -> Result``.

    Attributes
    ----------
    name : str
        The package that it drives.
    takes : tuple
        The kinds of program that it solves, besides linear ones.
    most_convex, most_branching : int
        The most coefficients, in a convex program and in any other, at which the solver heeds the
        clock and Ctrl-C promptly. A larger program is solved in a worker that can be killed,
        and by default every program is.
    proves : bool
        Whether it can give a bound on a program that needs branching.
    """

    name: str
    takes: tuple[Kind, ...]
    most_convex: int = 0
    most_branching: int = 0
    proves: bool = True

    def refused_kind(self, program: Program) -> Kind | None:
        """Return what puts the program beyond this adapter, if anything does."""
        if program.nonconvex and "nonconvex" not in self.takes:
            return "nonconvex"
        if program.integer.any() and "integer" not in self.takes:
            return "integer"
        if program.cones and "semidefinite" not in self.takes:
            return "semidefinite"
        kinds = (batch.kind for batch in program.vector_cones)
        return next((kind for kind in kinds if kind not in self.takes), None)

    def needs_worker(self, program: Program) -> bool:
        coefficients = program.matrix.nnz + len(program.products.row)
        may_branch = program.branching or program.vector_cones
        most = self.most_branching if may_branch else self.most_convex
        return bool(coefficients >= most)


ADAPTERS = {
    "highs": Adapter("highs", takes=("integer",), most_convex=300_000, most_branching=5_000),
    "scip": Adapter(
        "scip",
        takes=("integer", "nonconvex", *_VECTOR_CONES),
        most_convex=20_000,
        most_branching=2_000,
    ),
    "ipopt": Adapter(
        "ipopt",
        takes=("nonconvex", "second-order"),
        most_convex=50_000,
        most_branching=50_000,
        proves=False,
    ),
    "through_pyomo": Adapter("pyomo", takes=("integer", "nonconvex", *_VECTOR_CONES)),
    "through_cvxpy": Adapter("cvxpy", takes=("integer", "semidefinite", *_VECTOR_CONES)),
}
"""Each adapter, by the name of its module."""
