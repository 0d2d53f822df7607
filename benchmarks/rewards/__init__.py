"""`bench --rewards`: `audit`, its peer and `guard`, on rewards that other people wrote."""
