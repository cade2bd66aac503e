"""The errors a user can cause, and help with wording them."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import islice

# A suggestion compares only so many words, and so many letters, to keep an error quick.
_MOST_COMPARED = 20_000
_LONGEST_COMPARED = 200

_LEAST_LIKENESS = 0.5
"""The share of letters that a suggested word has in common with the one that was typed."""


class InputError(ValueError):
    """Input that cannot be used. The message says why, in the user's own labels."""


class UnsuitableError(InputError):
    """A backend or formulation cannot express this problem, or is too small for it."""


class NotInstalledError(InputError):
    """Something optional is missing. The message says how to install it."""


MOST_STEPS = 1e14
"""A linear solve loses about log10(steps) of its sixteen digits."""


class NoValueError(InputError):
    """A policy's value does not exist, or cannot be computed."""


class LostDigitsError(NoValueError):
    """The chain takes so many steps that a linear solve has no digits left."""

    def __init__(self) -> None:
        super().__init__(
            f"the policy takes over {MOST_STEPS:.0e} steps to end or to settle, too many for its "
            "value to be computed; lower the discount or set a horizon"
        )

    def __reduce__(self) -> tuple[type["LostDigitsError"], tuple[()]]:
        return LostDigitsError, ()


def missing_extra(what: str, extra: str) -> NotInstalledError:
    """Return the error for a feature whose extra is not installed."""
    return NotInstalledError(
        f'{what} is not installed; in your clone of toc-opt run: pip install ".[{extra}]"'
    )


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return ``"; did you mean 'x'?"`` for the nearest known word, or nothing."""
    folded = {label.casefold(): label for label in islice(known, _MOST_COMPARED)}
    typed = word[:_LONGEST_COMPARED].casefold()
    near = difflib.get_close_matches(typed, folded, n=1, cutoff=_LEAST_LIKENESS)
    return f"; did you mean {folded[near[0]]!r}?" if near else ""


def unknown(what: str, word: str, known: Sequence[str]) -> InputError:
    """Return the error for a word that is not among the known ones."""
    hint = suggestion(word, known) or f"; expected one of {listing(known, most=12)}"
    return InputError(f"unknown {what} {word!r}{hint}")


def listing(labels: Sequence[str], most: int = 8) -> str:
    """Return quoted labels, cut short when there are many."""
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most])) + more
