"""Printing to the terminal. Users' text is never read as markup or control codes."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from toc_opt.deadline import Progress
from toc_opt.support.wording import Listing, percent, shown


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _console(stderr: bool = False) -> Any:
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=120 if piped else None
    )


def say(*sentences: str) -> None:
    for sentence in filter(None, sentences):
        print(printable(sentence))


def show(table: Listing) -> None:
    """Print a table after an empty line, and then its note."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, show_header=any(table.header))
    for heading in table.header:
        grid.add_column(heading, overflow="fold")
    for row in table.rows:
        grid.add_row(*map(printable, row))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    print("", *(line.rstrip() for line in captured.get().splitlines()), sep="\n")
    say(table.note)


def show_facts(facts: Mapping[str, Any]) -> None:
    """Print names beside values, leaving out those that are absent."""
    show(
        Listing(
            ["", ""], [[name, shown(value)] for name, value in facts.items() if value is not None]
        )
    )


@contextmanager
def progress(doing: str) -> Iterator[Callable[[Progress], None]]:
    """Show on standard error how long work is going: live on a terminal, else in rare lines."""
    began, done, latest = time.monotonic(), threading.Event(), [Progress(0, None, None)]

    def line() -> str:
        value, bound = latest[0].value, latest[0].bound
        text = f"{doing}, {time.monotonic() - began:.0f} s"
        if value is not None or bound is not None:
            text += f": value {shown(value)}, bound {shown(bound)}"
        return text + (
            f", gap {percent(abs(bound - value) / abs(value))}"
            if value and bound is not None
            else ""
        )

    def tick() -> None:
        if not sys.stderr.isatty():
            while not done.wait(5):
                print(line(), file=sys.stderr)
        elif not done.wait(1):
            from rich.live import Live

            with Live(
                console=_console(True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                get_renderable=line,
            ):
                done.wait()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield lambda seen: latest.__setitem__(0, seen)
    finally:
        done.set()
        thread.join()
