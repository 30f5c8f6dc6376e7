"""The sweeps W1 to W5: problems that a seed draws from the layers of real models, so that nobody tuned for them."""
