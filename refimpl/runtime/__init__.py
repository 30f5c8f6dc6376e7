"""The CPU backend: its plans, its compiler settings and its threads."""
