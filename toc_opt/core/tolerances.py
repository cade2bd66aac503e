"""How far a policy may be over a limit, as a share of the amounts in play.

A policy passes three tests in turn, and each evaluates it afresh. So each must allow more than
the one before it: ``RESTORE_TOLERANCE < REPAIR_TOLERANCE < CHECK_TOLERANCE``.
"""

RESTORE_TOLERANCE = 1e-13
"""What a policy is moved to within: about the relative error of one total."""

REPAIR_TOLERANCE = 1e-12
"""What a backend accepts as within the limit."""

CHECK_TOLERANCE = 1e-10
"""What the checker accepts: the excess by which two linear solves can differ."""
