"""Message-passing baselines, with the options that make them strong."""
