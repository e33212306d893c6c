"""Turn tables into a graph or a collection of graphs."""
