"""Loaders, chunks and subgraphs."""
