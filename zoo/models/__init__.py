"""One module for each family. Its `write(entry, path)` makes the model's file, and returns its inputs in order."""
