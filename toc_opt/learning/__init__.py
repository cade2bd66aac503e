"""From data to policies: logs, uncertainty, online learning, and the paper's experiments."""
