"""Updates at a tensor of indices."""
