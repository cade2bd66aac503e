"""Pyomo and CVXPY objects made from programs, and reading the user's changes back.

Each module imports only those listed before it:

- `additions`: what a model was made from.
- `pyomo_model`, `cvxpy_model`: from a program to a model.
- `changes`: what a reader finds in a model, and the one way from that to an `Extension`.
- `convex`: the terms that are convex and not linear, as CVXPY expressions and as cones.
- `pyomo_convex`: from Pyomo's nonlinear expressions to those.
- `pyomo_own_parts`: whether the parts that a Pyomo model came with are unchanged.
- `pyomo_variables`, `cvxpy_variables`: the names, bounds and integrality of variables.
- `pyomo_reader`, `cvxpy_reader`: from a model to its changes, and from a point into the model.
- `limits`: from linear rows to limits of the problem.
- `reading`: from any model to what it states.
"""
