"""Fresh problems by pricing their constraints, which leaves an ordinary MDP."""
