"""Benchmarks on seeded synthetic problems. Each suite prints Markdown tables.

Times are compared as ratios within one run. The suite `fresh` needs the extra `benchmark`, and
`structured` races Storm if the extra `storm` is installed.
"""

import os
import platform
from importlib import import_module
from pathlib import Path

import click
import psutil

SUITES = sorted(
    {path.stem for path in (Path(__file__).parent / "suites").glob("*.py")}
    - {"__init__", "measure", "storm"}
)


@click.command(help=__doc__)
@click.argument("suites", nargs=-1, required=True, type=click.Choice(SUITES))
@click.option("--quick", is_flag=True, help="Use tiny sizes, to check that the suite runs.")
@click.option(
    "--plots",
    type=click.Path(file_okay=False, exists=True, path_type=Path),
    default=".",
    help="Folder for plots.",
)
def main(suites: tuple[str, ...], quick: bool, plots: Path) -> None:
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}")
    for suite in suites:
        import_module(f"suites.{suite}").run(quick, plots)


if __name__ == "__main__":
    main()
