"""Causal models, agents with memory, and asking about preferences."""
