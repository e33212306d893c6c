"""Prediction tables, ensembles and coverage."""
