"""Outside solvers. This package knows programs, and nothing of states or budgets."""

from toc_opt.solvers.adapters.entry import solve_program
from toc_opt.solvers.adapters.interface import Result, Settings
from toc_opt.solvers.adapters.running import load_adapter
from toc_opt.solvers.adapters.table import ADAPTERS, Adapter

__all__ = ["ADAPTERS", "Adapter", "Result", "Settings", "load_adapter", "solve_program"]
