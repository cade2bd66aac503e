"""Arguments and flags that several commands share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.option_reading import with_rules
from toc_opt.problems.problem import Problem
from toc_opt.problems.problem_file import load
from toc_opt.support.files import PICTURES, check_writable, json_text, write_json
from toc_opt.tables.document import read_toml
from toc_opt.tables.write import write_table

Command = TypeVar("Command", bound=Callable[..., Any])


def _writable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path is not None:
        check_writable(path)
    return path


PATH = click.Path(path_type=Path)
budget_flag = click.option(
    "--budget",
    type=float,
    help="Share of steps with an ask, on average; by default the file's, or 1.",
)
gap_flag = click.option(
    "--gap",
    type=float,
    default=1e-4,
    show_default=True,
    help="Relative gap that counts as optimal.",
)
json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)
seed_flag = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Seed for random choices."
)
formulation_flag = click.option(
    "--formulation",
    help="lp, product, printed, mip, autonomous, always-ask, belief, rlt, sdp or sdp2.",
)
options_flag = click.option(
    "--options", "preset", type=PATH, help="TOML file with a table of options for each backend."
)
rules_flag = click.option(
    "--rules", type=click.IntRange(1), help="Give a policy of at most so many plain rules."
)
confidence_flag = click.option(
    "--confidence",
    type=float,
    help="For an estimated problem: the chance that each limit holds in truth; by default 0.95.",
)
out_argument = click.argument("out", type=PATH, callback=_writable)


def time_flag(about: str) -> Callable[[Command], Command]:
    return click.option("--time-limit", type=float, help=about)


@contextmanager
def command_clock(seconds: float, began: float) -> Iterator[Deadline]:
    """Yield the one clock of a command that `began` at a reading of `time.perf_counter`.

    Reading the input comes out of the time limit too, but leaves at least half of it. Within the
    block, Ctrl-C asks the work to stop, so that what was found is still written and shown.
    """
    clock = Deadline(max(seconds - (time.perf_counter() - began), seconds / 2))
    with clock.catching_interrupt():
        yield clock


def out_flag(name: str, about: str, *suffixes: str) -> Callable[[Command], Command]:
    """Return a flag for a file to write, whose name is checked before any work is done."""

    def checked(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
        if path is not None:
            check_writable(path, suffixes)
        return path

    return click.option(name, type=PATH, callback=checked, help=about)


def plot_flag(what: str) -> Callable[[Command], Command]:
    return out_flag("--plot", f"Draw {what} to a .png, .svg or .pdf file.", *PICTURES)


def takes_workers(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --jobs and --scheduler, and pass it an `executor`."""

    @click.option("--jobs", type=click.IntRange(1, 1024), help="Local worker processes.")
    @click.option("--scheduler", metavar="ADDRESS", help="Dask scheduler to use for workers.")
    @wraps(command)
    def with_workers(jobs: int | None, scheduler: str | None, **rest: Any) -> None:
        from toc_opt.support.parallel import workers

        with workers(jobs, scheduler) as executor:
            command(executor=executor, **rest)

    return with_workers


@dataclass(frozen=True)
class Source:
    """A problem file, and the flags that change its rules."""

    path: Path
    replaced: dict[str, Any]
    added: dict[str, Any]

    def load(self) -> Problem:
        problem = load(self.path, **self.replaced)
        if not self.added:
            return problem
        masks = {
            name: getattr(with_rules(problem, **{name: value}).rules, name)
            for name, value in self.added.items()
        }
        both = {
            name: mask if (own := getattr(problem.rules, name)) is None else mask | own
            for name, mask in masks.items()
        }
        return replace(problem, rules=replace(problem.rules, **both))


def takes_problem(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the argument PROBLEM and the modelling flags, and pass it a `source`."""

    @click.argument("problem", type=PATH)
    @click.option("--ask-cost", type=float, help="Cost of each ask, whichever human is asked.")
    @click.option("--max-asks", type=float, help="Most (discounted) asks per episode, on average.")
    @click.option("--cap", type=int, help="Most asks that any episode ever has.")
    @click.option("--cap-every", type=int, help="Keep the cap in each block of this many steps.")
    @click.option(
        "--average", is_flag=True, help="Use the long-run average per step, and no discount."
    )
    @click.option("--horizon", type=int, help="End every episode after this many steps.")
    @click.option("--obey/--no-obey", default=None, help="Asking hands control to the human.")
    @click.option(
        "--deterministic/--no-deterministic", default=None, help="Allow no random choices."
    )
    @click.option(
        "--memory/--no-memory", default=None, help="Optimise over all policies, not only tables."
    )
    @click.option("--max-memory", type=int, help="Most memory values; implies --memory.")
    @click.option("--must-ask", multiple=True, metavar="STATE", help="Also require asking here.")
    @click.option("--never-ask", multiple=True, metavar="STATE", help="Also forbid asking here.")
    @click.option(
        "--forbidden",
        nargs=2,
        multiple=True,
        metavar="STATE ACTION",
        help="Also forbid this action.",
    )
    @wraps(command)
    def with_problem(problem: Path, forbidden: tuple[tuple[str, str], ...], **rest: Any) -> None:
        single = {
            name: rest.pop(name)
            for name in (
                "ask_cost",
                "max_asks",
                "cap",
                "cap_every",
                "horizon",
                "obey",
                "deterministic",
                "memory",
                "max_memory",
            )
        }
        single["average"] = rest.pop("average") or None
        added = {name: rest.pop(name) for name in ("must_ask", "never_ask")}
        added["forbidden"] = [{"state": state, "action": action} for state, action in forbidden]
        replaced = {name: value for name, value in single.items() if value is not None}
        if replaced.get("memory") is False:
            if "max_memory" in replaced:
                raise InputError("--max-memory implies --memory; leave out --no-memory")
            replaced["max_memory"] = None
        command(
            source=Source(problem, replaced, {name: x for name, x in added.items() if x}), **rest
        )

    return with_problem


def read_preset(path: Path | None) -> dict[str, dict[str, Any]]:
    """Return each backend's options from a preset file."""
    preset = {} if path is None else read_toml(path)
    for name, options in preset.items():
        if not isinstance(options, dict):
            raise InputError(
                f"{path}: put {name!r} in a table named for its backend, such as [highs]"
            )
    return {
        name: {key: float(x) if isinstance(x, float) else x for key, x in options.items()}
        for name, options in preset.items()
    }


def print_json(document: Any) -> None:
    print(json_text(document))


def write_result(result: Any, path: Path | None) -> None:
    """Write a frontier or a comparison as JSON, Parquet or CSV, by the file's name."""
    if path is not None and path.suffix.lower() == ".json":
        write_json(path, result.to_dict())
    elif path is not None:
        write_table(result.to_table(), path)


def finish(answered: bool) -> None:
    """Exit with status 1 if there is no answer."""
    if not answered:
        raise click.exceptions.Exit(1)
