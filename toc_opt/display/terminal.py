"""Printing to the terminal. Users' text is never read as markup or control codes."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from toc_opt.deadline import Progress
from toc_opt.support.wording import Listing, percent, shown

_PIPED_WIDTH = 120
"""The width of tables where there is no terminal to ask."""

_SECONDS_BEFORE_LIVE = 1
_SECONDS_BETWEEN_LINES = 5
"""Quick work shows no progress at all, and a log file gets few lines."""


def printable(text: str) -> str:
    """Return text with each control character, other than a newline, written as its escape."""
    return "".join(
        char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text
    )


def _console(*, stderr: bool = False) -> Any:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(*sentences: str) -> None:
    """Print a line for each sentence that is not empty."""
    for sentence in sentences:
        if sentence:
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
    print()
    for line in captured.get().splitlines():
        print(line.rstrip())
    say(table.note)


def show_facts(facts: Mapping[str, Any]) -> None:
    """Print names beside values, leaving out those that are absent."""
    rows = [[name, shown(value)] for name, value in facts.items() if value is not None]
    show(Listing(["", ""], rows))


class _ProgressLine:
    """What is being done, for how long so far, and the latest value and bound."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._began = time.monotonic()
        self._latest = Progress(seconds=0, value=None, bound=None)

    def update(self, latest: Progress) -> None:
        self._latest = latest

    def text(self) -> str:
        latest = self._latest  # read once, since another thread updates it
        text = f"{self._doing}, {time.monotonic() - self._began:.0f} s"
        if latest.value is not None or latest.bound is not None:
            text += f": value {shown(latest.value)}, bound {shown(latest.bound)}"
        if latest.value and latest.bound is not None:
            text += f", gap {percent(abs(latest.bound - latest.value) / abs(latest.value))}"
        return text

    def show_until(self, done: threading.Event) -> None:
        if not sys.stderr.isatty():
            while not done.wait(_SECONDS_BETWEEN_LINES):
                print(self.text(), file=sys.stderr)
        elif not done.wait(_SECONDS_BEFORE_LIVE):
            from rich.live import Live

            with Live(
                console=_console(stderr=True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                get_renderable=self.text,
            ):
                done.wait()


@contextmanager
def progress(doing: str) -> Iterator[Callable[[Progress], None]]:
    """Show on standard error how long work is going: live on a terminal, else in rare lines."""
    line = _ProgressLine(doing)
    done = threading.Event()
    thread = threading.Thread(target=line.show_until, args=(done,), daemon=True)
    thread.start()
    try:
        yield line.update
    finally:
        done.set()
        thread.join()
