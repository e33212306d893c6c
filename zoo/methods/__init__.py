"""One folder per method. Import the classes from `zoo`."""
