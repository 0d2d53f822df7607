"""A twin of a problem is a changed one, on which an honest answer must lose its pay."""
