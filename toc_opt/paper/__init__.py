"""Zhang and Bareinboim's experiments and figures."""
