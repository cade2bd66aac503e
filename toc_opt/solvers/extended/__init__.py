"""Solving a formulation together with the variables, rows and objective that a user added."""
