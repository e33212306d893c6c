"""Comparisons and searches: many fits, scheduled and ranked."""
