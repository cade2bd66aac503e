"""POMDPs: their files, beliefs and controllers, and a problem as one."""
