"""`repair`: finds a trained model's hacks with `guard`, and projects them out of its weights."""
