"""Backends: adapters to outside solvers, our own methods, and the table that lists them."""
