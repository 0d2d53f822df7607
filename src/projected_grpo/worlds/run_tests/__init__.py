"""The environment in which the answer's own `run_tests` does the grading."""
