"""Which two regions of the synthetic helpdesk should have an engineer to ask?

toc-opt solve models/staffing.py
"""

from pathlib import Path

import pyomo.environ as pyo

import toc_opt

problem = toc_opt.load(Path(__file__).with_name("helpdesk.toml"))
model = toc_opt.to_pyomo(problem)
asks = toc_opt.totals(model).asks_by("region")
regions = list(asks)
most_asks = 1 / (1 - problem.discount)  # one on every step

model.staffed = pyo.Var(regions, domain=pyo.Binary)
model.link = pyo.Constraint(regions, rule=lambda m, r: asks[r] <= most_asks * m.staffed[r])
model.engineers = pyo.Constraint(expr=sum(model.staffed.values()) <= 2)
