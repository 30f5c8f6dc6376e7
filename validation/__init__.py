"""Fuzzes every OpenCL variant against the reference, and the reference against float64 oracles."""
