"""Numbers and small tables as a person reads them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

_WRITTEN_IN_FULL = (1e6, 1e15)
"""From where six digits would need an exponent, to where a float has no more whole digits."""

_ROUNDS_TO_ALL = 0.9995
"""With three digits, this share would show as 100%."""

_MOST_DIGITS = 10
"""A share that needs more to be told from 100% differs from it by rounding."""


@dataclass(frozen=True)
class Listing:
    """Rows of text under a header, with a note on any that were left out."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def shown(value: Any) -> str:
    """Return a cell as text: six digits for a float, and a dash for nothing."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        least, most = _WRITTEN_IN_FULL
        return f"{value:,.0f}" if least <= abs(value) < most else f"{value + 0.0:.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def percent(share: float | None) -> str:
    """Return a share as a percentage that is 0% or 100% only when it really is."""
    if share is None:
        return "-"
    percentage = 100 * share
    if percentage >= 1000:
        return f"{percentage:,.0f}%"
    digits = 3
    if _ROUNDS_TO_ALL <= share < 1:
        digits = min(math.ceil(-math.log10(1 - share)), _MOST_DIGITS)
    return f"{percentage:.{digits}g}%"


def card(title: str, facts: Mapping[str, Any], table: Listing | None = None) -> str:
    """Return HTML for a notebook, in which users' text stays text."""

    def row(tag: str, cells: Sequence[str]) -> str:
        start = f'<{tag} style="text-align:left" class="tex2jax_ignore mathjax_ignore">'
        return "<tr>" + "".join(f"{start}{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    known = [row("td", [name, shown(value)]) for name, value in facts.items() if value is not None]
    html = f"<p><b>{escape(title)}</b></p><table>{''.join(known)}</table>"
    if table is not None:
        body = "".join(row("td", cells) for cells in table.rows)
        html += f"<table>{row('th', table.header)}{body}</table><p>{escape(table.note)}</p>"
    return f"<div>{html}</div>"
