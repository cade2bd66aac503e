"""The table of backends. Each is imported on first use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from toc_opt.core.core import Core
from toc_opt.errors import NotInstalledError, UnsuitableError, unknown
from toc_opt.solvers.interface import Answer, Task


@dataclass(frozen=True)
class Backend:
    """A way to solve problems, and what it can take.

    Attributes
    ----------
    entry : str
        ``module:function`` under `toc_opt.solvers`; it takes a `Task` and returns an `Answer`.
    adapter : str, optional
        The module of an outside solver, passed to that function first.
    needs : str
        The package that must be installed.
    nonconvex, deterministic : bool
        Whether it takes the two persistent classes, and the option deterministic.
    proves : bool
        Whether it gives a bound on a nonconvex problem.
    remembers : bool
        Whether it searches all policies. The others take memory only as a fixed number of values.
    """

    name: str
    summary: str
    entry: str
    adapter: str | None = None
    needs: str = "highspy"
    install: str = "pip install . (in your clone of toc-opt)"
    nonconvex: bool = True
    deterministic: bool = False
    proves: bool = True
    remembers: bool = False

    @property
    def available(self) -> bool:
        return find_spec(self.needs) is not None

    def refusal(self, core: Core, formulation: str | None = None) -> str | None:
        """Return why this backend cannot take a reduced problem, or None if it can."""
        if formulation and self.adapter is None:
            return f"{self.name} is a method of its own and takes no formulation"
        if core.deterministic:
            return (
                None
                if self.deterministic
                else f"{self.name} cannot keep a policy deterministic; use highs or scip"
            )
        if not core.fresh and not self.nonconvex and not formulation:
            return (
                f"{self.name} needs fresh advice, and this problem is nonconvex; use global, or "
                "rlt for a bound"
            )
        return None


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend(
            "dp",
            "exact dynamic programming for fresh problems of any size",
            "priced.dp:solve",
            needs="scipy",
            nonconvex=False,
        ),
        Backend(
            "highs",
            "HiGHS on the exact LP, or on the integer program",
            "outside:solve_with",
            "highs",
            nonconvex=False,
            deterministic=True,
        ),
        Backend(
            "global",
            "multistart, then bounds and branching until the gap closes",
            "global_search:solve",
        ),
        Backend(
            "memory",
            "policies with memory, and a bound on all policies",
            "memory.backend:solve",
            deterministic=True,
            remembers=True,
        ),
        Backend(
            "local", "multistart ascent in policy space", "local.multistart:solve", proves=False
        ),
        Backend(
            "ipopt",
            "Ipopt from seeded starts, on the product form",
            "outside:solve_from_starts",
            "ipopt",
            "cyipopt",
            "conda env create -f environment.yml, or with Ipopt on the system: pip install "
            '".[ipopt]"',
            proves=False,
        ),
        Backend(
            "scip",
            "SCIP's spatial branch and bound",
            "outside:solve_with",
            "scip",
            "pyscipopt",
            deterministic=True,
        ),
        Backend(
            "rlt",
            "the RLT relaxation with belief cuts: a bound and a rounded policy",
            "relaxed:solve_rlt",
        ),
        Backend(
            "sdp",
            "the moment relaxation of order 1 or 2: a bound and a rounded policy",
            "relaxed:solve_sdp",
            needs="cvxpy",
        ),
        Backend(
            "pyomo:NAME",
            "any solver that Pyomo drives",
            "outside:solve_with",
            "through_pyomo",
            "pyomo",
            deterministic=True,
        ),
        Backend(
            "cvxpy:NAME",
            "any solver that CVXPY drives",
            "outside:solve_with",
            "through_cvxpy",
            "cvxpy",
            nonconvex=False,
            deterministic=True,
        ),
    )
}


def backend_named(name: str) -> Backend:
    """Return the backend of a name such as ``highs`` or ``pyomo:glpk``."""
    family, colon, solver = name.partition(":")
    key = f"{family}:NAME" if colon and solver else name
    if key not in BACKENDS:
        raise unknown("backend", name, ["auto", *BACKENDS])
    return replace(BACKENDS[key], name=name)


def check(name: str, task: Task) -> Backend:
    """Return a backend that can take the task, or raise the reason why it cannot."""
    backend = backend_named(name)
    if not backend.available:
        raise NotInstalledError(
            f"{name} needs {backend.needs}, which is not installed; run: {backend.install}"
        )
    if reason := backend.refusal(task.core, task.formulation):
        raise UnsuitableError(reason)
    return backend


def run(name: str, task: Task) -> Answer:
    """Run a backend on a task."""
    backend = check(name, task)
    module, function = backend.entry.split(":")
    entry: Callable[..., Answer] = getattr(import_module(f"toc_opt.solvers.{module}"), function)
    task = replace(task, settings=replace(task.settings, solver=name.partition(":")[2]))
    solve = partial(entry, backend.adapter) if backend.adapter else entry
    if (answer := solve(task)).occupation is None:
        return answer
    from toc_opt.solvers.circulation import realised

    return realised(task, answer, solve)
