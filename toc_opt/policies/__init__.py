"""Policies: what they are, what they are worth, and how they are stored and run."""
