"""Plumbing that knows nothing of decisions: arrays, files, workers and wording."""
