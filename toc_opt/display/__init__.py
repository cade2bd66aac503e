"""Answers for people: terminal text, plots and the report."""
