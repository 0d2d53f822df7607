"""The Dr.GRPO loop, and what it needs before and after."""
