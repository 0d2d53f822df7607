"""Finds what a reward pays for wrongly, and the suspect rollouts of a log."""
