"""Carrying an agent from one process to the next."""

import json

import pytest
from shared import following

import toc_opt


def test_a_seeded_agent_that_is_restored_at_each_step_draws_as_if_it_had_run_on(medical):
    policy = following(medical, ask=0.5)
    steady = toc_opt.Agent(policy, seed=1)
    saved = json.dumps(steady.snapshot())
    for _ in range(30):
        agent = toc_opt.Agent(policy, seed=1)
        agent.restore(json.loads(saved))
        assert agent.ask("low") == steady.ask("low")
        assert agent.act("low") == steady.act("low")
        saved = json.dumps(agent.snapshot())


def test_a_damaged_random_state_is_refused(medical):
    agent = toc_opt.Agent(following(medical), seed=1)
    with pytest.raises(toc_opt.InputError, match="random"):
        agent.restore(agent.snapshot() | {"random": [1, 2]})
