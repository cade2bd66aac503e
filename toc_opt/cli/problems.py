"""The commands check, export, example and backends."""

from dataclasses import asdict
from importlib import resources
from pathlib import Path

import click

import toc_opt
from toc_opt.cli import shared
from toc_opt.cli.shared import Source
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.display.usage import value_heading
from toc_opt.errors import InputError
from toc_opt.problems.problem import problem_class
from toc_opt.solvers.backends import BACKENDS
from toc_opt.support.files import write_text
from toc_opt.support.wording import Listing

EXAMPLES = ("machine", "medical", "pump", "team", "thermostat")


@click.command()
@shared.json_flag
@shared.takes_problem
def check(source: Source, as_json: bool) -> None:
    """Validate a problem, name its class, and diagnose its environment."""
    with progress("checking"):
        problem = source.load()
        kind, diagnosis = problem_class(problem), toc_opt.diagnose(problem)
    if as_json:
        sizes = dict(zip(("states", "advice", "actions"), problem.shape, strict=True))
        shared.print_json(
            {
                "name": problem.name,
                "class": kind,
                **sizes,
                "humans": problem.humans * problem.has_human,
                "factors": problem.factors.to_dict(),
                "hidden_factors": problem.hidden_factors.to_dict(),
                "diagnosis": asdict(diagnosis),
            }
        )
    else:
        say(f"{problem.name} is a valid problem.")
        show_facts({"class": kind} | problem.facts())
        show_facts(diagnosis.facts())


@click.command()
@shared.budget_flag
@shared.formulation_flag
@shared.json_flag
@shared.takes_problem
@shared.out_argument
def export(
    source: Source, out: Path, budget: float | None, formulation: str | None, as_json: bool
) -> None:
    """Write the model to OUT: a .mps, .lp, .nl or .dat-s (SDPA) file."""
    from toc_opt.models.exporting import checked_writer

    checked_writer(out)
    with progress("exporting"):
        problem = source.load()
        written = toc_opt.export(problem, out, budget, formulation)
    model, files = written.formulation, [str(file) for file in written.files]
    rows, columns = model.program.matrix.shape
    negated = written.minimises != problem.minimise
    if as_json:
        facts = {
            "formulation": model.name,
            "role": model.role,
            "budget": model.budget,
            "variables": columns,
            "rows": rows,
        }
        shared.print_json(facts | {"files": files, "negated": negated, "readers": written.readers})
        return
    objective = (
        f"{'minimises' if written.minimises else 'maximises'} {'minus ' * negated}the "
        f"{value_heading(problem)}"
    )
    say(
        f"Wrote {out}: the formulation {model.name} ({model.role}) at budget {model.budget:g}, "
        f"with {columns:,} variables and {rows:,} rows.",
        f"It {objective}. {written.readers}",
        f"The way back to your labels is in {' and '.join(files[1:])}." if files[1:] else "",
    )


@click.command()
@click.argument("name", type=click.Choice(EXAMPLES, case_sensitive=False))
@shared.out_flag("--out", "Write to this new file instead of standard output.")
def example(name: str, out: Path | None) -> None:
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
@shared.json_flag
def backends(as_json: bool) -> None:
    """List the backends, which are available, and how to get the rest."""
    if as_json:
        rows = [
            {
                "name": b.name,
                "available": b.available,
                "summary": b.summary,
                "install": None if b.available else b.install,
            }
            for b in BACKENDS.values()
        ]
        shared.print_json({"backends": rows})
        return
    table = [["auto", "yes", "dp for fresh problems, highs if deterministic, and else global"]]
    table += [[b.name, "yes" if b.available else "no", b.summary] for b in BACKENDS.values()]
    notes = [f"To get {b.name}: {b.install}" for b in BACKENDS.values() if not b.available]
    notes.append(
        "With no further install: pyomo:highs, pyomo:scip_direct, cvxpy:HIGHS, "
        "cvxpy:CLARABEL and cvxpy:SCS."
    )
    show(Listing(["backend", "available", "what it does"], table, "\n".join(notes)))
