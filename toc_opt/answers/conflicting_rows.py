"""Which of the constraints that a user added to a model cannot hold together."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from toc_opt.models.extension import Extension


def components(extension: Extension) -> list[str]:
    """Return the name of each of the user's constraints, with an indexed one counted once."""
    linear = [block.name for block in extension.rows]
    convex = [] if extension.convex is None else extension.convex.names
    return list(dict.fromkeys([*linear, *map(_component, convex)]))


def _component(member: str) -> str:
    return member.partition("[")[0]


def without(extension: Extension, names: Sequence[str]) -> Extension:
    """Return an extension without some of its `components`."""
    convex = extension.convex
    if convex is not None:
        convex = convex.without([name for name in convex.names if _component(name) in names])
    rows = tuple(block for block in extension.rows if block.name not in names)
    return replace(extension, rows=rows, convex=convex)


def irreducible(extension: Extension, is_infeasible: Callable[[Extension], bool]) -> Extension:
    """Return an infeasible extension with only the constraints that keep it so.

    This is a deletion filter that tries whole halves first, since few of many are at fault.
    """
    pending = [components(extension)]
    while pending:
        names = pending.pop()
        if not names:
            continue
        relaxed = without(extension, names)
        if is_infeasible(relaxed):
            extension = relaxed
        elif len(names) > 1:
            half = len(names) // 2
            pending += [names[:half], names[half:]]
    return extension
