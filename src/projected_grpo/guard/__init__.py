"""Flags suspect rollouts, and changes their rewards by a rule."""
