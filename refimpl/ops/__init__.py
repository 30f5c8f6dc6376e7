"""One module per op. Each has `build(problem)`, which returns the function that computes it."""
