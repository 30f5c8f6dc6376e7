"""From a graph to a trace: what nodes mean, the same for every front end."""
