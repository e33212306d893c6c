"""Where graphs come from. Import the classes from `datamodules`."""
