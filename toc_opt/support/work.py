"""Work: what a step costs, counted in array entries touched and so the same on every machine.

Methods share out their effort by work. The clock only stops them.
"""

CALL_WORK = 2_000.0
"""The overhead of one call to an array library, in which time it could touch so many entries."""
