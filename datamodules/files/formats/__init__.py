"""Files of graphs, molecules and texts, turned into tables."""
