"""Cached steps that a method asks of its data. Import the classes from `datamodules`."""
