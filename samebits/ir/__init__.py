"""A model as a graph of nodes, and as a trace of concrete steps for one set of shapes."""
