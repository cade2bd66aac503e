"""Filling in a page. Each template extends `base.html`, and users' text is escaped."""

import io
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from toc_opt.support.wording import percent


def svg(figure: Figure) -> str:
    """Return a figure as an element of a page."""
    drawing = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    # Text stays text, and a fixed salt gives the same element ids on every run.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "toc-opt"}):
        figure.savefig(drawing, format="svg", metadata=no_metadata)
    document = drawing.getvalue()
    return document[document.index("<svg") :]


def rendered(package: str, template: str, **parts: Any) -> str:
    """Return a template of a package, filled in. It may extend those of this package."""
    loaders = [jinja2.PackageLoader(owner, ".") for owner in (package, __package__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(parts, percent=percent)
