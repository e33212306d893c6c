"""Fetching the public benchmarks."""
