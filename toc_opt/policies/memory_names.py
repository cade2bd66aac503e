"""Reading the names of memory values in a policy file, such as ``m1,step=3,asks=0``."""

import re

from toc_opt.core.policy_arrays import MemoryParts

_NAMED_COUNTS = re.compile(r"(^|,)(asks(\[.*\])?=\d+|step=\d+)(,.*)?$")
_BARE_STEP = re.compile(r"(^|,)\d+$")
_SOLVERS_MEMORY = re.compile(r"m\d+")


def parts_of_names(names: tuple[str, ...], horizon: int | None) -> tuple[MemoryParts, ...]:
    """Return the parts of each memory value. With a horizon, the last value is the end."""
    parts = [_parts(name, horizon) for name in names]
    if horizon:
        parts[-1] = parts[0]._replace(counts=names[-1])  # the end has no rules
    return tuple(parts)


def _parts(name: str, horizon: int | None) -> MemoryParts:
    own = _NAMED_COUNTS.sub("", name)
    if horizon:
        own = _BARE_STEP.sub("", own)
    if _SOLVERS_MEMORY.fullmatch(own):
        return MemoryParts(own, counts=name.removeprefix(own).removeprefix(","))
    # A name that the user chose may itself be a count, as with a cap that is kept by hand.
    return MemoryParts(own, counts=name)
