"""Dynamic structural causal models (Def. 2), written as Python functions."""

import inspect
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, unknown
from toc_opt.problems.build import checked_discount
from toc_opt.problems.builder import Builder
from toc_opt.problems.indexing import TOLERANCE
from toc_opt.problems.moves import Move, Outcomes
from toc_opt.problems.problem import Problem
from toc_opt.problems.process import Process
from toc_opt.problems.product import FlatProcess
from toc_opt.support.validation import checked_number
from toc_opt.tables.labels import label, listed

MOST_EVALUATIONS = 5_000_000
"""The manual's limit on calls of a model's functions, which also stops one that is not finite."""

_VARIABLES = ("state", "hidden", "action", "next_hidden")
_ALLOWED_PARENTS = {
    "first_hidden": (),
    "first_state": ("hidden",),
    "human": ("state", "hidden"),
    "reward": ("state", "hidden", "action"),
    "next_hidden": ("state", "hidden", "action"),
    "next_state": _VARIABLES,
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
    terminal : state, or sequence of states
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
        problem = _Translation(self).problem(options)
        ends = listed(self.terminal, problem.states)
        if len(ends) == 1 and label(ends[0]) in problem.states:  # a tuple that is itself a state
            return replace(self, terminal=ends).to_problem(**options)
        return problem


class _NoiseDraw(NamedTuple):
    """A value of each of some noise variables, and the probability of them all."""

    values: dict[str, Any]
    chance: float


class _ValuesMet:
    """The values that a variable has taken so far, with their codes and labels."""

    def __init__(self, kind: str) -> None:
        self.values: list[Hashable] = []
        self.labels: list[str] = []
        self._kind = kind
        self._codes: dict[Hashable, int] = {}
        self._by_label: dict[str, Hashable] = {}

    def code(self, value: Hashable) -> int:
        """Return the code of a value, which is the next free one if it is new."""
        known = self._codes.get(value)
        if known is not None:
            return known
        text = label(value) or repr(value)
        first_with_label = self._by_label.setdefault(text, value)
        if first_with_label != value:
            raise InputError(
                f"the {self._kind} values {value!r} and {first_with_label!r} have the same label"
            )
        self._codes[value] = len(self.values)
        self.values.append(value)
        self.labels.append(text)
        return self._codes[value]


class _Translation:
    """Turns a model's functions into the moves of two factors, the state and the hidden value.

    Noise that one function alone reads is summed over within its move. Noise that the state and the
    hidden value share is a variable of its own, named ``#NOISE``, which is drawn ahead of both.
    """

    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._evaluations = 0
        states = _ValuesMet("state")
        hidden = _ValuesMet("hidden")
        self._met = {
            "state": states,
            "hidden": hidden,
            "action": _ValuesMet("action"),
            "next_state": states,
            "next_hidden": hidden,
            "advice": _ValuesMet("action"),
        }
        self._functions: dict[str, Callable[..., Any]] = {
            name: getattr(model, name) or model.next_hidden for name in _ALLOWED_PARENTS
        }
        self._parameters = {
            name: list(inspect.signature(function).parameters)
            for name, function in self._functions.items()
        }
        self._check_noise()
        self._check_parameters()

    def problem(self, options: Mapping[str, Any]) -> Problem:
        model = self._model
        discount = checked_discount(model.discount, options)
        states = self._met["state"]
        terminal_codes = {(states.code(state),) for state in listed(model.terminal)}
        terminal = tuple(states.labels)
        actions = listed(model.actions)
        for action in actions:  # these come first among the advice too
            self._met["action"].code(action)
            self._met["advice"].code(action)
        if not actions:
            raise InputError("a causal model needs at least one action")
        most_values = MOST_EVALUATIONS + len(terminal)
        process = Process(
            seen=("state",),
            hidden=("hidden",),
            first=self._moves_to_pair("first_hidden", "first_state"),
            moves=self._moves_to_pair("next_hidden", "next_state"),
            payoff=self._move("reward", output="reward"),
            advice={"human": self._move("human", output="advice")},
            values={variable: met.labels for variable, met in self._met.items()},
            sizes={"state": most_values, "hidden": most_values},
            is_terminal=terminal_codes.__contains__ if terminal_codes else None,
        )
        builder = Builder(FlatProcess(process).tables(), terminal, {SOLE_HUMAN: "human"})
        return builder.problem(model.name, discount, options)

    def _check_noise(self) -> None:
        for name, chances in self._model.noise.items():
            if name in _VARIABLES:
                raise InputError(f"the noise {name!r} has the name of a variable")
            what = f"a probability of the noise {name!r}"
            total = sum(checked_number(what, chance, 0, 1) for chance in chances.values())
            if abs(total - 1) > TOLERANCE:
                raise InputError(f"the noise {name!r} sums to {total:.10g}; expected 1")

    def _check_parameters(self) -> None:
        for name, parameters in self._parameters.items():
            known = [*_ALLOWED_PARENTS[name], *self._model.noise]
            for parameter in parameters:
                if parameter not in known:
                    raise InputError(f"{name}: {unknown('parameter', parameter, known)}")
        shared = self._noise_of("human") & self._noise_of("reward", "next_hidden", "next_state")
        if shared:
            raise InputError(
                f"the human sees the noise {min(shared)!r}, which acts elsewhere too; make it part "
                "of the hidden value"
            )

    def _noise_of(self, *functions: str) -> set[str]:
        parameters = {parameter for name in functions for parameter in self._parameters[name]}
        return parameters.intersection(self._model.noise)

    def _draws(self, names: Sequence[str]) -> list[_NoiseDraw]:
        """Return each outcome of some noise that can happen."""
        noise = [self._model.noise[name] for name in names]
        _check_evaluations(math.prod(map(len, noise)))
        total = math.prod(sum(chances.values()) for chances in noise)
        draws = []
        for outcome in product(*(chances.items() for chances in noise)):
            chance = math.prod(own_chance for _, own_chance in outcome) / total
            if chance > 0:
                values = {name: value for name, (value, _) in zip(names, outcome, strict=True)}
                draws.append(_NoiseDraw(values, chance))
        return draws

    def _moves_to_pair(self, hidden_function: str, state_function: str) -> list[Move]:
        """Return the moves that draw the noise two functions share, and then call them."""
        shared = sorted(self._noise_of(hidden_function) & self._noise_of(state_function))
        return [
            *map(self._noise_move, shared),
            self._move(hidden_function, output="next_hidden", shared=shared),
            self._move(state_function, output="next_state", shared=shared),
        ]

    def _noise_move(self, name: str) -> Move:
        variable = f"#{name}"
        draws = self._draws([name])
        self._met[variable] = _ValuesMet(name)
        self._met[variable].values += [draw.values[name] for draw in draws]
        outcomes = (range(len(draws)), [draw.chance for draw in draws])
        return Move(name, (), variable, lambda case: outcomes)

    def _move(self, name: str, *, output: str, shared: Collection[str] = ()) -> Move:
        """Return a function as a move, which sums over the noise that is not `shared`.

        It is called once for each case of its parents, however many pairs have that case.
        """
        function = self._functions[name]
        own_noise = self._noise_of(name).difference(shared)
        draws = self._draws(sorted(own_noise))
        parameters = [one for one in self._parameters[name] if one not in own_noise]
        variable_of = {noise: f"#{noise}" for noise in shared}
        if name == "first_state":  # the start's moves set the next values
            variable_of["hidden"] = "next_hidden"
        parents = tuple(variable_of.get(parameter, parameter) for parameter in parameters)
        values = [self._met[parent].values for parent in parents]

        @cache
        def outcomes(case: tuple[int, ...]) -> Outcomes:
            self._evaluations += len(draws)
            _check_evaluations(self._evaluations)
            given = {
                parameter: own[code]
                for parameter, own, code in zip(parameters, values, case, strict=True)
            }
            if output == "reward":
                return _mean_reward(function, given, draws)
            return _distribution(function, given, draws, self._met[output])

        return Move(name, parents, output, outcomes)


def _mean_reward(
    function: Callable[..., Any], given: dict[str, Any], draws: Sequence[_NoiseDraw]
) -> Outcomes:
    """Return one outcome, whose weight is the mean of the function over the noise."""
    mean = sum([chance * float(function(**given, **noise)) for noise, chance in draws])
    if not math.isfinite(mean):
        raise InputError(f"reward: {mean} is not finite, given {given}")
    return (0,), (mean,)


def _distribution(
    function: Callable[..., Any],
    given: dict[str, Any],
    draws: Sequence[_NoiseDraw],
    met: _ValuesMet,
) -> Outcomes:
    """Return the codes of the function's values over the noise, and their probabilities."""
    chances: dict[int, float] = {}
    for noise, chance in draws:
        code = met.code(function(**given, **noise))
        chances[code] = chances.get(code, 0.0) + chance
    return tuple(chances), tuple(chances.values())


def _check_evaluations(count: int) -> None:
    if count > MOST_EVALUATIONS:
        raise InputError(
            f"the model takes over {MOST_EVALUATIONS:,} evaluations, which is the limit; "
            "are its variables finite?"
        )
