"""Detectors that are handed to a guard: one that reads hidden states, and the controls."""
