"""The count of the planner's work, by which its methods take turns."""

from toc_opt.support.work import CALL_WORK

_PRODUCTS_PER_ENTRY = 10
"""A dense matrix product does about so many multiplications in the time that one entry takes."""


class WorkMeter:
    """A running total of work, which all parts of one planner share."""

    def __init__(self) -> None:
        self.work = 0.0

    def add(self, *, calls: float = 0, entries: float = 0, products: float = 0) -> None:
        """Count array calls, the entries that they touch, and multiplications in dense products."""
        self.work += CALL_WORK * calls + entries + products / _PRODUCTS_PER_ENTRY
