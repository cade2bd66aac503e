"""The best checked policy so far. Whatever a solver offers is repaired and evaluated first."""

from dataclasses import replace

import numpy as np

from toc_opt.arrays import FloatArray, normalised, one_hot
from toc_opt.policies.constraints import ROUNDING, constraints_of
from toc_opt.policies.evaluation import Evaluation, NeverEndsError, evaluate
from toc_opt.policies.gains import ask_gain, completed
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.watch import Watch

Checked = tuple[Policy, Evaluation]
_NOISE = 1e-7


def _noisy(policy: Policy) -> bool:
    parts = (policy.ask, 1 - policy.ask, policy.alone, policy.advised)
    return any(((part > 0) & (part < _NOISE)).any() for part in parts)


def _denoised(policy: Policy) -> Policy:
    whole = policy.ask.round()
    alone, advised = (normalised(x * (x >= _NOISE)) for x in (policy.alone, policy.advised))
    ask = np.where(np.abs(policy.ask - whole) < _NOISE, whole, policy.ask)
    return replace(policy, ask=ask, alone=alone, advised=advised)


class Incumbent:
    """Keeps the best policy that is within every constraint of a problem without a horizon."""

    def __init__(self, problem: Problem, budget: float) -> None:
        self.problem, self.constraints = problem, constraints_of(problem, budget)
        self.policy: Policy | None = None
        self.found: Evaluation | None = None

    @property
    def reward(self) -> float:
        return -np.inf if self.found is None else self.found.reward

    def gap(self, bound: float) -> float:
        return np.inf if self.found is None else self.found.gap(bound)

    def offer(
        self, policy: Policy | None, visits: FloatArray | None = None, allowance: float = 0.0
    ) -> bool:
        """Keep the policy, repaired if need be, if it is the best or within `allowance` of it."""
        try:
            checked = self._repaired(policy, visits) if policy else None
        except (NeverEndsError, np.linalg.LinAlgError):
            # A solver's noise may be all that leads into an endless loop.
            return policy is not None and _noisy(policy) and self.offer(_denoised(policy))
        if checked is None or not checked[1].reward + allowance > self.reward:
            return False
        self.policy, self.found = checked
        return True

    def tidy(self) -> None:
        """Remove solver noise where that costs nothing, and give unused rules the best action."""
        if self.policy is None or self.found is None:
            return
        allowance = 10 * self.found.resolution
        if _noisy(self.policy):
            self.offer(_denoised(self.policy), allowance=allowance)
        self.offer(completed(self.policy, self.found), self.found.visits, allowance)

    def _excess(self, found: Evaluation) -> float:
        """Return the worst excess. The budget is granted no rounding error."""
        return max(
            (c.excess(found) - ROUNDING * (c.kind != "budget") for c in self.constraints),
            default=0.0,
        )

    def _repaired(self, policy: Policy, visits: FloatArray | None) -> Checked | None:
        if self.problem.rules.deterministic:
            return self._made_deterministic(policy)
        found = evaluate(self.problem, policy, visits)
        if self._excess(found) <= 0:
            return policy, found
        optional = ~self.problem.must_ask & (policy.ask > 0)
        if all(c.per_ask is not None for c in self.constraints if c.excess(found) > ROUNDING):
            for where in (optional & (policy.ask < 1), optional):
                if where.any() and (fewer := self._with_fewer_asks((policy, found), where)):
                    return fewer
        if self._excess(found) <= ROUNDING:
            return policy, found
        from toc_opt.solvers.ascent import Ascent

        radius = min(1.0, 1e3 * self._excess(found))
        moved = Ascent(self.problem, self.constraints, Watch(2.0)).climb(policy, radius, np.inf)
        found = evaluate(self.problem, moved or policy)
        return (moved or policy, found) if self._excess(found) <= ROUNDING else None

    def _with_fewer_asks(self, over: Checked, where: np.ndarray) -> Checked | None:
        """Scale down the asks in some states until the constraints just hold (regula falsi)."""
        policy, visits = over[0], over[1].visits

        def scaled(factor: float) -> Checked:
            fewer = replace(policy, ask=np.where(where, factor * policy.ask, policy.ask))
            return fewer, evaluate(self.problem, fewer, visits if factor else None)

        high, above = 1.0, self._excess(over[1])
        if above < 1e-10:  # rounding: aim a little further than it takes, and be done at once
            weight = over[1].state_asks[where].sum() / over[1].steps
            near = scaled(max(1 - (4 * above + 1e-13) / max(weight, 1e-300), 0.0))
            if self._excess(near[1]) <= 0:
                return near
        low, best = 0.0, scaled(0.0)
        if (below := self._excess(best[1])) > 0:
            return None
        for _ in range(40):
            if self._excess(best[1]) > -1e-11 * above or high - low < 1e-12:
                break
            middle = low + (high - low) * below / (below - above) * (1 - 1e-12)
            trial = scaled(middle)
            if (excess := self._excess(trial[1])) <= 0:
                low, below, best, above = middle, excess, trial, above / 2
            else:
                high, above, below = middle, excess, below / 2
        return best

    def _made_deterministic(self, policy: Policy) -> Checked | None:
        """Take each likeliest choice, then give up the least useful asks until all is well."""
        actions = len(policy.actions)
        alone, advised = (
            one_hot(x.argmax(axis=-1), actions) for x in (policy.alone, policy.advised)
        )
        policy = replace(policy, ask=policy.ask.round(), alone=alone, advised=advised)
        found = evaluate(self.problem, policy)
        if self._excess(found) <= ROUNDING:
            return policy, found
        policy, best = completed(policy, found), None
        optional = np.flatnonzero(~self.problem.must_ask & (policy.ask > 0))
        optional = optional[np.argsort(ask_gain(found)[optional])]
        few, many = 0, len(optional) + 1
        while many - few > 1:
            dropped, ask = (few + many) // 2, policy.ask.copy()
            ask[optional[:dropped]] = 0
            fewer = replace(policy, ask=ask)
            if self._excess(found := evaluate(self.problem, fewer)) <= ROUNDING:
                many, best = dropped, (fewer, found)
            else:
                few = dropped
        return best
