"""Fuzzes small random graphs, each over a sequence of shapes, with a poisoned pool."""
