"""The planner for POMDPs, beneath `solve --memory`, `plan` and `elicit`.

A POMDP becomes an `UnderlyingMdp` and then a `CompiledPomdp`. `Planning`, in schedule.py, holds a
`LowerBound` and an `UpperBound` on it, and has three methods improve them: `IncrementalPruning`,
`PointBased` and `BeliefMdp`. The nodes of the lower bound are the controller.
"""
