"""The commands triage and decide."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toc_opt.cli import flags
from toc_opt.cli.running import print_json
from toc_opt.display.terminal import progress, say, show
from toc_opt.errors import InputError
from toc_opt.problems.problem_file import save
from toc_opt.support.files import TABLES, check_writable
from toc_opt.support.wording import percent
from toc_opt.tables.cells import number
from toc_opt.tables.write import write_table

if TYPE_CHECKING:
    from toc_opt.triage.decisions import Decisions
    from toc_opt.triage.held_out import HeldOut
    from toc_opt.triage.terms import Terms

_NO_NAME = ""
"""The name of a bare number among those of ``[NAME=]NUMBER``."""

_MOST_OF_THE_BUDGET = 0.95
"""A batch that may ask less than this share of its budget is told that its limits may suffer."""


def _amounts(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, float]:
    """Return the numbers of ``[NAME=]NUMBER`` by name."""
    amounts = {}
    for entry in given:
        name, _equals, text = entry.rpartition("=")
        if name.strip() in amounts:
            whose = f" for {name}" if name else ""
            raise click.BadParameter(f"it is given twice{whose}")
        try:
            amounts[name.strip()] = number(text)
        except (ValueError, ArithmeticError):
            raise click.BadParameter(f"{text!r} is not a number") from None
    return amounts


def _write_example(context: click.Context, _: click.Parameter, folder: Path | None) -> None:
    if folder is None:
        return
    from toc_opt.triage.api import write_example

    files = write_example(folder)
    say(f"Wrote {', '.join(map(str, files))}.")
    context.exit()


_column_flag = flags.columns(
    "Your heading for p_LABEL, score, predicted, advice, advice_NAME, truth, id, group or ask.",
    example="truth=label or p_spam=score",
)
_problem_flag = flags.output(
    "--problem", "Write the cases as a problem, for solve, frontier or export.", ".toml"
)


@click.command()
@click.argument("cases", type=flags.PATH)
@click.option(
    "--budget",
    multiple=True,
    callback=_amounts,
    metavar="[NAME=]SHARE",
    help="Largest share of cases with an ask: in all, or of one reviewer.",
)
@click.option(
    "--costs", type=flags.PATH, help="Table of truth, action and cost; else errors cost 1."
)
@flags.output("--out", "Write the rule to this JSON file.")
@flags.output("--report", "Write the held-out costs as an HTML page.")
@_problem_flag
@_column_flag
@click.option("--feature", multiple=True, metavar="HEADING", help="A further column to learn from.")
@click.option("--stake", metavar="HEADING", help="A column that multiplies each case's costs.")
@click.option("--weight", metavar="HEADING", help="A column of how many cases each row stands for.")
@click.option(
    "--ask-cost",
    multiple=True,
    callback=_amounts,
    metavar="[NAME=]COST",
    help="Cost of each ask: of any reviewer, or of one.",
)
@click.option("--obey", is_flag=True, help="Always follow the advice.")
@click.option(
    "--group",
    multiple=True,
    callback=_amounts,
    metavar="VALUE=SHARE",
    help="Budget for the cases with this value in the column group.",
)
@click.option(
    "--limit",
    type=(flags.PATH, float),
    multiple=True,
    metavar="TABLE MOST",
    help="Limit the mean of another cost, in a table of [truth], [human], [advice], action, cost.",
)
@click.option(
    "--confidence",
    type=float,
    help="The chance that each limit holds on new cases; by default 0.95.",
)
@click.option("--backend", default="auto", show_default=True, help="Solves for the prices.")
@click.option(
    "--example",
    type=flags.PATH,
    metavar="FOLDER",
    is_eager=True,
    expose_value=False,
    callback=_write_example,
    help="Write the example's tables to this folder, and stop.",
)
@flags.seed
@flags.json
def triage(
    cases: Path,
    *,
    budget: dict[str, float],
    ask_cost: dict[str, float],
    feature: Sequence[str],
    group: dict[str, float],
    limit: Sequence[tuple[Path, float]],
    out: Path | None,
    report: Path | None,
    problem: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a rule for which cases to send for review, and how to act, to the past CASES.

    CASES is a CSV, Parquet or Excel file with the model's score for each label (p_LABEL), the
    reviewer's advice where there is any, and the truth. Costs are reported on held-out cases.
    """
    from toc_opt.triage import api

    outputs = [path for path in (out, report, problem) if path is not None]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("two outputs have the same name; choose another for one")
    if _NO_NAME in group:
        raise InputError("--group needs VALUE=SHARE, such as north=0.05")
    with progress("fitting"):
        rule = api.fit(
            cases,
            budget.get(_NO_NAME),
            features=feature,
            ask_cost=ask_cost.get(_NO_NAME, 0.0),
            humans=_by_human(budget=budget, ask_cost=ask_cost),
            groups=group,
            limits=_by_file_name(limit),
            **options,
        )
        if out is not None:
            rule.save(out)
        if report is not None:
            api.report(rule, report)
        if problem is not None:
            save(rule.problem(cases), problem)
    assert rule.held_out is not None
    if as_json:
        print_json(rule.held_out.to_dict() | {"prices": rule.prices})
        return
    _show_held_out(rule.held_out, rule.prices)
    if outputs:
        say(f"\nWrote {', '.join(map(str, outputs))}.")


def _by_human(**amounts_by_option: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Return the options that were given for named humans, as `fit` takes them."""
    humans: dict[str, dict[str, float]] = {}
    for option, amounts in amounts_by_option.items():
        for name, amount in amounts.items():
            if name != _NO_NAME:
                humans.setdefault(name, {})[option] = amount
    return humans


def _by_file_name(limits: Sequence[tuple[Path, float]]) -> dict[str, Any]:
    """Return the limits as `fit` takes them."""
    by_name = {path.stem: {"table": path, "at_most": most} for path, most in limits}
    if len(by_name) < len(limits):
        raise InputError("each --limit is named for its file, so their names must differ")
    return by_name


def _show_held_out(held_out: "HeldOut", prices: Mapping[str, float]) -> None:
    from toc_opt.triage import text

    say(*text.answer(held_out))
    show(text.cost_rows(held_out))
    usage = text.usage_rows(held_out, prices)
    if len(usage.rows) > 1:
        show(usage)
    if caveats := text.caveats(held_out):
        print()
        say(*caveats)


@click.command()
@click.argument("rule", type=flags.PATH)
@click.argument("cases", type=flags.PATH)
@click.option(
    "--out",
    type=flags.PATH,
    required=True,
    help="Write the decisions to this CSV or Parquet file.",
)
@click.option(
    "--asks", type=click.IntRange(0), help="Today's capacity, in place of the budget's share."
)
@_problem_flag
@_column_flag
@flags.json
def decide(
    rule: Path,
    cases: Path,
    *,
    out: Path,
    asks: int | None,
    problem: Path | None,
    columns: dict[str, str],
    as_json: bool,
) -> None:
    """Decide the new CASES by a RULE that triage wrote: whom to ask, and how to act.

    An asked case has no action until its advice is in. Add the advice to CASES, and run this again.
    Rows that come back with their column ask keep it, so you may send only those.
    """
    from toc_opt.triage.rule import load

    check_writable(out, TABLES)
    loaded = load(rule)
    decisions = loaded.decisions(cases, columns=columns, asks=asks)
    write_table(decisions.table, out)
    if problem is not None:
        save(loaded.problem(cases, columns=columns, asks=asks), problem)
    if as_json:
        print_json(decisions.counts())
        return
    total = len(decisions.table)
    share = percent(decisions.asks / max(total, 1))
    say(f"Wrote {out}: asks about {decisions.asks:,} of {total:,} cases ({share}).")
    if decisions.waiting:
        say(f"Waiting for advice: {decisions.waiting:,}. Add it to {cases}, and decide again.")
    for note in _notes(decisions, loaded.terms, asks):
        say(note)


def _notes(decisions: "Decisions", terms: "Terms", asks: int | None) -> Iterator[str]:
    """Yield whatever about a batch its owner might not expect."""
    if decisions.asks_kept is not None:
        how_to_add = (
            "" if asks is not None else " No more were made; --asks N would allow N in all."
        )
        yield f"Asks kept from the column ask: {decisions.asks_kept:,}.{how_to_add}"
    if decisions.unused_advice:
        yield (
            f"Advice unused, since it was not asked for: {decisions.unused_advice:,}. To use it, "
            "name its reviewer in a column ask, as the decisions do."
        )
    if decisions.unfamiliar:
        yield f"Asked about, but unlike the cases that were reviewed: {decisions.unfamiliar:,}."
    for feature, count in decisions.unknown_categories.items():
        yield f"Cases whose {feature} the rule does not know: {count:,}."
    allowed_asks = terms.budget * len(decisions.table)
    capacity = int(allowed_asks) if asks is None else asks
    is_short = capacity < _MOST_OF_THE_BUDGET * allowed_asks
    if terms.limits and is_short and decisions.asks == capacity:
        yield f"The limits were set for asks about {percent(terms.budget)}, and may need them."
    if asks is None and decisions.asks_kept is None and 0 < allowed_asks < 1:
        yield (
            "The budget allows no ask in so small a batch. Pass --asks, or in Python take single "
            "cases with rule.stream()."
        )
