"""Looks for replies that solve nothing and still score. `audit` reports them, and `guard` recognises them."""
