"""Keeping back a share of the time limit to finish in, and knowing whether that cut work short."""

from collections.abc import Iterator
from contextlib import contextmanager

from toc_opt.deadline import Deadline


class TimeShares:
    """Gives out parts of a deadline.

    Attributes
    ----------
    cut_short : bool
        Whether any part ran out before its work had ended. Another run may then end differently.
    """

    def __init__(self) -> None:
        self.cut_short = False

    @contextmanager
    def part(self, deadline: Deadline, share: float) -> Iterator[Deadline]:
        """Return a block that has a share of the time that is left."""
        part = deadline.part(share)
        try:
            yield part
        finally:
            self.cut_short |= part.passed
