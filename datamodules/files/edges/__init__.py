"""Edge tables: their ends, and the ids that they name."""
