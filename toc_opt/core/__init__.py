"""The step that every problem repeats, by position: dynamics, streams, criteria and MDPs."""
