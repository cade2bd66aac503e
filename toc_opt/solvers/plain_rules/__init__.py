"""Policies of a few plain rules over the factors of a state."""
