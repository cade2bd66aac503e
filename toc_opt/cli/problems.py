"""The commands check, export, example and backends."""

from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import toc_opt
from toc_opt.cli import flags
from toc_opt.cli.running import print_json
from toc_opt.cli.source import ProblemSource, takes_problem
from toc_opt.display.additions import model_facts
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.display.usage import value_heading
from toc_opt.errors import InputError
from toc_opt.models.views.reading import read_model
from toc_opt.problems.classes import problem_class
from toc_opt.problems.problem import Problem
from toc_opt.solvers.backends import BACKENDS
from toc_opt.support.files import write_text
from toc_opt.support.wording import Listing, shown

if TYPE_CHECKING:
    from toc_opt.models.exporting import Export

EXAMPLES = ("machine", "medical", "pump", "team", "thermostat")


@click.command()
@flags.json
@takes_problem
def check(source: ProblemSource, *, as_json: bool) -> None:
    """Validate a problem or a model, name its class, and diagnose its environment.

    For a fleet, validate it and name the class of each kind of unit.
    """
    if source.is_fleet:
        _check_fleet(source, as_json=as_json)
        return
    with progress("checking"):
        model = source.load_model()
        stated = read_model(model)
        problem = stated.problem
        kind = problem_class(problem)
        diagnosis = toc_opt.diagnose(problem)
    added = None if isinstance(model, Problem) else model_facts(stated)
    if not as_json:
        say(f"{problem.name} is a valid {'problem' if added is None else 'model'}.")
        show_facts({"class": kind} | problem.facts())
        if added is not None:
            show_facts({name.replace("_", " "): fact for name, fact in added.items()})
        show_facts(diagnosis.facts())
        return
    states, advice, actions = problem.shape
    print_json(
        {
            "name": problem.name,
            "class": kind,
            "states": states,
            "advice": advice,
            "actions": actions,
            "humans": problem.humans if problem.has_human else (),
            "factors": problem.factors.to_dict(),
            "hidden_factors": problem.hidden_factors.to_dict(),
            "changed_by_asking": problem.changed_by_asking,
            "diagnosis": asdict(diagnosis),
        }
        | ({} if added is None else {"model": added})
    )


def _check_fleet(source: ProblemSource, *, as_json: bool) -> None:
    with progress("checking"):
        fleet = source.load_fleet()
        units: list[dict[str, Any]] = [
            {
                "name": kind.name,
                "count": kind.count,
                "class": problem_class(kind.problem),
                "states": len(kind.problem.states),
                "humans": kind.problem.humans,
            }
            for kind in fleet.kinds
        ]
    if as_json:
        print_json({"name": fleet.name, "capacity": fleet.capacity, "units": units})
        return
    say(f"{fleet.name} is a valid fleet.")
    show_facts(fleet.facts() | {"units": fleet.size})
    rows = []
    for unit in units:
        *figures, humans = unit.values()
        rows.append([*map(shown, figures), ", ".join(humans)])
    show(Listing(list(units[0]), rows))


@click.command()
@flags.budget
@flags.formulation
@flags.confidence
@flags.json
@takes_problem
@flags.out_argument
def export(
    source: ProblemSource,
    out: Path,
    *,
    budget: float | None,
    formulation: str | None,
    confidence: float | None,
    as_json: bool,
) -> None:
    """Write the model to OUT: a .mps, .lp, .nl or .dat-s (SDPA) file.

    A fleet's model is its relaxation, with the formulation by-step or steady.
    """
    from toc_opt.models.exporting import checked_writer

    checked_writer(out)
    if source.is_fleet:
        with progress("exporting"):
            fleet = source.load_fleet(budget=budget, confidence=confidence)
            relaxed = toc_opt.export(fleet, out, formulation=formulation)
        if as_json:
            print_json(_export_facts(relaxed) | {"capacity": fleet.capacity})
        else:
            goal = f"the {value_heading(fleet.kinds[0].problem)}"
            _say_exported(relaxed, goal, terms="for the fleet's capacity")
        return

    with progress("exporting"):
        model = source.load_model()
        written = toc_opt.export(
            model, out, budget=budget, formulation=formulation, confidence=confidence
        )
    form = written.formulation
    if as_json:
        on_margin = {} if form.margin is None else {"margin": form.margin.to_dict()}
        print_json(_export_facts(written) | {"budget": form.budget} | on_margin)
        return
    assert form.problem is not None
    objective = None if form.extension is None else form.extension.objective
    goal = f"the {value_heading(form.problem)}" if objective is None else objective.name
    _say_exported(written, goal, terms=f"at budget {form.budget:g}")
    if form.margin is not None and form.core.constraints:
        say(f"Margin, taken off the limits in the file: {form.margin}.")


def _export_facts(written: "Export[Any]") -> dict[str, Any]:
    return {
        "formulation": written.formulation.name,
        "role": written.formulation.role,
        "variables": written.variables,
        "rows": written.rows,
        "files": [str(file) for file in written.files],
        "negated": written.negated,
        "readers": written.readers,
    }


def _say_exported(written: "Export[Any]", goal: str, *, terms: str) -> None:
    form = written.formulation
    model_file, *name_files = map(str, written.files)
    sense = "minimises" if written.minimises else "maximises"
    sign = "minus " if written.negated else ""
    say(
        f"Wrote {model_file}: the formulation {form.name} ({form.role}) {terms}, "
        f"with {written.variables:,} variables and {written.rows:,} rows.",
        f"It {sense} {sign}{goal}. {written.readers}",
    )
    if name_files:
        say(f"The way back to your labels is in {' and '.join(name_files)}.")


@click.command()
@click.argument("name", type=click.Choice(EXAMPLES, case_sensitive=False))
@flags.output("--out", "Write to this new file instead of standard output.")
def example(name: str, *, out: Path | None) -> None:
    """Write out an example.

    machine is written by factors, medical is fresh, pump is nonconvex, and team has two humans and
    a cap. thermostat is for elicit.
    """
    text = (resources.files("toc_opt") / "examples" / f"{name}.toml").read_text(encoding="utf-8")
    if out is None:
        click.echo(text, nl=False)
    elif out.exists():
        raise InputError(f"{out} exists already; remove it or choose another name")
    else:
        write_text(out, text)
        say(f"Wrote {out}.")


@click.command()
@flags.json
def backends(*, as_json: bool) -> None:
    """List the backends, which are available, and how to get the rest."""
    if as_json:
        entries = [
            {
                "name": backend.name,
                "available": backend.available,
                "summary": backend.summary,
                "install": None if backend.available else backend.install,
            }
            for backend in BACKENDS.values()
        ]
        print_json({"backends": entries})
        return
    rows = [["auto", "yes", "memory if wanted, highs if deterministic, dp if fresh, else global"]]
    notes = []
    for backend in BACKENDS.values():
        rows.append([backend.name, shown(backend.available), backend.summary])
        if not backend.available:
            notes.append(f"To get {backend.name}: {backend.install}")
    notes.append(
        "With no further install: pyomo:highs, pyomo:scip_direct, cvxpy:HIGHS, "
        "cvxpy:CLARABEL and cvxpy:SCS."
    )
    show(Listing(["backend", "available", "what it does"], rows, "\n".join(notes)))
