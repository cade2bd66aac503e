"""`solve`, `frontier` and `compare` as users call them: with margins, on an estimated problem."""
