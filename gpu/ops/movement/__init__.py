"""Reorder, concat, slices, transposes, broadcasts and repeats."""
