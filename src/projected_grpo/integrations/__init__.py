"""`guard` for other trainers, one for each."""
