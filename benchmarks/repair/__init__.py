"""`repair` beside its rivals, and how fast a repaired hack returns."""
