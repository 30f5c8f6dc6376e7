"""Runs a model over a volume of any size, one window at a time."""
