"""Checked answers: solutions, baselines, frontiers and comparisons."""
