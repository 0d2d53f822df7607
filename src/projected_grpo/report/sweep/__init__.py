"""`sweep`: every arm on several seeds."""
