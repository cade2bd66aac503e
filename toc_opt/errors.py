"""The errors a user can cause, and help with wording them."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import islice


class InputError(ValueError):
    """Input that cannot be used. The message says why, in the user's own labels."""


class UnsuitableError(InputError):
    """A backend or formulation cannot express this problem, or is too small for it."""


class NotInstalledError(InputError):
    """Something optional is missing. The message says how to install it."""


def missing_extra(what: str, extra: str) -> NotInstalledError:
    """Return the error for a feature whose extra is not installed."""
    return NotInstalledError(
        f'{what} is not installed; in your clone of toc-opt run: pip install ".[{extra}]"'
    )


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return ``"; did you mean 'x'?"`` for the nearest known word, or nothing."""
    folded = {label.casefold(): label for label in islice(known, 20_000)}
    near = difflib.get_close_matches(word[:200].casefold(), folded, n=1, cutoff=0.5)
    return f"; did you mean {folded[near[0]]!r}?" if near else ""


def unknown(what: str, word: str, known: Sequence[str]) -> InputError:
    """Return the error for a word that is not among the known ones."""
    hint = suggestion(word, known) or f"; expected one of {listing(known, most=12)}"
    return InputError(f"unknown {what} {word!r}{hint}")


def listing(labels: Sequence[str], most: int = 8) -> str:
    """Return quoted labels, cut short when there are many."""
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most])) + more
