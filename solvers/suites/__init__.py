"""One module for each suite of benchmark.py, with a function ``run(quick, plots)``."""
