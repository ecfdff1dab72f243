"""One package for each paper: its method and its baselines. No paper imports another."""
