"""The clock of a command, its JSON and its exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from toc_opt.deadline import Deadline
from toc_opt.support.files import json_text


@contextmanager
def command_clock(time_limit: float, *, since: Deadline) -> Iterator[Deadline]:
    """Yield the one clock of a command, whose time counts from when `since` was made.

    So reading the input comes out of the time limit too, but it leaves at least half. Within the
    block, Ctrl-C asks the work to stop, so that what was found is still written and shown.
    """
    clock = Deadline(max(time_limit - since.elapsed, time_limit / 2))
    with clock.catching_interrupt():
        yield clock


def print_json(document: Any) -> None:
    print(json_text(document))


def finish(*, answered: bool) -> None:
    """Exit with status 1 if there is no answer."""
    if not answered:
        raise click.exceptions.Exit(1)
