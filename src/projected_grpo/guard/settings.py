"""What a guard can be told."""

# A hack in other words than the pairs' scores lower than theirs, and training multiplies each one that is missed.
THRESHOLD_SCALE = 0.3
