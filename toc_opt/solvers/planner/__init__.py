"""The planner for POMDPs, beneath `solve --memory`, `plan` and `elicit`."""
