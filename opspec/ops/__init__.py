"""One module per op: its parameters, its rule and its user-facing function."""
