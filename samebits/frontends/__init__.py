"""Readers of model files. They parse, and leave every meaning to `samebits.lowering`."""
