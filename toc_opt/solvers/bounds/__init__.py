"""Upper bounds on the reward, with which `global`, `memory`, `rlt` and `sdp` prove an optimum.

Every method is a generator of `Bound`, and `BoundDriver` runs any of them and keeps the least.
`Proof` puts a driver beside the best table so far, and knows when the gap between them has closed.

=================  ===========================================================  ============
Module             Relaxation                                                   Covers
=================  ===========================================================  ============
`informed`         The agent learns each pair one step late                     all policies
`delayed`          It learns each pair two steps late                           all policies
`grid`             It is given a hint that moves its belief to a grid point     all policies
`all_policies`     Those three in turn, with a search for the prices            all policies
`branching`        The belief LP of `range_lp`, over ever narrower ranges       tables
`splitting`        RLT and the SDPs of `lifted_relaxations`, by our own ADMM    tables
`rlt_dual`         RLT for persistent advice, by a dual that splits into MDPs   tables
=================  ===========================================================  ============

To add a bound, write a module with a generator that yields ``Bound(value, source, work)`` at
each step; `informed.informed_bounds` is a short one to copy. Then have it run:

- If it covers only tables, give it a `Turn` in `global_search._GlobalSearch._turns`. That makes
  two lists: a short one for large problems with persistent advice, where the RLT dual is far
  tighter than the rest, and a long one for all others. Put it in each where it should run.
- If it covers all policies, put it in `all_policies._Relaxations.bounds`, which `memory` runs and
  the long list includes. Those run one after another, so the cheapest come first.
"""
