"""Keeps the module path that verl configurations name."""
