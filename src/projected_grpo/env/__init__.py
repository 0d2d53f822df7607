"""Problems, the hint, the grader and its sandbox. Never imports torch."""
