"""The `memory` backend: the best of all policies.

Start at `backend`, which runs the search in `column_generation`. `tables` holds a policy,
`evaluation` says what it is worth, and `growth` improves it.
"""
