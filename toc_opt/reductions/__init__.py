"""Simpler problems with the same optimum, each with the way back for its policies."""
