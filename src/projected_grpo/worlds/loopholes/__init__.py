"""The testbed: generated tasks whose grader has five flaws."""
