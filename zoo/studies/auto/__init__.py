"""`auto`: fit what the time allows, and combine it."""
