"""Exporting a problem as a model file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toc_opt.errors import UnsuitableError
from toc_opt.models import writers
from toc_opt.models.catalogue import formulate
from toc_opt.models.names import legend, plain
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.models.views.reading import read_model
from toc_opt.problems.problem import Problem
from toc_opt.support.files import PathLike, atomic, check_writable, write_text
from toc_opt.tables.write import write_table

WRITERS: dict[str, Callable[[Program, Path, str], list[str] | None]] = {
    ".mps": writers.write_mps,
    ".lp": writers.write_lp,
    ".nl": writers.write_nl,
    ".dat-s": writers.write_sdpa,
    ".sdpa": writers.write_sdpa,
}


@dataclass(frozen=True)
class Export:
    """What was written: the model first, then any files that lead back to the labels."""

    formulation: Formulation
    files: tuple[Path, ...]
    minimises: bool
    readers: str


def _order_file(model: Path) -> Path:
    return model.with_suffix(".col")


def _key_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.names.csv")


def checked_writer(path: PathLike) -> Callable[[Program, Path, str], list[str] | None]:
    """Return the writer for a file's name, once it and the files beside it may be written."""
    model = Path(path)
    check_writable(model, WRITERS)
    check_writable(_key_file(model))
    write = WRITERS[model.suffix.lower()]
    if write is writers.write_nl:
        check_writable(_order_file(model))
    return write


def write_program(program: Program, path: PathLike, title: str) -> tuple[Path, ...]:
    """Write a program in the format of the file's name, and return every file written."""
    target, write = Path(path), checked_writer(path)
    with atomic(target) as scratch:
        order = write(program, scratch, plain(title) or "problem")
    files = [target]
    if order is not None:
        files.append(_order_file(target))
        write_text(files[-1], "\n".join(order) + "\n")
    changed, key = legend(program), _key_file(target)
    if len(changed) or key.exists():  # a key left by an earlier export would mislead
        files.append(key)
        write_table(changed, key)
    return tuple(files)


def export(
    problem: Problem | Any,
    path: PathLike,
    budget: float | None = None,
    formulation: str | None = None,
) -> Export:
    """Write the problem's program to a model file.

    Parameters
    ----------
    problem : Problem, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        A model brings its budget, its formulation and the constraints that you added.
    path : str or Path
        It ends in ``.mps``, ``.lp``, ``.nl`` or ``.dat-s`` (SDPA).
    budget : float, optional
        It defaults to the problem's.
    formulation : str, optional
        By default the simplest exact one, or "sdp" for an SDPA file.
    """
    write = checked_writer(path)
    problem, own = read_model(problem)
    semidefinite = write is writers.write_sdpa
    chosen = formulate(problem, budget, formulation or ("sdp" if semidefinite else own))
    program = chosen.program
    if program.cones and not semidefinite:
        raise UnsuitableError(
            f"only SDPA's format holds the formulation {chosen.name}; write a .dat-s file"
        )
    if semidefinite and (program.nonconvex or program.integer.any()):
        raise UnsuitableError(
            f"SDPA's format cannot hold the formulation {chosen.name}; write a .mps file"
        )
    files = write_program(program, path, problem.name)
    if semidefinite:
        readers = "SDPA, CSDP and other semidefinite solvers read it."
    elif write is writers.write_nl:
        readers = "Solvers with an AMPL interface, such as Ipopt and SCIP, read it."
    elif program.nonconvex:
        section = "QCMATRIX sections" if write is writers.write_mps else "quadratic constraints"
        readers = (
            f"It has nonconvex {section}: SCIP and Gurobi read them; HiGHS, GLPK and CBC do not."
        )
    else:
        readers = "HiGHS, SCIP, GLPK, CBC and other linear solvers read it."
    return Export(chosen, files, write in (writers.write_mps, writers.write_sdpa), readers)
