"""Plans, memory and runs of a model."""
