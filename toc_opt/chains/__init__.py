"""Markov chains: linear solves that follow their structure, graphs, and the long run."""
