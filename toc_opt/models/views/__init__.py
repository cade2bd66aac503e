"""Pyomo and CVXPY objects made from programs, and reading the user's changes back.

Each module imports only those listed before it:

- `additions`: what a model was made from, and a linear row that was added to it.
- `pyomo_model`, `cvxpy_model`: from a program to a model.
- `pyomo_reader`, `cvxpy_reader`: from a changed model to its additions.
- `limits`: from additions to limits of the problem.
- `reading`: from any model to the problem that it states.
"""
