"""Dynamic structural causal models (Def. 2), written as Python functions."""

import inspect
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, unknown
from toc_opt.problems.build import checked_discount
from toc_opt.problems.builder import Builder
from toc_opt.problems.indexing import TOLERANCE
from toc_opt.problems.moves import Move, Outcomes
from toc_opt.problems.problem import Problem
from toc_opt.problems.product import FlatProcess, Process
from toc_opt.support.validation import checked_number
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

    Parameters
    ----------
    discount : float
    actions : sequence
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
    terminal : sequence of states
    name : str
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
        """Return the problem over the reachable pairs.

        Parameters
        ----------
        **options
            Those of `with_rules`.
        """
        return _Translation(self).problem(options)


class _Translation:
    """Turns a model's functions into the moves of two factors, the state and the hidden value."""

    def __init__(self, model: CausalModel) -> None:
        self.model, self.evaluations = model, 0
        self.values = {kind: _Values(kind) for kind in ("state", "hidden", "action")}
        self.values |= {f"next_{kind}": self.values[kind] for kind in ("state", "hidden")}
        self.values["advice"] = _Values("action")
        self.functions: dict[str, Callable[..., Any]] = {
            name: getattr(model, name) or model.next_hidden for name in _VARIABLES
        }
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

    def _draws(self, names: Sequence[str]) -> list[tuple[dict[str, Any], float]]:
        """Return each outcome of some noise that can happen, with its probability."""
        noise = [self.model.noise[name] for name in names]
        self._check_evaluations(math.prod(map(len, noise)))
        scale = math.prod(sum(weights.values()) for weights in noise)
        return [
            (dict(zip(names, (value for value, _ in outcome), strict=True)), probability)
            for outcome in product(*(weights.items() for weights in noise))
            if (probability := math.prod(p for _, p in outcome) / scale)
        ]

    def _check_evaluations(self, count: int) -> None:
        if count > MOST_EVALUATIONS:
            raise InputError(
                f"the model takes over {MOST_EVALUATIONS:,} evaluations, which is the limit; "
                "are its variables finite?"
            )

    def _move(self, name: str, output: str, shared: Collection[str] = ()) -> Move:
        """Return a function as a move, which sums over the noise that is not `shared`.

        It is called once for each case of its parents, however many pairs have that case.
        """
        function, noise = self.functions[name], self._noise(name) - {*shared}
        parameters = [parent for parent in self.parents[name] if parent not in noise]
        first = {"hidden": "next_hidden"} if name == "first_state" else {}
        parents = tuple(
            f"#{parent}" if parent in shared else first.get(parent, parent) for parent in parameters
        )
        values = [self.values[parent].values for parent in parents]
        draws = self._draws(sorted(noise))
        code = None if output == "reward" else self.values[output].code

        @cache
        def outcomes(case: tuple[int, ...]) -> Outcomes:
            self.evaluations += len(draws)
            self._check_evaluations(self.evaluations)
            given = {name: own[at] for name, own, at in zip(parameters, values, case, strict=True)}
            if code is None:
                mean = sum([p * float(function(**given, **drawn)) for drawn, p in draws])
                if not math.isfinite(mean):
                    raise InputError(f"reward: {mean} is not finite, given {given}")
                return (0,), (mean,)
            chances: dict[int, float] = {}
            for drawn, p in draws:
                at = code(function(**given, **drawn))
                chances[at] = chances.get(at, 0.0) + p
            return tuple(chances), tuple(chances.values())

        return Move(name, parents, output, outcomes)

    def _moves(self, hidden: str, state: str) -> list[Move]:
        """Return the moves that draw the noise two functions share, and then call them."""
        shared = sorted(self._noise(hidden) & self._noise(state))
        moves = [self._noise_move(name) for name in shared]
        calls = ((hidden, "next_hidden"), (state, "next_state"))
        return moves + [self._move(name, output, shared) for name, output in calls]

    def _noise_move(self, name: str) -> Move:
        draws = self._draws([name])
        self.values[f"#{name}"] = _Values(name)
        self.values[f"#{name}"].values += [drawn[name] for drawn, _ in draws]
        outcomes = range(len(draws)), [p for _, p in draws]
        return Move(name, (), f"#{name}", lambda _: outcomes)

    def problem(self, options: Mapping[str, Any]) -> Problem:
        model, states = self.model, self.values["state"]
        discount = checked_discount(model.discount, options)
        ends = {(states.code(state),) for state in model.terminal}
        terminal = tuple(states.labels)
        for action in model.actions:
            self.values["action"].code(action)
            self.values["advice"].code(action)
        if not model.actions:
            raise InputError("a causal model needs at least one action")
        process = Process(
            seen=("state",),
            hidden=("hidden",),
            first=self._moves("first_hidden", "first_state"),
            moves=self._moves("next_hidden", "next_state"),
            payoff=self._move("reward", "reward"),
            advice={"human": self._move("human", "advice")},
            values={name: own.labels for name, own in self.values.items()},
            sizes=dict.fromkeys(("state", "hidden"), MOST_EVALUATIONS + len(terminal)),
            ends=ends.__contains__ if ends else None,
        )
        builder = Builder(FlatProcess(process).tables(), terminal, {SOLE_HUMAN: "human"})
        return builder.problem(model.name, discount, options)


class _Values:
    """The values that a variable has taken so far, with their codes and labels."""

    def __init__(self, kind: str) -> None:
        self.values: list[Hashable] = []
        self.labels: list[str] = []
        self._kind = kind
        self._codes: dict[Hashable, int] = {}
        self._labelled: dict[str, Hashable] = {}

    def code(self, value: Hashable) -> int:
        if (known := self._codes.get(value)) is not None:
            return known
        text = ",".join(map(label, value)) if isinstance(value, tuple) else label(value)
        text = text or repr(value)
        if self._labelled.setdefault(text, value) != value:
            raise InputError(
                f"the {self._kind} values {value!r} and {self._labelled[text]!r} have the same "
                "label"
            )
        self.values.append(value)
        self.labels.append(text)
        return self._codes.setdefault(value, len(self._codes))
