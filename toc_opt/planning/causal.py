"""Dynamic structural causal models (Def. 2), written as Python functions."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from toc_opt.errors import InputError, unknown
from toc_opt.problems.build import from_frames
from toc_opt.problems.indexing import TOLERANCE
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number
from toc_opt.tables.table import label

MOST_EVALUATIONS = 5_000_000
_VARIABLES = {
    "first_hidden": (),
    "first_state": ("hidden",),
    "human": ("state", "hidden"),
    "reward": ("state", "hidden", "action"),
    "next_hidden": ("state", "hidden", "action"),
    "next_state": ("state", "hidden", "action", "next_hidden"),
}


@dataclass(frozen=True, kw_only=True)
class CausalModel:
    """Finite variables, independent noise, and the functions that set each variable.

    A function names its parents as parameters: any of the variables below, and any noise. Noise
    is drawn anew at each step. Values may be any hashable objects, such as tuples.

    Attributes
    ----------
    noise : mapping from name to a mapping from value to probability
    first_hidden : callable, optional
        Of noise alone. It defaults to `next_hidden`, if that needs nothing else.
    first_state : callable
        Of hidden.
    human : callable
        Of state and hidden (pi_h).
    reward : callable
        Of state, hidden and action (f_y).
    next_hidden : callable
        Of state, hidden and action (f_u).
    next_state : callable
        Of state, hidden, action and next_hidden (f_s).
    """

    discount: float
    actions: Sequence[Hashable]
    noise: Mapping[str, Mapping[Any, float]] = field(default_factory=dict)
    first_state: Callable[..., Hashable]
    first_hidden: Callable[..., Hashable] | None = None
    human: Callable[..., Hashable]
    reward: Callable[..., float]
    next_hidden: Callable[..., Hashable]
    next_state: Callable[..., Hashable]
    terminal: Sequence[Hashable] = ()
    name: str = "causal model"

    def to_problem(self, **options: Any) -> Problem:
        """Return the problem over the reachable pairs. `options` are as for `with_rules`."""
        return _Expansion(self).problem(options)


class _Expansion:
    """Enumerates the noise at each pair that can be reached."""

    def __init__(self, model: CausalModel) -> None:
        self.model, self.evaluations = model, 0
        self.labels: dict[tuple[str, str], Hashable] = {}
        self.functions = {name: getattr(model, name) or model.next_hidden for name in _VARIABLES}
        self.parents = {
            name: list(inspect.signature(f).parameters) for name, f in self.functions.items()
        }
        for name, weights in model.noise.items():
            if name in _VARIABLES["next_state"]:
                raise InputError(f"the noise {name!r} has the name of a variable")
            total = sum(
                checked_number(f"a probability of the noise {name!r}", p, 0, 1)
                for p in weights.values()
            )
            if abs(total - 1) > TOLERANCE:
                raise InputError(f"the noise {name!r} sums to {total:.10g}; expected 1")
        for name, parents in self.parents.items():
            known = [*_VARIABLES[name], *model.noise]
            for parent in (parent for parent in parents if parent not in known):
                raise InputError(f"{name}: {unknown('parameter', parent, known)}")
        for shared in self._noise("human") & self._noise("reward", "next_hidden", "next_state"):
            raise InputError(
                f"the human sees the noise {shared!r}, which acts elsewhere too; make it part "
                "of the hidden value"
            )

    def _noise(self, *functions: str) -> set[str]:
        return {
            parent
            for name in functions
            for parent in self.parents[name]
            if parent in self.model.noise
        }

    def _draws(self, *functions: str) -> Iterator[tuple[dict[str, Any], float]]:
        noise = {name: self.model.noise[name] for name in sorted(self._noise(*functions))}
        self.evaluations += math.prod(map(len, noise.values()))
        if self.evaluations > MOST_EVALUATIONS:
            raise InputError(
                f"the model takes over {MOST_EVALUATIONS:,} evaluations, which is the limit; "
                "are its variables finite?"
            )
        scale = math.prod(sum(weights.values()) for weights in noise.values())
        for outcome in product(*(weights.items() for weights in noise.values())):
            if probability := math.prod(p for _, p in outcome) / scale:
                yield dict(zip(noise, (value for value, _ in outcome), strict=True)), probability

    def _call(self, name: str, values: Mapping[str, Any]) -> Any:
        return self.functions[name](**{parent: values[parent] for parent in self.parents[name]})

    def _label(self, kind: str, value: Hashable) -> str:
        text = ",".join(map(label, value)) if isinstance(value, tuple) else label(value)
        text = text or repr(value)
        if self.labels.setdefault((kind, text), value) != value:
            raise InputError(
                f"the {kind} values {value!r} and {self.labels[kind, text]!r} have the same label"
            )
        return text

    def problem(self, options: Mapping[str, Any]) -> Problem:
        model = self.model
        tables: dict[str, dict[tuple[str, ...], float]] = {
            name: defaultdict(float) for name in ("start", "human", "reward", "transition")
        }
        pairs: list[tuple[Hashable, Hashable]] = []
        labelled: dict[tuple[Hashable, Hashable], tuple[str, str]] = {}

        def reach(state: Hashable, hidden: Hashable) -> tuple[str, str]:
            if (state, hidden) not in labelled:
                ended = state in model.terminal
                labelled[state, hidden] = (
                    self._label("state", state),
                    "" if ended else self._label("hidden", hidden),
                )
                pairs.extend([] if ended else [(state, hidden)])
            return labelled[state, hidden]

        for noise, p in self._draws("first_hidden", "first_state"):
            hidden = self._call("first_hidden", noise)
            tables["start"][
                reach(self._call("first_state", noise | {"hidden": hidden}), hidden)
            ] += p
        for state, hidden in pairs:  # grows as pairs are reached
            here, seen = labelled[state, hidden], {"state": state, "hidden": hidden}
            for noise, p in self._draws("human"):
                tables["human"][
                    *here, self._label("action", self._call("human", noise | seen))
                ] += p
            for action in model.actions:
                row, known = (*here, self._label("action", action)), seen | {"action": action}
                tables["reward"][row] = sum(
                    p * float(self._call("reward", noise | known))
                    for noise, p in self._draws("reward")
                )
                for noise, p in self._draws("next_hidden", "next_state"):
                    then = self._call("next_hidden", noise | known)
                    tables["transition"][
                        *row,
                        *reach(
                            self._call("next_state", noise | known | {"next_hidden": then}), then
                        ),
                    ] += p
        columns = {
            "start": ("probability",),
            "human": ("advice", "probability"),
            "reward": ("action", "reward"),
            "transition": ("action", "next_state", "next_hidden", "probability"),
        }
        frames: dict[str, Any] = {
            name: dict(
                zip(
                    ("state", "hidden", *columns[name]),
                    (*zip(*rows, strict=True), tuple(rows.values())),
                    strict=False,
                )
            )
            for name, rows in tables.items()
        }
        terminal = [self._label("state", state) for state in model.terminal]
        return from_frames(
            name=model.name, discount=model.discount, terminal=terminal, **frames, **options
        )
