"""Local search in policy space: starts, ascents, repair, and the best table so far."""
