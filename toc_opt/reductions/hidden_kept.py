"""A fresh core in the general form, for methods that follow beliefs."""

from dataclasses import replace

from toc_opt.core.core import Core


def with_hidden_kept(core: Core) -> Core:
    """Return the core whose landings are its pairs, even if it is fresh."""
    if not core.fresh:
        return core
    return replace(core, draw=None, moves=core.transition @ core.arrival)
