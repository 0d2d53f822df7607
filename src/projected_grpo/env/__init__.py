"""Environments: problems, a reward, and labels that training never sees."""
