"""The files of stored runs and comparisons."""
