"""Arguments and flags that several commands share."""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.errors import InputError
from toc_opt.support.files import PICTURES, check_writable
from toc_opt.tables.document import read_toml

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)

budget = click.option(
    "--budget",
    type=float,
    help="Share of steps with an ask, on average; by default the file's, or 1.",
)
judging_budget = click.option(
    "--budget",
    type=float,
    help="To judge the policy by; by default the file's, or else the one it was solved for.",
)
json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Seed for random choices."
)
formulation = click.option(
    "--formulation",
    help="lp, product, printed, mip, autonomous, always-ask, belief, rlt, sdp or sdp2.",
)
preset = click.option(
    "--options", "preset", type=PATH, help="TOML file with a table of options for each backend."
)
rules = click.option(
    "--rules", type=click.IntRange(1), help="Give a policy of at most so many plain rules."
)
confidence = click.option(
    "--confidence",
    type=float,
    help="For an estimated problem: the chance that each limit holds in truth; by default 0.95.",
)


def gap(default: float = DEFAULT_GAP) -> Callable[[Command], Command]:
    return click.option(
        "--gap",
        type=float,
        default=default,
        show_default=True,
        help="Relative gap that counts as optimal.",
    )


def time_limit(
    about: str = "Seconds in all; by default 60 for nonconvex problems, and else none.",
) -> Callable[[Command], Command]:
    return click.option("--time-limit", type=float, help=about)


def _writable(suffixes: Sequence[str]) -> Callable[..., Path | None]:
    """Return a callback that checks the name of an output before any work is done."""

    def check(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
        if path is not None:
            check_writable(path, suffixes)
        return path

    return check


out_argument = click.argument("out", type=PATH, callback=_writable(()))


def output(name: str, about: str, *suffixes: str) -> Callable[[Command], Command]:
    """Return a flag for a file to write, whose name must end in one of any `suffixes`."""
    return click.option(name, type=PATH, callback=_writable(suffixes), help=about)


def plot(what: str) -> Callable[[Command], Command]:
    return output("--plot", f"Draw {what} to a .png, .svg or .pdf file.", *PICTURES)


def columns(about: str, *, example: str) -> Callable[[Command], Command]:
    """Return --column NAME=HEADING, which a command gets as a mapping."""

    def parse(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
        headings = {}
        for entry in given:
            name, equals, heading = entry.partition("=")
            if not equals:
                raise click.BadParameter(f"expected NAME=HEADING, such as {example}")
            headings[name.strip()] = heading
        return headings

    return click.option(
        "--column", "columns", multiple=True, callback=parse, metavar="NAME=HEADING", help=about
    )


def takes_workers(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --jobs and --scheduler, and pass it an `executor`."""

    @click.option("--jobs", type=click.IntRange(1, 1024), help="Local worker processes.")
    @click.option("--scheduler", metavar="ADDRESS", help="Dask scheduler to use for workers.")
    @wraps(command)
    def with_workers(jobs: int | None, scheduler: str | None, **arguments: Any) -> None:
        from toc_opt.support.parallel import workers

        with workers(jobs, scheduler) as executor:
            command(executor=executor, **arguments)

    return with_workers


def read_preset(path: Path | None) -> dict[str, dict[str, Any]]:
    """Return each backend's options from the file of --options."""
    if path is None:
        return {}
    by_backend = {}
    for backend, options in read_toml(path).items():
        if not isinstance(options, dict):
            raise InputError(
                f"{path}: put {backend!r} in a table named for its backend, such as [highs]"
            )
        # Our TOML reader gives a subclass of float, which remembers its spelling.
        by_backend[backend] = {
            key: float(value) if isinstance(value, float) else value
            for key, value in options.items()
        }
    return by_backend
