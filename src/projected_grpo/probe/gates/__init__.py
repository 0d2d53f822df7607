"""The gates T1-T7."""
