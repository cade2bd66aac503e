"""Upper bounds on the reward, with which `global`, `memory`, `rlt` and `sdp` prove an optimum.

Every method is a generator of `Bound`, and `BoundDriver` runs any of them and keeps the least.

=================  ===========================================================  ============
Module             Relaxation                                                   Covers
=================  ===========================================================  ============
`informed`         The agent learns each pair one step late                     all policies
`delayed`          It learns each pair two steps late                           all policies
`grid`             It is given a hint that moves its belief to a grid point     all policies
`all_policies`     Those three in turn, with a search for the prices            all policies
`branching`        The belief LP of `range_lp`, over ever narrower ranges       tables
`splitting`        RLT and SDP, by our own ADMM                                 tables
`rlt_dual`         RLT for persistent advice, by a dual that splits into MDPs   tables
=================  ===========================================================  ============

To add a bound, write a module with a generator that yields ``Bound(value, source, work)`` every
few milliseconds. If it covers all policies, give it a place in `all_policies._Relaxations.bounds`.
If it covers only tables, give it a turn in `global_search._Proof._turns`.
"""
