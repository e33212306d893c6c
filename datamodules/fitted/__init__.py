"""What a fit remembers of its data, and what follows from that for the data that it meets later."""
