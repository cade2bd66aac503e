"""The command reproduce."""

from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

import click

from toc_opt.cli import flags
from toc_opt.cli.running import print_json
from toc_opt.deadline import Deadline
from toc_opt.display.terminal import progress, say, show
from toc_opt.support.wording import Listing, shown

if TYPE_CHECKING:
    from toc_opt.paper.reproduction import Reproduction


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="reproduction",
    show_default=True,
    help="Folder for the figures and the table.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    help="Runs of each online learner.",
)
@click.option("--episodes", type=click.IntRange(5, 100_000), default=250, show_default=True)
@flags.json
@flags.takes_workers
def reproduce(
    *, out: Path, seeds: int, episodes: int, as_json: bool, executor: Executor | None
) -> None:
    """Run Experiments 1 to 3 of Zhang and Bareinboim (2022), and draw Figures 1 and 3."""
    from toc_opt.paper import reproduction

    clock = Deadline()
    with progress("running the experiments"), clock.catching_interrupt():
        result = reproduction.reproduce(
            out, seeds=seeds, episodes=episodes, executor=executor, clock=clock
        )
    if result is None:
        raise KeyboardInterrupt
    if as_json:
        print_json(result.to_dict())
    else:
        _show_reproduction(result, out)


def _show_reproduction(result: "Reproduction", out: Path) -> None:
    def to_hundredths(figure: float | None) -> str:
        return shown(None if figure is None else round(figure, 2))

    say(
        "Table 3 is read as printed (the chance of state 0), and as the chance of state 1. "
        "Nothing is tuned to match."
    )
    rows = result.rows()
    header = [heading.replace("_", " ") for heading in rows[0]]
    show(Listing(header, [[shown(cell) for cell in row.values()] for row in rows]))
    effect = result.warm_start
    say(
        f"\nThe warm start saves {to_hundredths(effect.episodes_saved)} episodes (standard error "
        f"{to_hundredths(effect.standard_error)}, {effect.seeds} seeds)."
    )
    if result.interrupted:
        say(
            f"Interrupted: the table in {out} has the seeds done so far, and figures were left "
            "undrawn."
        )
    else:
        say(f"Wrote the figures and the table to {out}.")
