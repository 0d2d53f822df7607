"""The target and the verdict of the `run_tests` sweep, which alone know arms by name."""
