"""Compares runs. `ranking` reads them into one table, which `summary` prints and `page` plots; `sweep` trains them."""
