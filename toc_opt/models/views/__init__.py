"""Pyomo and CVXPY objects made from programs, and reading the user's changes back."""
