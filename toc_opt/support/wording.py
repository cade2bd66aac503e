"""Numbers and small tables as a person reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any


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
        return f"{value + 0.0:.6g}" if not 1e6 <= abs(value) < 1e15 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def percent(share: float | None) -> str:
    """Return a share as a percentage that is 0% or 100% only when it really is."""
    if share is None:
        return "-"
    digits = 3 if not 0.9995 <= share < 1 else 10
    return f"{100 * share:.{digits}g}%" if share < 10 else f"{100 * share:,.0f}%"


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
