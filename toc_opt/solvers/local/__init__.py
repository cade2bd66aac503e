"""Local search in policy space."""
