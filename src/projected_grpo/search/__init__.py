"""Looks for answers that solve nothing and are paid. `audit` reports them, and `guard` recognises them."""
