"""The hack direction `v_hack`: `extract.py` finds it, and `project.py` takes it out of a gradient."""
