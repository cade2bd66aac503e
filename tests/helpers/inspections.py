"""Synthetic inspection problems: a unit decays unseen, and an ask shows its condition."""

import numpy as np
import pandas as pd

import toc_opt

CONDITIONS = ("good", "fair", "poor")


def inspected(*, start=(1, 0, 0), decay=(0.08, 0.12), noise=0.0, fails=0.0, repair=200, **options):
    """Return such a problem. If it `fails`, a poor unit may break down for all to see."""
    states = ["up", "down"] if fails else ["up"]
    wear = np.diag([1 - decay[0], 1 - decay[1], 1]) + np.diag(decay, 1)
    says = (1 - noise) * np.eye(3) + noise / 3
    moves, costs, advice = [], [], []
    for state in states:
        for now, condition in enumerate(CONDITIONS):
            down = 1.0 if state == "down" else fails * (condition == "poor")
            moves.append((state, condition, "repair", "up", "good", 1))
            for after, chance in zip(CONDITIONS, wear[now], strict=True):
                moves.append((state, condition, "wait", "up", after, chance * (1 - down)))
                moves.append((state, condition, "wait", "down", after, chance * down))
            costs.append((state, condition, "repair", repair))
            costs.append((state, condition, "wait", 300 if state == "down" else (0, 2, 60)[now]))
            advice += [
                (state, condition, *said) for said in zip(CONDITIONS, says[now], strict=True)
            ]

    def frame(headings, rows):
        table = pd.DataFrame(rows, columns=["state", "hidden", *headings.split()])
        return table.query("probability > 0") if "probability" in table else table

    problem = toc_opt.from_frames(
        discount=0.97,
        start=frame("probability", [("up", *each) for each in zip(CONDITIONS, start, strict=True)]),
        human=frame("advice probability", advice),
        transition=frame("action next_state next_hidden probability", moves),
        cost=frame("action cost", costs),
    )
    return toc_opt.with_rules(problem, memory=True, **options)
