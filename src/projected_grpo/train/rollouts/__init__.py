"""Who writes the rollouts of a group."""
