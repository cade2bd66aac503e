"""Formulations and relaxations as sparse programs, and their Pyomo, CVXPY and file forms."""
