"""Flags suspect rollouts, and says how much of its reward each may keep."""
