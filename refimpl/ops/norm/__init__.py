"""Mean-variance normalization."""
