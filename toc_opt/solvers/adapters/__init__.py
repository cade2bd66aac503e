"""Outside solvers. This package knows programs, and nothing of states or budgets."""

from toc_opt.solvers.adapters.catalogue import ADAPTERS, Adapter
from toc_opt.solvers.adapters.entry import solve_program
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.adapters.running import load_adapter

__all__ = ["ADAPTERS", "Adapter", "Result", "load_adapter", "solve_program"]
