"""Writing a program as a model file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from toc_opt.errors import UnsuitableError
from toc_opt.models import writers
from toc_opt.models.names import legend, plain
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.support.files import PathLike, atomic, check_writable, write_text
from toc_opt.tables.write import write_table

Writer: TypeAlias = Callable[[Program, Path, str], list[str] | None]
"""Writes a program under a title. If the format keeps no names, it returns them in its order."""

WRITERS: dict[str, Writer] = {
    ".mps": writers.write_mps,
    ".lp": writers.write_lp,
    ".nl": writers.write_nl,
    ".dat-s": writers.write_sdpa,
    ".sdpa": writers.write_sdpa,
}


@dataclass(frozen=True)
class Export:
    """What was written.

    Attributes
    ----------
    files : tuple of Path
        The model first, then any files that lead back to the labels.
    minimises : bool
        Whether the file minimises minus the value.
    readers : str
        A sentence on which solvers read it.
    """

    formulation: Formulation
    files: tuple[Path, ...]
    minimises: bool
    readers: str


def default_formulation(path: PathLike) -> str | None:
    """Return the formulation that a file's format calls for, if any, once it may be written."""
    return "sdp" if checked_writer(path) is writers.write_sdpa else None


def write_formulation(formulation: Formulation, path: PathLike) -> Export:
    """Write a problem's formulation in the format of the file's name."""
    assert formulation.problem is not None
    write = checked_writer(path)
    _check_format_holds(formulation, write)
    files = write_program(formulation.program, path, formulation.problem.name)
    minimises = write in (writers.write_mps, writers.write_sdpa)
    return Export(formulation, files, minimises, _readers(formulation.program, write))


def _check_format_holds(formulation: Formulation, write: Writer) -> None:
    is_sdpa = write is writers.write_sdpa
    if formulation.program.cones and not is_sdpa:
        raise UnsuitableError(
            f"only SDPA's format holds the formulation {formulation.name}; write a .dat-s file"
        )
    if formulation.program.branching and is_sdpa:
        raise UnsuitableError(
            f"SDPA's format cannot hold the formulation {formulation.name}; write a .mps file"
        )


def _readers(program: Program, write: Writer) -> str:
    if write is writers.write_sdpa:
        return "SDPA, CSDP and other semidefinite solvers read it."
    if write is writers.write_nl:
        return "Solvers with an AMPL interface, such as Ipopt and SCIP, read it."
    if not program.nonconvex:
        return "HiGHS, SCIP, GLPK, CBC and other linear solvers read it."
    section = "QCMATRIX sections" if write is writers.write_mps else "quadratic constraints"
    return f"It has nonconvex {section}: SCIP and Gurobi read them; HiGHS, GLPK and CBC do not."


def write_program(program: Program, path: PathLike, title: str) -> tuple[Path, ...]:
    """Write a program in the format of the file's name, and return every file written."""
    model = Path(path)
    write = checked_writer(path)
    with atomic(model) as scratch:
        variable_order = write(program, scratch, plain(title) or "problem")
    files = [model]
    if variable_order is not None:
        write_text(_order_file(model), "\n".join(variable_order) + "\n")
        files.append(_order_file(model))
    changed_labels = legend(program)
    legend_file = _legend_file(model)
    if len(changed_labels) or legend_file.exists():  # one left by an earlier export would mislead
        write_table(changed_labels, legend_file)
        files.append(legend_file)
    return tuple(files)


def checked_writer(path: PathLike) -> Writer:
    """Return the writer for a file's name, once it and the files beside it may be written."""
    model = Path(path)
    check_writable(model, WRITERS)
    check_writable(_legend_file(model))
    write = WRITERS[model.suffix.lower()]
    if write is writers.write_nl:
        check_writable(_order_file(model))
    return write


def _order_file(model: Path) -> Path:
    return model.with_suffix(".col")


def _legend_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.names.csv")
