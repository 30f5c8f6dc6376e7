"""`samebits-validate diff`: compares tensors, dump folders, and another engine's dumps with a model."""
