"""The command line. Each command's module is imported only when it runs."""

import atexit
import gc
import os
import signal
import socket
import sys
import threading
import time
from importlib import import_module

import click

from toc_opt.errors import InputError
from toc_opt.support.files import protecting_inputs, unfinished
from toc_opt.support.overtime import abandoned_work_runs

COMMANDS = {
    "solve": ("solving", "Find the best policy within a budget."),
    "frontier": ("solving", "Trace value against budget."),
    "compare": ("solving", "Run several backends on one problem."),
    "report": ("solving", "Write the answer as one HTML page."),
    "check": ("problems", "Validate a problem, name its class and diagnose it."),
    "export": ("problems", "Write the model as MPS, LP, NL or SDPA."),
    "example": ("problems", "Write out an example problem."),
    "backends": ("problems", "List the backends and how to install them."),
    "evaluate": ("policies", "Give the exact worth of a policy."),
    "simulate": ("policies", "Run episodes of a policy."),
    "plan": ("planning", "Solve a POMDP, or a problem for an agent with memory."),
    "elicit": ("planning", "Plan when to ask about preferences."),
    "estimate": ("learning", "Estimate a problem from a log."),
    "triage": ("triage", "Fit a rule for which cases to send for review."),
    "decide": ("triage", "Apply a triage rule to new cases."),
    "reproduce": ("learning", "Run the experiments of Zhang and Bareinboim (2022)."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"toc_opt.cli.{COMMANDS[cmd_name][0]}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            with protecting_inputs():
                return super().invoke(ctx)
        except InputError as error:
            click.echo(f"error: {error}", err=True)
        except MemoryError:
            click.echo("error: there is not enough memory for a problem of this size", err=True)
        except BrokenPipeError:
            raise
        except OSError as error:
            click.echo(f"error: {error}", err=True)
        raise click.exceptions.Exit(2)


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
    listening, ringing = socket.socketpair()
    ringing.setblocking(False)
    signal.set_wakeup_fd(ringing.fileno(), warn_on_full_buffer=False)

    def wait() -> None:
        with listening, ringing:
            while (
                listening.recv(1)[0] != signal.SIGINT
                or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
            ):
                pass
            time.sleep(1)
            for scratch in list(unfinished):
                scratch.unlink(missing_ok=True)
            os.write(2, b"\nAborted!\n")
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def main() -> None:
    # Imports make many objects and no garbage. Searching them would be a tenth of a small solve.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    _abort_when_stuck()
    # Leaving by an exception removes scratch files and stops workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="toc-opt")
    except SystemExit as leaving:
        if not abandoned_work_runs():
            raise
        # All is written, and an orderly exit would wait for a factorisation that nobody wants.
        sys.stdout.flush()
        os._exit(int(leaving.code or 0))
