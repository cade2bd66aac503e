"""The `memory` backend: the best of all policies."""
