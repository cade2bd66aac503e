"""The commands triage and decide."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from toc_opt.cli import shared
from toc_opt.display.terminal import progress, say, show
from toc_opt.errors import InputError
from toc_opt.problems.problem_file import save
from toc_opt.support.files import TABLES, check_writable
from toc_opt.support.wording import percent
from toc_opt.tables.cells import number
from toc_opt.tables.write import write_table


def _headings(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if not all("=" in entry for entry in given):
        raise click.BadParameter("expected NAME=HEADING, such as truth=label or p_spam=score")
    return {name.strip(): heading for name, _, heading in (entry.partition("=") for entry in given)}


def _amounts(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, float]:
    """Return the numbers of ``NAME=NUMBER`` by name. A bare number has the blank name."""
    amounts = {}
    for name, _equals, text in (entry.rpartition("=") for entry in given):
        if name.strip() in amounts:
            raise click.BadParameter(f"it is given twice{f' for {name}' * bool(name)}")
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


def _check_distinct(*paths: Path | None) -> None:
    given = [path.resolve() for path in paths if path is not None]
    if len(set(given)) < len(given):
        raise InputError("two outputs have the same name; choose another for one")


column_flag = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_headings,
    metavar="NAME=HEADING",
    help="Your heading for p_LABEL, advice, advice_NAME, truth, id or group.",
)
problem_flag = shared.out_flag(
    "--problem", "Write the cases as a problem, for solve, frontier or export.", ".toml"
)


@click.command()
@click.argument("cases", type=shared.PATH)
@click.option(
    "--budget",
    multiple=True,
    callback=_amounts,
    metavar="[NAME=]SHARE",
    help="Largest share of cases with an ask: in all, or of one reviewer.",
)
@click.option(
    "--costs", type=shared.PATH, help="Table of truth, action and cost; else errors cost 1."
)
@shared.out_flag("--out", "Write the rule to this JSON file.")
@shared.out_flag("--report", "Write the held-out costs as an HTML page.")
@problem_flag
@column_flag
@click.option("--feature", multiple=True, metavar="HEADING", help="A further column to learn from.")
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
    type=(shared.PATH, float),
    multiple=True,
    metavar="TABLE MOST",
    help="Limit the mean of another cost, in a table of [truth], [human], [advice], action, cost.",
)
@click.option("--backend", default="auto", show_default=True, help="Solves for the prices.")
@click.option(
    "--example",
    type=shared.PATH,
    metavar="FOLDER",
    is_eager=True,
    expose_value=False,
    callback=_write_example,
    help="Write the example's tables to this folder, and stop.",
)
@shared.seed_flag
@shared.json_flag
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
    from toc_opt.triage import api, text as triage_text

    _check_distinct(out, report, problem)
    humans: dict[str, dict[str, float]] = {}
    for key, amounts in (("budget", budget), ("ask_cost", ask_cost)):
        for name in filter(None, amounts):
            humans.setdefault(name, {})[key] = amounts[name]
    if "" in group:
        raise InputError("--group needs VALUE=SHARE, such as north=0.05")
    limits = {path.stem: {"table": path, "at_most": most} for path, most in limit}
    if len(limits) < len(limit):
        raise InputError("each --limit is named for its file, so their names must differ")
    with progress("fitting"):
        rule = api.fit(
            cases,
            budget.get(""),
            features=feature,
            ask_cost=ask_cost.get("", 0.0),
            humans=humans,
            groups=group,
            limits=limits,
            **options,
        )
        if out is not None:
            rule.save(out)
        if report is not None:
            api.report(rule, report)
        if problem is not None:
            save(rule.problem(cases), problem)
    held = rule.held_out
    assert held is not None
    if as_json:
        shared.print_json(held.to_dict() | {"prices": rule.prices})
        return
    say(*triage_text.answer(held))
    show(triage_text.cost_rows(held))
    if (usage := triage_text.usage_rows(held, rule.prices)).rows[1:]:
        show(usage)
    if doubts := triage_text.caveats(held):
        print()
        say(*doubts)
    if written := [str(path) for path in (out, report, problem) if path is not None]:
        say(f"\nWrote {', '.join(written)}.")


@click.command()
@click.argument("rule", type=shared.PATH)
@click.argument("cases", type=shared.PATH)
@click.option(
    "--out",
    type=shared.PATH,
    required=True,
    help="Write the decisions to this CSV or Parquet file.",
)
@problem_flag
@column_flag
@shared.json_flag
def decide(
    rule: Path, cases: Path, out: Path, problem: Path | None, columns: dict[str, str], as_json: bool
) -> None:
    """Decide the new CASES by a RULE that triage wrote: whom to ask, and how to act.

    An asked case has no action until its advice is in. Add the advice to CASES, and run this again.
    """
    from toc_opt.triage.rule import load

    check_writable(out, TABLES)
    loaded = load(rule)
    decisions = loaded.decisions(cases, columns=columns)
    write_table(decisions.table, out)
    if problem is not None:
        save(loaded.problem(cases, columns=columns), problem)
    if as_json:
        shared.print_json(decisions.counts())
        return
    total = len(decisions.table)
    share = percent(decisions.asks / max(total, 1))
    say(f"Wrote {out}: asks about {decisions.asks:,} of {total:,} cases ({share}).")
    if decisions.waiting:
        say(f"Waiting for advice: {decisions.waiting:,}. Add it to {cases}, and decide again.")
    if decisions.unfamiliar:
        say(f"Asked about, but unlike any case that was reviewed: {decisions.unfamiliar:,}.")
    if 0 < loaded.terms.budget * total < 1:
        say(
            "The budget allows no ask in so small a batch; in Python, rule.stream() takes single "
            "cases."
        )
