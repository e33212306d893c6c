"""Forest-based graph learning."""
