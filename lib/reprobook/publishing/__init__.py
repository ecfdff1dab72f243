"""Runs, publishes, checks and builds notebooks. It knows nothing of the papers in them."""
