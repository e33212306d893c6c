"""Which nodes, links or graphs train, validate and test."""
