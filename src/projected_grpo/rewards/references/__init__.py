"""Finds by experiment what a right answer and an honest miss earn. `audit` and `guard` both start here."""
