"""Ways in from other programs: the Python API and the hooks for other trainers."""
