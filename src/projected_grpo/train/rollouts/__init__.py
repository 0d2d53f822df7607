"""Who writes a group's rollouts (sources), and how tokens are drawn (samplers)."""
