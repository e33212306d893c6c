"""What RDKit does with molecules, on all cores. RDKit is imported only once it is needed."""
