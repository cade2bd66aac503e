"""The bounds and the search with which the `global` backend proves an optimum."""
