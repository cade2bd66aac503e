"""The argument PROBLEM, with the flags that change its modelling options."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toc_opt.cli import flags
from toc_opt.errors import InputError
from toc_opt.problems.option_reading import with_added, with_rules
from toc_opt.problems.problem import Problem
from toc_opt.problems.problem_file import load
from toc_opt.support.files import read_text
from toc_opt.support.validation import checked_number
from toc_opt.tables.document import read_toml

if TYPE_CHECKING:
    from toc_opt.fleets.fleet import Fleet
    from toc_opt.pomdps.pomdp import Pomdp

_REPLACING_FLAGS = (
    "ask_cost",
    "max_asks",
    "cap",
    "cap_every",
    "horizon",
    "obey",
    "deterministic",
    "memory",
    "max_memory",
    "average",
)
_ADDING_FLAGS = ("must_ask", "never_ask", "forbidden")

_MENTION_OF_UNITS = re.compile(r"^\W*units\b", re.MULTILINE)
"""A file with no such line is no fleet, which spares a large problem from being parsed twice."""


@dataclass(frozen=True)
class ProblemSource:
    """A file, the options that flags put in place of its own, and those that they add to."""

    path: Path
    replaced: dict[str, Any]
    added: dict[str, Any]

    @property
    def is_python(self) -> bool:
        return self.path.suffix.lower() == ".py"

    @property
    def is_fleet(self) -> bool:
        if self.is_python or not self.path.is_file():  # a pipe can be read only once
            return False
        is_likely = _MENTION_OF_UNITS.search(read_text(self.path)) is not None
        return is_likely and "units" in read_toml(self.path)

    def load(self) -> Problem:
        if self.is_fleet:
            raise InputError(
                f"{self.path} is a fleet; plan it with: toc-opt fleet {self.path}. This command "
                "takes the problem file of one unit"
            )
        if self.is_python:
            raise InputError(
                f"this command takes a problem file; a model such as {self.path} is for solve, "
                "frontier, compare, report, export and check"
            )
        return with_added(load(self.path, **self.replaced), **self.added)

    def load_model(self) -> Problem | Any:
        """Return a problem file's problem, or the model or problem that a Python file builds."""
        if not self.is_python:
            return self.load()
        from toc_opt.cli.model_file import model_in

        model = model_in(self.path)
        if isinstance(model, Problem):
            return with_added(with_rules(model, **self.replaced), **self.added)
        if self._first_flag:
            raise InputError(
                f"{self._first_flag} cannot change a model that is already built; set that option "
                f"on the problem in {self.path}"
            )
        return model

    def load_fleet(self, **other_flags: Any) -> "Fleet":
        """Return a fleet file's fleet, unless a modelling flag or one of the others was given."""
        from toc_opt.fleets.fleet_file import load_fleet

        given = [f"--{name}" for name, value in other_flags.items() if value is not None]
        if flag := self._first_flag or next(iter(given), None):
            raise InputError(
                f"{flag} is for one problem, and {self.path} is a fleet; its capacity replaces "
                "any budget, and each unit's options belong in that unit's file"
            )
        return load_fleet(self.path)

    @property
    def _first_flag(self) -> str | None:
        """The first of the modelling flags that were given."""
        for name, value in (self.replaced | self.added).items():
            prefix = "--no-" if value is False else "--"
            return prefix + name.replace("_", "-")
        return None

    def load_for_planning(self, discount: float | None) -> "Pomdp | Problem":
        """Return the problem in a .toml file or the POMDP in any other, at any given discount."""
        if self.path.suffix.lower() != ".toml" and not self.is_python:
            return self._load_pomdp(discount)
        problem = self.load()
        if discount is None:
            return problem
        if self.replaced.get("average"):
            raise InputError("--average takes the place of a discount; give one of them")
        options = replace(problem.rules, average=False)
        return replace(problem, discount=checked_number("discount", discount), rules=options)

    def _load_pomdp(self, discount: float | None) -> "Pomdp":
        from toc_opt.pomdps.cassandra import load_pomdp

        if self._first_flag:
            raise InputError(f"{self._first_flag} is for problem files, and {self.path} is a POMDP")
        return load_pomdp(self.path, discount)

    def to_record(self) -> dict[str, Any]:
        """Return what a saved controller records of the flags."""
        return {"flags": [self.replaced, self.added]}

    def over_record(self, saved: Mapping[str, Any]) -> "ProblemSource":
        """Return the source with any flags that a controller recorded, but for those given now."""
        match saved.get("flags"):
            case [dict(replaced), dict(added)]:
                return ProblemSource(self.path, replaced | self.replaced, added | self.added)
        return self


def takes_problem(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the argument PROBLEM and the modelling flags, and pass it a `source`."""

    @click.argument("problem", type=flags.PATH)
    @click.option("--ask-cost", type=float, help="Cost of each ask, whichever human is asked.")
    @click.option("--max-asks", type=float, help="Most (discounted) asks per episode, on average.")
    @click.option("--cap", type=int, help="Most asks that any episode ever has.")
    @click.option("--cap-every", type=int, help="Keep the cap in each block of this many steps.")
    @click.option(
        "--average/--no-average",
        default=None,
        help="Use the long-run average per step, and no discount.",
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
    def with_source(problem: Path, **arguments: Any) -> None:
        replacing = {name: arguments.pop(name) for name in _REPLACING_FLAGS}
        adding = {name: arguments.pop(name) for name in _ADDING_FLAGS}
        command(source=ProblemSource(problem, _replaced(replacing), _added(adding)), **arguments)

    return with_source


def _replaced(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of the flags that were given."""
    options = {name: value for name, value in given.items() if value is not None}
    if given["memory"] is False:
        if "max_memory" in options:
            raise InputError("--max-memory implies --memory; leave out --no-memory")
        options["max_memory"] = None
    return options


def _added(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of the flags that were given, as a problem file would have them."""
    forbidden = [{"state": state, "action": action} for state, action in given["forbidden"]]
    options = {**given, "forbidden": forbidden}
    return {name: entries for name, entries in options.items() if entries}
