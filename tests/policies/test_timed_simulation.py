"""The clock only stops a simulation, and the last complete run is kept."""

import pytest

import toc_opt
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.policies.timed_simulation import largest_simulation

RUN = {"steps": 3, "seed": 0, "log": False}


class StoppedClock(Deadline):
    """A clock with next to no time left, which passes only when it is told to."""

    seconds_left = 1e-9

    @property
    def remaining(self):
        return self.seconds_left


def test_a_simulation_that_ends_in_time_is_the_plain_one_however_little_time_is_left(medical):
    policy = toc_opt.solve(medical).policy
    exact = toc_opt.evaluate(medical, policy)
    result, stop = largest_simulation(exact, StoppedClock(), episodes=30_000, **RUN)
    assert stop == "converged"
    assert result.value == toc_opt.simulate(medical, policy, 30_000, steps=3).value


@pytest.mark.parametrize(
    ("cut_run", "episodes", "steps"), [(1200, 1200, 1), (6000, 1200, 3), (30_000, 6000, 3)]
)
def test_the_time_limit_leaves_fewer_episodes_before_shorter_ones(
    medical, monkeypatch, cut_run, episodes, steps
):
    exact = toc_opt.evaluate(medical, toc_opt.solve(medical))
    clock = StoppedClock()
    start = World.start

    def start_and_run_out(world, count, random):
        assert count <= cut_run
        if count == cut_run:
            clock.seconds_left = 0.0
        return start(world, count, random)

    monkeypatch.setattr(World, "start", start_and_run_out)
    result, stop = largest_simulation(exact, clock, episodes=30_000, **RUN)
    assert (stop, len(result.returns), result.steps) == ("time_limit", episodes, steps)
