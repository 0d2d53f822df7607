"""Rewards as other stacks hold them, one file each. A stack's package is imported only once it is met."""
