"""Runs model-written code under Landlock and seccomp."""
