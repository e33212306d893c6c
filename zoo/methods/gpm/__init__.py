"""The neural graph pattern machine."""
