"""The rule as a user holds it: what decides, with its file, its stream and its measured cost."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from toc_opt.errors import listing
from toc_opt.support.files import PathLike
from toc_opt.support.validation import check_count
from toc_opt.triage.columns import WEIGHT
from toc_opt.triage.decider import Decider
from toc_opt.triage.decisions import Decisions, decided
from toc_opt.triage.own_types import TEXT, column_of
from toc_opt.triage.rule_file import read_decider, write_decider
from toc_opt.triage.stream import Stream

if TYPE_CHECKING:  # deciding needs neither, and they are slow to import
    from toc_opt.problems.problem import Problem
    from toc_opt.triage.held_out import HeldOut


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule(Decider):
    """Whom to ask about a case, and how to act. Make one with `fit` or `load`.

    Attributes
    ----------
    prices : mapping
        The shadow price of each constraint, in cost per ask or per unit of a limit.
    unreviewed : tuple of Region
        The kinds of past case that a human next to never reviewed.
    held_out : HeldOut, optional
        What the rule and its rivals cost on held-out cases. A loaded rule has none.
    """

    held_out: "HeldOut | None" = None

    def __repr__(self) -> str:
        return (
            f"<Rule: asks {listing(self.job.humans)} within a budget of {self.terms.budget:g}, "
            f"then chooses from {listing(self.job.actions, most=4)}>"
        )

    @property
    def estimator(self) -> Any:
        """The fitted copy of the user's estimator, if one was given."""
        return self.models.estimator

    def decide(
        self, cases: Any, *, columns: Mapping[str, str] | None = None, asks: int | None = None
    ) -> Any:
        """Return a data frame with `ask`, `action` and `gain` for each case.

        An asked case has no action until its advice is in. Then decide the same batch again, or
        any of its rows with their `ask`, which stands. Who is asked never depends on advice or
        truth. The frame's `attrs` hold the counts of ``toc-opt decide --json``.

        Parameters
        ----------
        cases : data frame or path
        columns : mapping, optional
            Headings that differ from those of the past cases.
        asks : int, optional
            The most asks in this batch, those already made included, in place of the budget.
        """
        import pandas as pd

        decisions = self.decisions(cases, columns=columns, asks=asks)
        types = {"action": self.job.label_type}
        labels = decisions.table.labels.items()
        frame = pd.DataFrame({name: column_of(own, types.get(name, TEXT)) for name, own in labels})
        frame["gain"] = decisions.table.numbers["gain"]
        frame.attrs = decisions.counts()
        if isinstance(cases, pd.DataFrame):
            frame.index = cases.index
            first_heading = frame.columns[0]
            has_ids = first_heading != "ask"
            if has_ids and first_heading in cases:
                frame[first_heading] = cases[first_heading].array  # in their own type, not as text
        return frame

    def decisions(
        self, cases: Any, *, columns: Mapping[str, str] | None = None, asks: int | None = None
    ) -> Decisions:
        """Return what `decide` does, as a table of text and some counts."""
        check_count("asks", asks, 0)
        batch, id_heading = self.read(cases, columns, further=["ask"])
        return decided(self, batch, id_heading, asks)

    def problem(
        self, cases: Any, *, columns: Mapping[str, str] | None = None, asks: int | None = None
    ) -> "Problem":
        """Return a batch as a fresh problem of one step, under the rule's budgets and options.

        Each case is a state, named by its id or else its row, and the truth is hidden. The value
        is the mean cost of a case, if the fitted models are right. Limits have no margin there.
        """
        from toc_opt.triage.batch import problem_of

        check_count("asks", asks, 0)
        batch, _ = self.read(cases, columns, further=[WEIGHT])
        return problem_of(self.models, self.terms.with_asks(asks, len(batch)), batch)

    def stream(self) -> Stream:
        """Return a runner that takes one case at a time."""
        return Stream(self)

    def save(self, path: PathLike) -> None:
        """Write the rule as JSON. It holds no cases, and not the user's estimator."""
        write_decider(self, path)


def load(path: PathLike, *, estimator: Any = None) -> Rule:
    """Return the rule in a JSON file.

    Parameters
    ----------
    path : str or Path
    estimator : optional
        If the rule was fitted with your own estimator: `rule.estimator`, which the file leaves out.
    """
    stored = read_decider(path, estimator=estimator)
    return Rule(**{each.name: getattr(stored, each.name) for each in fields(stored)})
