"""Writing a program as a model file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from toc_opt.errors import UnsuitableError
from toc_opt.models import writers
from toc_opt.models.extended import extended_program
from toc_opt.models.file_program import (
    Conventions,
    FileProgram,
    extended_file_program,
    plain_file_program,
)
from toc_opt.models.names import legend, plain
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.support.files import PathLike, atomic, check_writable, write_text
from toc_opt.tables.write import write_table

Writer: TypeAlias = Callable[[FileProgram, Path, str], dict[str, list[str]] | None]
"""Writes a program under a title. If the format keeps no names, it returns lists of them."""

WRITERS: dict[str, Writer] = {
    ".mps": writers.write_mps,
    ".lp": writers.write_lp,
    ".nl": writers.write_nl,
    ".dat-s": writers.write_sdpa,
    ".sdpa": writers.write_sdpa,
}

_CONVENTIONS: dict[Writer, Conventions] = {
    writers.write_mps: Conventions(minimises=True),
    writers.write_lp: Conventions(brackets="()"),
    writers.write_nl: Conventions(),
    writers.write_sdpa: Conventions(minimises=True, quadratic=False),
}


class _HasProgram(Protocol):
    @property
    def program(self) -> Program: ...


Written = TypeVar("Written", bound=_HasProgram)
"""The formulation of a problem, or of a fleet."""


@dataclass(frozen=True)
class Export(Generic[Written]):
    """What was written.

    Attributes
    ----------
    files : tuple of Path
        The model first, then any files that lead back to the labels.
    minimises : bool
        Whether the file's objective is minimised.
    readers : str
        A sentence on which solvers read it.
    negated : bool
        Whether the file's optimum is minus your own: of your objective, or else the value or cost.
    variables, rows : int
        How many were written, with any that you added. A row with two sides counts twice.
    """

    formulation: Written
    files: tuple[Path, ...]
    minimises: bool
    readers: str
    negated: bool
    variables: int
    rows: int


def default_formulation(path: PathLike) -> str | None:
    """Return the formulation that a file's format calls for, if any, once it may be written."""
    return "sdp" if checked_writer(path) is writers.write_sdpa else None


def write_formulation(formulation: Formulation, path: PathLike) -> Export[Formulation]:
    """Write a problem's formulation, and any extension of it, in the format of the file's name."""
    problem = formulation.problem
    assert problem is not None
    write = checked_writer(path)
    conventions = _CONVENTIONS[write]
    extension = formulation.extension
    _check_format_holds(formulation, write)
    users_sign = -1.0 if problem.minimise else 1.0
    if extension is None:
        stated = plain_file_program(formulation.program, conventions)
    else:
        extended = extended_program(formulation, extension, quadratic=conventions.quadratic)
        _check_format_holds_extension(formulation, extended.program, write)
        stated = extended_file_program(formulation.program, extended, extension, conventions)
        if extension.objective is not None:
            users_sign = extension.objective.sign
    return Export(
        formulation,
        files=_write_files(stated, Path(path), write, problem.name),
        minimises=stated.sign < 0,
        readers=_readers(formulation, stated, write),
        negated=stated.sign != users_sign,
        variables=len(stated.columns),
        rows=len(stated.rows),
    )


def write_linear(
    formulation: Written, path: PathLike, title: str, *, sign: float
) -> Export[Written]:
    """Write a linear program, which every format holds. `sign` makes its objective the user's."""
    write = checked_writer(path)
    stated = plain_file_program(formulation.program, _CONVENTIONS[write])
    return Export(
        formulation,
        files=_write_files(stated, Path(path), write, title),
        minimises=stated.sign < 0,
        readers=_readers(formulation, stated, write),
        negated=stated.sign != sign,
        variables=len(stated.columns),
        rows=len(stated.rows),
    )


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


def _check_format_holds_extension(
    formulation: Formulation, program: Program, write: Writer
) -> None:
    assert formulation.extension is not None
    for batch in program.vector_cones:
        if batch.kind != "second-order" and write is not writers.write_nl:
            raise UnsuitableError(
                f"{batch.name!r} needs {batch.kind} cones, which this format cannot hold; "
                "write a .nl file"
            )
    whole = np.flatnonzero(program.integer[len(formulation.program.objective) :])
    if len(whole) and write is writers.write_sdpa:
        name = formulation.extension.variable_names[whole[0]]
        raise UnsuitableError(
            f"SDPA's format cannot hold the integer variable {name!r}; write a .mps file"
        )


def _readers(formulation: _HasProgram, stated: FileProgram, write: Writer) -> str:
    program = stated.program
    if write is writers.write_sdpa:
        return "SDPA, CSDP and other semidefinite solvers read it."
    if write is writers.write_nl:
        such = "SCIP" if program.extended and program.integer.any() else "Ipopt and SCIP"
        return f"Solvers with an AMPL interface, such as {such}, read it."
    if program.nonconvex:
        kind = "nonconvex" if formulation.program.nonconvex else "cones as"
        section = "QCMATRIX sections" if write is writers.write_mps else "quadratic constraints"
        return f"It has {kind} {section}: SCIP and Gurobi read them; HiGHS, GLPK and CBC do not."
    if stated.quadratic is not None:
        solvers = "SCIP and Gurobi" if program.integer.any() else "HiGHS, SCIP and Gurobi"
        return f"It has a quadratic objective: {solvers} solve it."
    return "HiGHS, SCIP, GLPK, CBC and other linear solvers read it."


def write_program(program: Program, path: PathLike, title: str) -> tuple[Path, ...]:
    """Write a program in the format of the file's name, and return every file written."""
    write = checked_writer(path)
    return _write_files(plain_file_program(program, _CONVENTIONS[write]), Path(path), write, title)


def _write_files(stated: FileProgram, model: Path, write: Writer, title: str) -> tuple[Path, ...]:
    with atomic(model) as scratch:
        name_lists = write(stated, scratch, plain(title) or "problem") or {}
    files = [model]
    for suffix, listed in name_lists.items():
        write_text(model.with_suffix(suffix), "\n".join(listed) + "\n")
        files.append(model.with_suffix(suffix))
    changed_labels = legend(stated.program, stated.renamed)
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
        check_writable(model.with_suffix(".col"))
        check_writable(model.with_suffix(".row"))
    return write


def _legend_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.names.csv")
