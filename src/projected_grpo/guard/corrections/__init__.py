"""The five corrections of a score, one file each. `correct.py` puts them in order."""
