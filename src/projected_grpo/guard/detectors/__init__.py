"""Ways to flag a suspect rollout."""
