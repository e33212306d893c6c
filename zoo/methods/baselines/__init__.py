"""Message-passing baselines and GraphGPS, with the options that make them strong."""
