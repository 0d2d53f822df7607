"""Find the direction in which a model learns to cheat, and keep training from moving along it."""
