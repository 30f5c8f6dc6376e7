"""The exact arithmetic that ops are built from."""
