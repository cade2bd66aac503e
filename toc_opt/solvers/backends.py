"""The table of backends, which is the one place that says what each takes.

Solving, comparing, the refusals and the conformance tests all read it. To add a method of our own:

1. Write ``solve(task: Task) -> Answer``; `local.multistart` is a short one to copy. It refuses
   unknown options with `Settings.checked_options`, polls the deadline, returns an answer even if
   that has already passed, and offers its best table to any `Task.keep`.
2. Give it a `Backend` in `_TABLE`. Read each default, since it is a claim that the tests will hold
   the backend to. One that `remembers` is tested in ``tests/solvers/memory``.
3. If it is a new module of `solvers`, give it a layer in the import contract of ``pyproject.toml``.

To add an outside solver, list its adapter in `adapters.catalogue` and then here, with `_outside`.

A backend's module is imported on first use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from toc_opt.core.core import Core
from toc_opt.errors import NotInstalledError, UnsuitableError, unknown
from toc_opt.solvers.adapters.catalogue import ADAPTERS
from toc_opt.solvers.interface import Answer, Task

_INSTALL_PACKAGE = "pip install . (in your clone of toc-opt)"
_INSTALL_IPOPT = (
    'conda env create -f environment.yml, or with Ipopt on the system: pip install ".[ipopt]"'
)


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A way to solve problems, and what it can take.

    Attributes
    ----------
    entry : str
        ``module:function`` under `toc_opt.solvers`; it takes a `Task` and returns an `Answer`.
    adapter : str, optional
        The module of an outside solver, passed to that function first.
    needs, install : str
        The package that must be installed, and the command that does so.
    nonconvex : bool
        Whether it takes problems whose hidden value persists.
    deterministic : bool
        Whether it can keep a policy from choosing at random.
    proves : bool
        Whether it gives a bound on a nonconvex problem.
    searches : bool
        Whether it is a method for nonconvex problems, and so has a time limit by default even on a
        fresh one. There a comparison leaves it out if it `proves`, which `dp` does exactly.
    remembers : bool
        Whether it searches all policies. The others take memory only as a fixed number of values.
    """

    name: str
    summary: str
    entry: str
    adapter: str | None = None
    needs: str = "highspy"
    install: str = _INSTALL_PACKAGE
    nonconvex: bool = True
    deterministic: bool = False
    proves: bool = True
    searches: bool = False
    remembers: bool = False

    @property
    def available(self) -> bool:
        return find_spec(self.needs) is not None

    def refusal(self, core: Core, formulation: str | None = None) -> str | None:
        """Return why this backend cannot take a reduced problem, or None if it can."""
        if formulation and self.adapter is None:
            return f"{self.name} is a method of its own and takes no formulation"
        if core.deterministic and not self.deterministic:
            return f"{self.name} cannot keep a policy deterministic; use highs or scip"
        # The integer program is linear, and the adapter judges a formulation that is named.
        is_nonconvex = not (core.fresh or core.deterministic or formulation)
        if is_nonconvex and not self.nonconvex:
            return (
                f"{self.name} needs fresh advice, and this problem is nonconvex; use global, or "
                "rlt for a bound"
            )
        return None


def _outside(
    *,
    name: str,
    summary: str,
    adapter: str,
    needs: str,
    entry: str = "outside:solve_with",
    install: str = _INSTALL_PACKAGE,
) -> Backend:
    """Return the backend of an outside solver. It takes what its adapter says that it does."""
    declared = ADAPTERS[adapter]
    return Backend(
        name=name,
        summary=summary,
        entry=entry,
        adapter=adapter,
        needs=needs,
        install=install,
        nonconvex="nonconvex" in declared.takes,
        deterministic="integer" in declared.takes,
        proves=declared.proves,
    )


_TABLE = (
    Backend(
        name="dp",
        summary="exact dynamic programming for fresh problems of any size",
        entry="priced.dp:solve",
        needs="scipy",
        nonconvex=False,
    ),
    _outside(
        name="highs",
        summary="HiGHS on the exact LP, or on the integer program",
        adapter="highs",
        needs="highspy",
    ),
    Backend(
        name="global",
        summary="multistart, then bounds and branching until the gap closes",
        entry="global_search:solve",
        searches=True,
    ),
    Backend(
        name="memory",
        summary="policies with memory, and a bound on all policies",
        entry="memory.backend:solve",
        deterministic=True,
        remembers=True,
    ),
    Backend(
        name="local",
        summary="multistart ascent in policy space",
        entry="local.multistart:solve",
        searches=True,
        proves=False,
    ),
    _outside(
        name="ipopt",
        summary="Ipopt from seeded starts, on the product form",
        adapter="ipopt",
        needs="cyipopt",
        entry="outside:solve_from_starts",
        install=_INSTALL_IPOPT,
    ),
    _outside(
        name="scip",
        summary="SCIP's spatial branch and bound",
        adapter="scip",
        needs="pyscipopt",
    ),
    Backend(
        name="rlt",
        summary="the RLT relaxation with belief cuts: a bound and a rounded policy",
        entry="relaxed:solve_rlt",
        searches=True,
    ),
    Backend(
        name="sdp",
        summary="the moment relaxation of order 1 or 2: a bound and a rounded policy",
        entry="relaxed:solve_sdp",
        searches=True,
        needs="cvxpy",
    ),
    _outside(
        name="pyomo:NAME",
        summary="any solver that Pyomo drives",
        adapter="through_pyomo",
        needs="pyomo",
    ),
    _outside(
        name="cvxpy:NAME",
        summary="any solver that CVXPY drives",
        adapter="through_cvxpy",
        needs="cvxpy",
    ),
)

BACKENDS = {backend.name: backend for backend in _TABLE}


def for_randomised_tables(core: Core) -> str:
    """Return the backend of our own that finds and proves the best randomised table."""
    return "dp" if core.fresh else "global"


def backend_named(name: str) -> Backend:
    """Return the backend of a name such as ``highs`` or ``pyomo:glpk``."""
    family, _, solver = name.partition(":")
    key = f"{family}:NAME" if solver else name
    if key not in BACKENDS:
        raise unknown("backend", name, ["auto", *BACKENDS])
    return replace(BACKENDS[key], name=name)


def installed(name: str) -> Backend:
    """Return a backend, or say what to install for it."""
    backend = backend_named(name)
    if not backend.available:
        raise NotInstalledError(
            f"{name} needs {backend.needs}, which is not installed; run: {backend.install}"
        )
    return backend


def check(name: str, task: Task) -> Backend:
    """Return a backend that can take the task, or raise the reason why it cannot."""
    backend = installed(name)
    if reason := backend.refusal(task.core, task.formulation):
        raise UnsuitableError(reason)
    return backend


def run(name: str, task: Task) -> Answer:
    """Run a backend on a task. Its table is not repaired yet, unless the answer says so."""
    solve = _entry_point(check(name, task))
    _, _, solver = name.partition(":")
    task = replace(task, settings=replace(task.settings, solver=solver))
    answer = solve(task)
    if answer.occupation is None:
        return answer
    from toc_opt.solvers.circulation import with_attainable_table

    return with_attainable_table(task, answer, solve)


def _entry_point(backend: Backend) -> Callable[[Task], Answer]:
    module_name, function_name = backend.entry.split(":")
    module = import_module(f"toc_opt.solvers.{module_name}")
    function: Callable[..., Answer] = getattr(module, function_name)
    return partial(function, backend.adapter) if backend.adapter else function
