"""Prediction tables, new nodes, ensembles, coverage and explanations."""
