"""Fleets: many units that move on their own, and share only their humans' capacity."""
