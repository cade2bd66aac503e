"""Build a transfer-of-control problem from the ICU-Sepsis MDP.

    pip install --no-deps icu-sepsis
    python models/icu_sepsis.py icu.toml

The data are by Kartik Choudhary, Dhawal Gupta and Philip S. Thomas (the PyPI package icu-sepsis,
MIT licence), who derived them from MIMIC-III. The agent sees only the rounded SOFA score. The
clinician sees the patient state, and the advice is what clinicians did there.

This is a solver benchmark and no medical guidance: on held-out halves of the data, the gain from
asking vanished.
"""

import sys
from importlib import metadata
from pathlib import Path

import numpy as np

import toc_opt

LIVE = 713  # the number of patient states, which the two outcomes follow
DEATH = 713
SURVIVAL = 714


def asset(name: str) -> Path:
    """Return the path of one of the package's files, without importing it."""
    package = metadata.distribution("icu-sepsis")
    return Path(str(package.locate_file(f"icu_sepsis/envs/assets/{name}")))


def build(moves: np.ndarray | None = None) -> toc_opt.Problem:
    """Return the problem, with the published transitions or with others."""
    with np.load(asset("dynamics.npz")) as data:
        if moves is None:
            moves = data["tx_mat"][:LIVE]
        rewards = data["r_mat"][:LIVE]
        start = data["d_0"][:LIVE]
        clinicians = data["expert_policy"][:LIVE]
        sofa = np.round(data["sofa_scores"][:LIVE]).astype(int)
    states = np.array([f"sofa-{score}" for score in sofa] + ["death", "survival"], dtype=object)
    patients = np.array([f"p{number}" for number in range(LIVE)] + ["", ""], dtype=object)
    actions = np.array([f"a{number}" for number in range(moves.shape[1])], dtype=object)

    def pairs(patient, prefix=""):
        return {f"{prefix}state": states[patient], f"{prefix}hidden": patients[patient]}

    order = np.argsort(sofa, kind="stable")
    advice, adviser = np.nonzero(clinicians.T)
    source, action, target = np.nonzero(moves)
    patient, taken = np.divmod(np.arange(LIVE * len(actions)), len(actions))
    return toc_opt.from_frames(
        name="icu-sepsis (a solver benchmark, no medical guidance)",
        discount=1,
        terminal=states[[DEATH, SURVIVAL]],
        budget=0.3,
        start=pairs(order) | {"probability": start[order]},
        human=pairs(adviser)
        | {"advice": actions[advice], "probability": clinicians[adviser, advice]},
        transition=pairs(source)
        | pairs(target, "next_")
        | {"action": actions[action], "probability": moves[source, action, target]},
        reward=pairs(patient)
        | {"action": actions[taken], "reward": (moves * rewards).sum(axis=2).ravel()},
    )


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        toc_opt.save(build(), sys.argv[1], comment=__doc__.split("\n\n", 2)[2])
    except metadata.PackageNotFoundError:
        sys.exit("the data are not installed; run: pip install --no-deps icu-sepsis")
    except toc_opt.InputError as error:
        sys.exit(str(error))
