"""One file an arm. `base.py` has the hooks."""
