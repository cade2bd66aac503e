"""The command line. Each command's module is imported only when it runs.

A command reads its flags, calls the library and prints. What commands share is in `flags`,
`source`, `running` and `fleet_work`, and no command's module imports another's.
"""

import atexit
import gc
import os
import signal
import socket
import sys
import threading
import time
from importlib import import_module
from typing import NamedTuple

import click

from toc_opt.errors import InputError
from toc_opt.support.files import protecting_inputs, unfinished
from toc_opt.support.overtime import abandoned_work_runs


class _Entry(NamedTuple):
    """The module that has a command under its own name, and its line in ``--help``."""

    module: str
    summary: str


COMMANDS = {
    "solve": _Entry("solving", "Find the best policy within a budget."),
    "frontier": _Entry("comparing", "Trace value against budget."),
    "compare": _Entry("comparing", "Run several backends on one problem."),
    "report": _Entry("solving", "Write the answer as one HTML page."),
    "check": _Entry("problems", "Validate a problem, name its class and diagnose it."),
    "export": _Entry("problems", "Write the model as MPS, LP, NL or SDPA."),
    "example": _Entry("problems", "Write out an example problem."),
    "backends": _Entry("problems", "List the backends and how to install them."),
    "evaluate": _Entry("policies", "Give the exact worth of a policy."),
    "simulate": _Entry("simulation", "Run episodes of a policy."),
    "plan": _Entry("planning", "Solve a POMDP, or a problem for an agent with memory."),
    "elicit": _Entry("elicitation", "Plan when to ask about preferences."),
    "estimate": _Entry("learning", "Estimate a problem from a log."),
    "fleet": _Entry("fleet", "Plan whom to help among units that share their humans."),
    "triage": _Entry("triage", "Fit a rule for which cases to send for review."),
    "decide": _Entry("triage", "Apply a triage rule to new cases."),
    "reproduce": _Entry("paper", "Run the experiments of Zhang and Bareinboim (2022)."),
}

_BAD_INPUT = 2
_TERMINATED = 128 + signal.SIGTERM
"""Exit statuses. The second is what a shell reports for a process that SIGTERM ended."""

_GRACE_SECONDS = 1.0
"""How long Python has to act on a Ctrl-C itself, before the process is ended for it."""

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""Imports make many objects and no garbage. Searching them would be a tenth of a small solve."""


class _Commands(click.Group):
    """Loads a command on first use, and turns the errors that a user can cause into messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"toc_opt.cli.{COMMANDS[cmd_name].module}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            with protecting_inputs():
                return super().invoke(ctx)
        except BrokenPipeError:  # the reader has gone, which click passes over in silence
            raise
        except (InputError, OSError) as error:
            click.echo(f"error: {error}", err=True)
        except MemoryError:
            click.echo("error: there is not enough memory for a problem of this size", err=True)
        raise click.exceptions.Exit(_BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toc-opt")
def cli() -> None:
    """When should an agent ask a human, if it may ask only a share of the time?

    The exit status is 0 with an answer, 1 with none, and 2 for bad input.
    """


def _abort_when_stuck() -> None:
    """End the process soon after a Ctrl-C that comes while there is no answer to keep.

    Python raises KeyboardInterrupt only once compiled code returns, and sorting a large log, for
    one, takes seconds. Work that keeps its best answer has its own handler, and is left alone.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)

    def wait_for_unhandled_interrupt() -> None:
        while True:
            (signal_number,) = receiver.recv(1)
            has_own_handler = signal.getsignal(signal.SIGINT) is not signal.default_int_handler
            if signal_number == signal.SIGINT and not has_own_handler:
                return

    def watch() -> None:
        with receiver, sender:
            wait_for_unhandled_interrupt()
            time.sleep(_GRACE_SECONDS)
            for scratch in list(unfinished):
                scratch.unlink(missing_ok=True)
            os.write(2, b"\nAborted!\n")
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    """Run the command line as a process of its own."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    _abort_when_stuck()
    # Leaving by an exception removes scratch files and stops workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="toc-opt")
    except SystemExit as leaving:
        if not abandoned_work_runs():
            raise
        # All is written, and an orderly exit would wait for a factorisation that nobody wants.
        sys.stdout.flush()
        os._exit(int(leaving.code or 0))
