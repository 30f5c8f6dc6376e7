"""Elementwise expressions and gather."""
