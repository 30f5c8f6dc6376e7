"""Loads, stores and copies between layouts."""
