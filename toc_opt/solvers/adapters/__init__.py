"""Outside solvers. This package knows programs, and nothing of states or budgets.

`solve_program`, in `entry`, is the way in. It scales the objective (`scaling`), runs an
adapter here or in a worker (`running`), and keeps only a bound that holds (`trust`).
`solve_quadratic`, beside it, does the same for a convex program with a quadratic objective.

To add a solver that has a Python interface of its own:

1. Write a module beside `highs`, `scip` and `ipopt`, with a function
   ``solve(program, settings) -> Result``. It maximises, translates the solver's statuses through a
   table, and polls ``settings.deadline`` only to stop. Return multipliers if the solver has them,
   and the bound is derived for you.
2. Give the module a row in `catalogue.ADAPTERS`, which says what it takes.
3. List it as a backend in ``toc_opt/solvers/backends.py``, as ``scip`` is.

A solver that Pyomo or CVXPY can drive needs no module: `through_pyomo` and `through_cvxpy` already
run it. A row in `dialects.DIALECTS` passes it the time limit and the gap, and a reader in
`statuses` gets its own status and bound.
"""

from toc_opt.solvers.adapters.catalogue import ADAPTERS, Adapter
from toc_opt.solvers.adapters.entry import solve_program, solve_quadratic
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.adapters.running import load_adapter

__all__ = ["ADAPTERS", "Adapter", "Result", "load_adapter", "solve_program", "solve_quadratic"]
