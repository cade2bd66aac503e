"""Paths, and small helpers that several test files share."""

import csv
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import toc_opt
from toc_opt import synthetic

ROOT = Path(__file__).parents[2]
MODELS, CASES = ROOT / "models", ROOT / "tests" / "cases"
MEDICAL, PUMP = MODELS / "medical.toml", MODELS / "pump.toml"
COMMAND = [sys.executable, "-m", "toc_opt"]
MEDICAL_VALUES = {0: 53.8457, 0.1: 56.7358, 0.5: 68.2963, 0.9: 79.6312, 1: 82.3023}

FAMILIES = {
    "grid": synthetic.grid,
    "goal": partial(synthetic.grid, discount=1),
    "queue": synthetic.queue,
    "maintenance": synthetic.maintenance,
    "chain": synthetic.chain,
}


def case(name):
    return toc_opt.load(CASES / f"{name}.toml")


def references():
    """Return (case, budget, a known policy's value, a known bound) for each reference case."""
    with (CASES / "expected.tsv").open() as file:
        return [
            (name, *map(float, rest)) for name, *rest in list(csv.reader(file, delimiter="\t"))[1:]
        ]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def edited(folder, *changes, source=MEDICAL):
    """Write a copy of a file with each (old, new) pair of texts replaced."""
    text = source.read_text(encoding="utf-8")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (path := folder / f"edited{source.suffix}").write_text(text, encoding="utf-8")
    return path


def following(problem, overrides=0.0, ask=1.0):
    """Return the policy that follows advice, but for a share of overrides among two actions."""
    obeyed = np.array([[a == h for a in problem.actions] for h in problem.advice], dtype=float)
    advised = np.broadcast_to(np.abs(obeyed - overrides), problem.shape)
    alone = np.full(problem.allowed.shape, 1 / len(problem.actions))
    return toc_opt.Policy(
        problem.states, problem.advice, problem.actions, np.full(len(alone), ask), alone, advised
    )


def log_of(problem, rows, overrides=0.1, ask=1.0, seed=0):
    """Return a synthetic log with rewards of 0 or 1, and no probabilities."""
    frame = toc_opt.simulate(
        problem, following(problem, overrides, ask), rows // 50, steps=50, seed=seed, log=True
    ).log.to_frame()
    frame["reward"] = (np.random.default_rng(seed).random(len(frame)) < frame["reward"]).astype(int)
    return frame.drop(columns="probability")


def fitted(frame, discount=0.99, **arguments):
    return toc_opt.estimate(frame, discount, randomised=True, **arguments).problem
