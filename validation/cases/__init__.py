"""Seeded cases, and the replay strings that carry them."""
