"""Zhang and Bareinboim's experiments and figures.

`experiments` runs them, `published` and `figures` set out the results, and `reproduction` writes
all of that to a folder.
"""
